"""Cross-validation over whole fields, and its figures."""

import dataclasses
import re
import textwrap
import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, StratifiedKFold

from fieldjax.cli._inputs import Labelled
from fieldjax.core._progress import progress
from fieldjax.sklearn import FieldClassifier

ADAPTED, PLAIN, Z_SCORED = "with_adaptation", "without_adaptation", "z_scored_fields"
TITLES = {ADAPTED: "with adaptation", PLAIN: "without adaptation", Z_SCORED: "z-scored fields"}
_RESAMPLES = 2000


@dataclasses.dataclass(frozen=True)
class Study:
    """Every row's held-out prediction, by each method. Labels and fields are numbers."""

    model: str
    folds: int
    x: np.ndarray
    classes: list[str]
    y: np.ndarray
    ids: list[str]  # empty where the data has no fields
    field: np.ndarray
    predictions: dict[str, np.ndarray]
    fallbacks: int  # the folds whose model chose not to adapt
    cleaned: np.ndarray | None  # x, with each field's style removed while it was held out
    kernels: pd.DataFrame | None  # what each class of a kernel model learns from all rows


def _numbered(values: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The distinct values as text, with 2 before 10, and each row's number among them."""
    codes, distinct = pd.factorize(values)
    names = [", ".join(map(str, v)) if isinstance(v, tuple) else str(v) for v in distinct]
    order = np.argsort([re.sub(r"\d+", lambda n: n[0].zfill(20), name) for name in names])
    return [names[k] for k in order], np.argsort(order)[codes]


def _for_fold(estimator: Any, labels: dict[Any, int]) -> Any:
    """A fresh estimator for a fold, whose classes have these numbers."""
    model = clone(estimator)
    if isinstance(mix := getattr(model, "class_mix", None), dict):
        model.class_mix = {number: mix.get(label, 0) for label, number in labels.items()}
    return model


def _splits(y: np.ndarray, field: np.ndarray | None, folds: int) -> list[tuple[np.ndarray, ...]]:
    """Holds out whole fields or, where there are none, rows of each class."""
    if field is not None:
        if field.max() == 0:
            raise ValueError("evaluate holds out whole fields, so it needs two at least.")
        return list(GroupKFold(min(folds, field.max() + 1)).split(y, y, field))
    if (largest := np.bincount(y).max()) < 2:
        raise ValueError("evaluate holds out rows of each class, and no class has two.")
    return list(StratifiedKFold(min(folds, largest), shuffle=True, random_state=0).split(y, y))


def _z_scored(x: np.ndarray, field: np.ndarray) -> np.ndarray:
    """Each column standardised within each field, or zero where it is constant there."""
    by_field = pd.DataFrame(x).groupby(field)
    spread = by_field.transform("std", ddof=0)
    return ((x - by_field.transform("mean")) / spread.where(spread > 0, np.inf)).to_numpy()


def _for_single_rows(model: Any, x: np.ndarray, y: np.ndarray, field: np.ndarray) -> Any:
    """Fits the kind of model that is left of `model` without adaptation."""
    if isinstance(model, FieldClassifier):  # held-out fields calibrate its single rows
        return clone(model).fit(x, y, field)
    settings = {"rule": "bdr", "max_iter": 0} if hasattr(model, "rule") else {}
    return clone(model).set_params(**settings).fit(x, y)


def cross_validate(estimator: Any, data: Labelled, folds: int, thorough: bool = False) -> Study:
    """Predicts every row while it is held out. A `thorough` study has all that a report shows."""
    x, adapts = data.x.to_numpy(), hasattr(estimator, "field_column")
    if adapts and data.groups is None:
        raise ValueError(
            "evaluate holds out whole fields: name their column with --field. "
            "For rows that have none, use --model=csc."
        )
    classes, y = _numbered(data.y)
    ids, field = ([], np.zeros_like(y)) if data.groups is None else _numbered(data.groups)
    splits = _splits(y, field if ids else None, folds)
    z = _z_scored(x, field) if thorough and ids else None
    cleaned = np.empty_like(x) if thorough and adapts else None
    methods = [ADAPTED] * adapts + [PLAIN] + [Z_SCORED] * (z is not None)
    predictions, fallbacks = {name: np.empty_like(y) for name in methods}, 0
    for train, test in progress(splits, "Folds", delay=0):
        seen = dict(zip(data.y[train], y[train], strict=True))
        if len(seen) < 2:
            raise ValueError("A fold has one class left to train on. Each needs several fields.")
        if unseen := [classes[k] for k in np.setdiff1d(y[test], y[train])]:
            message = (
                f"Class {unseen[0]!r} occurs in one fold only, so all its rows count as wrong."
            )
            warnings.warn(message, stacklevel=1)
        model = _for_fold(estimator, seen)
        if adapts:
            model.fit(x[train], y[train], field[train])
            predictions[ADAPTED][test] = model.predict(x[test], field[test])
            fallbacks += not getattr(model, "adapts_", True)
        if cleaned is not None:
            cleaned[test] = model.transform(x[test], field[test])
        if not isinstance(model, FieldClassifier):  # which is its own classifier of single rows
            model = _for_single_rows(model, x[train], y[train], field[train])
        predictions[PLAIN][test] = model.predict(x[test])
        if z is not None:
            with warnings.catch_warnings(action="ignore"):  # about a model that is not the user's
                rival = _for_single_rows(model, z[train], y[train], field[train])
                predictions[Z_SCORED][test] = rival.predict(z[test])
    kernels = None
    if thorough and not adapts:
        model = clone(estimator).fit(x, y)
        model._source = data.source  # which names the cues
        kernels = model.describe().set_axis(classes)
    name = type(estimator).__name__
    return Study(
        name, len(splits), x, classes, y, ids, field, predictions, fallbacks, cleaned, kernels
    )


def _intervals(values: pd.DataFrame, units: np.ndarray) -> dict[str, list[float]]:
    """95% intervals for the columns' means, from resampling whole units of rows.

    Percentiles of few units lie too close together, so they are widened as Student's t would be.
    """
    sums, sizes = values.groupby(units).sum().to_numpy(float), np.bincount(units)
    # Equal units are drawn together, so that a million single rows cost no more than a few.
    kinds, counts = np.unique(np.c_[sums, sizes], axis=0, return_counts=True)
    n, rng = len(sizes), np.random.default_rng(0)
    totals = np.array([rng.multinomial(n, counts / n) @ kinds for _ in range(_RESAMPLES)])
    tail = special.ndtr(np.sqrt(n / (n - 1)) * special.stdtrit(n - 1, 0.025))
    ends = np.quantile(totals[:, :-1] / totals[:, -1:], [tail, 1 - tail], axis=0)
    return dict(zip(values, ends.T.tolist(), strict=True))


def summarise(study: Study) -> dict[str, Any]:
    """The figures as JSON's types. Errors, accuracies and recalls are shares, from 0 to 1."""
    wrong = pd.DataFrame({name: labels != study.y for name, labels in study.predictions.items()})
    recall, by_field = (~wrong).groupby(study.y).mean(), wrong.groupby(study.field).mean()
    class_rows, field_rows = np.bincount(study.y).tolist(), np.bincount(study.field).tolist()
    units = study.field if study.ids else np.arange(len(wrong))
    gains = {}
    if ADAPTED in wrong:
        saved = wrong.drop(columns=ADAPTED).astype(int).sub(wrong[ADAPTED], axis=0)
        for rival, interval in _intervals(saved, units).items():
            gains[rival] = {"mean": float(saved[rival].mean()), "interval": interval}
    return {
        "model": study.model,
        "rows": len(wrong),
        "folds": study.folds,
        "error": wrong.mean().to_dict(),
        "error_interval": _intervals(wrong, units),
        "gain_over": gains,
        "balanced_accuracy": recall.mean().to_dict(),
        "fields": [
            {"field": name, "rows": field_rows[k], "error": by_field.loc[k].to_dict()}
            for k, name in enumerate(study.ids)
        ],
        "classes": [
            {"class": name, "rows": class_rows[k], "recall": recall.loc[k].to_dict()}
            for k, name in enumerate(study.classes)
        ],
    }


def answer(figures: dict[str, Any]) -> str:
    """The result in words. It claims a difference only where the interval leaves out zero."""
    error, gains = figures["error"], figures["gain_over"]
    if not gains:
        low, high = figures["error_interval"][PLAIN]
        return f"The error is {error[PLAIN]:.1%} (95% interval: {low:.1%} to {high:.1%})."

    def judged(rival: str, gain: str, loss: str, unclear: str) -> str:
        low, high = gains[rival]["interval"]
        return gain if low > 0 else loss if high < 0 else unclear

    low, high = (100 * end for end in gains[PLAIN]["interval"])
    verdict = judged(PLAIN, "helps", "does harm", "makes no clear difference")
    words = (
        f"Adapting {verdict}: the error goes from {error[PLAIN]:.1%} to {error[ADAPTED]:.1%}, a "
        f"gain of {100 * gains[PLAIN]['mean']:.1f} points (95% interval: {low:.1f} to {high:.1f})."
    )
    if Z_SCORED in gains:
        rank = judged(Z_SCORED, "worse than", "better than", "not clearly different from")
        words += f" Z-scoring each field gives {error[Z_SCORED]:.1%}, which is {rank} adapting."
    return words


def as_text(figures: dict[str, Any]) -> str:
    """The figures as tables of percentages."""

    def table(title: str, rows: list[tuple[str, dict[str, float]]]) -> str:
        names = [name if name.isprintable() else repr(name) for name, _ in rows]
        width = max(map(len, [title, *names]))
        lines = [f"{title:{width}}" + "".join(f"{TITLES[m]:>22}" for m in rows[0][1])]
        for name, (_, shares) in zip(names, rows, strict=True):
            lines.append(f"{name:{width}}" + "".join(f"{s:22.2%}" for s in shares.values()))
        return "\n".join(lines)

    held = "whole fields" if figures["fields"] else "rows"
    overall = [(name.replace("_", " "), figures[name]) for name in ("error", "balanced_accuracy")]
    tables = {
        "overall": overall,
        "error by field": [(row["field"], row["error"]) for row in figures["fields"]],
        "recall by class": [(row["class"], row["recall"]) for row in figures["classes"]],
    }
    title = "{model} on {rows} rows, with {0} held out in {folds} folds.".format(held, **figures)
    shown = [table(name, rows) for name, rows in tables.items() if rows]
    return "\n\n".join([title, *shown, textwrap.fill(answer(figures), 80)])
