"""Cross-validation over whole fields, and its figures."""

import dataclasses
import re
import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, StratifiedKFold

from fieldjax._progress import progress
from fieldjax.cli._inputs import Labelled
from fieldjax.sklearn import FieldClassifier

ADAPTED, PLAIN = "with_adaptation", "without_adaptation"


@dataclasses.dataclass(frozen=True)
class Study:
    """Every row's held-out prediction, by each method. Labels and fields are numbers."""

    model: str
    folds: int
    classes: list[str]
    y: np.ndarray
    ids: list[str]  # empty where the data has no fields
    field: np.ndarray
    predictions: dict[str, np.ndarray]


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


def cross_validate(estimator: Any, data: Labelled, folds: int) -> Study:
    """Holds out whole fields or, where there are none, rows of each class."""
    x, adapts = data.x.to_numpy(), hasattr(estimator, "field_column")
    classes, y = _numbered(data.y)
    if data.groups is not None:
        ids, field = _numbered(data.groups)
        if len(ids) < 2:
            raise ValueError("evaluate holds out whole fields, so it needs two at least.")
        splits = list(GroupKFold(min(folds, len(ids))).split(x, y, field))
    elif adapts:
        raise ValueError(
            "evaluate holds out whole fields: name their column with --field. "
            "For rows that have none, use --model=csc."
        )
    else:
        ids, field = [], np.zeros(len(x), int)
        if (largest := np.bincount(y).max()) < 2:
            raise ValueError("evaluate holds out rows of each class, and no class has two.")
        splits = list(
            StratifiedKFold(min(folds, largest), shuffle=True, random_state=0).split(x, y)
        )

    predictions = {name: np.empty_like(y) for name in ([ADAPTED, PLAIN] if adapts else [PLAIN])}
    for train, test in progress(splits, "Folds", delay=0):
        if unseen := [classes[k] for k in np.setdiff1d(y[test], y[train])]:
            message = (
                f"Class {unseen[0]!r} occurs in one fold only, so all its rows count as wrong."
            )
            warnings.warn(message, stacklevel=1)
        model = _for_fold(estimator, dict(zip(data.y[train], y[train], strict=True)))
        if adapts:
            model.fit(x[train], y[train], field[train])
            predictions[ADAPTED][test] = model.predict(x[test], field[test])
        if not isinstance(model, FieldClassifier):  # which is its own classifier of single rows
            model = clone(model).set_params(rule="bdr", max_iter=0) if adapts else model
            model.fit(x[train], y[train])
        predictions[PLAIN][test] = model.predict(x[test])
    name = type(estimator).__name__
    return Study(name, len(splits), classes, y, ids, field, predictions)


def summarise(study: Study) -> dict[str, Any]:
    """The figures as JSON's types. Errors, accuracies and recalls are shares, from 0 to 1."""
    wrong = pd.DataFrame({name: labels != study.y for name, labels in study.predictions.items()})
    recall, by_field = (~wrong).groupby(study.y).mean(), wrong.groupby(study.field).mean()
    class_rows, field_rows = np.bincount(study.y).tolist(), np.bincount(study.field).tolist()
    return {
        "model": study.model,
        "rows": len(wrong),
        "folds": study.folds,
        "error": wrong.mean().to_dict(),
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


def as_text(figures: dict[str, Any]) -> str:
    """The figures as tables of percentages."""

    def table(title: str, rows: list[tuple[str, dict[str, float]]]) -> str:
        names = [name if name.isprintable() else repr(name) for name, _ in rows]
        width = max(map(len, [title, *names]))
        lines = [f"{title:{width}}" + "".join(f"{m.replace('_', ' '):>22}" for m in rows[0][1])]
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
    return "\n\n".join([title, *(table(name, rows) for name, rows in tables.items() if rows)])
