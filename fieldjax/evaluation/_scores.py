"""A study's figures, with intervals from resampling whole groups."""

import collections
import math
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from fieldjax.evaluation import _harm, _metrics
from fieldjax.evaluation._columns import column_figures
from fieldjax.evaluation._study import ADAPTED, PLAIN, Study

_RESAMPLES = 2000
_MOST_UNITS = 1000  # more are resampled in so many random bundles
Figures = dict[str, Any]


def summarise(study: Study) -> Figures:
    """The figures as JSON's types, with None where one is undefined. See docs/evaluation.md."""
    wrong, field_rows = study.wrong, np.bincount(study.field).tolist()
    by_field, units = wrong.groupby(study.field).mean(), study.units.of_row[study.counted]
    figures = {
        "model": study.model,
        "rows": len(study.y),
        "counted": "fields" if study.counts_fields else "rows",
        "folds": study.folds,
        "columns": list(map(str, study.x)),
        "resampled": study.units.kind,
        "level": study.units.level,
        "shared": {"rows": study.units.shared_rows, "fields": study.units.joined},
        "unfamiliar": study.unfamiliar,
        **_with_intervals("error", wrong.iloc[study.counted], units),
        "gain_over": _gains(wrong.iloc[study.counted], units),
    }
    if study.compares:
        figures["harmed"] = {"fields": _worst_first(by_field[PLAIN] - by_field[ADAPTED], study.ids)}
    own, tables = (_of_classes if study.classes else _of_numbers)(study, figures)
    columns, columns_by_field = column_figures(study)
    lines = {
        name: table.to_dict("records") for name, table in ({"error": by_field} | tables).items()
    }
    figures |= own | columns | _curves(study, figures["error"])
    figures["fields"] = [
        {"field": name, "rows": field_rows[k]}
        | {figure: values[k] for figure, values in lines.items()}
        | columns_by_field[k]
        for k, name in enumerate(study.ids)
    ]
    return _without_nan(figures)


def intervals(values: pd.DataFrame, units: np.ndarray) -> dict[str, list[float]]:
    """95% intervals for the columns' means, from resampling whole units of rows.

    Percentiles of few units lie too close together, so they are widened as Student's t would be.
    """
    random, units = np.random.default_rng(0), pd.factorize(units)[0]
    if units.max() >= _MOST_UNITS:
        units = random.permutation(units.max() + 1)[units] % _MOST_UNITS
    sums, sizes = values.groupby(units).sum(min_count=1).to_numpy(float), np.bincount(units)
    n = len(sizes)
    draws = random.multinomial(n, np.full(n, 1 / n), _RESAMPLES)
    tail = special.ndtr(np.sqrt(n / (n - 1)) * special.stdtrit(n - 1, 0.025)) if n > 1 else 0
    ends = np.quantile(draws @ sums / (draws @ sizes)[:, None], [tail, 1 - tail], axis=0)
    return dict(zip(values, ends.T.tolist(), strict=True))


def _with_intervals(name: str, values: pd.DataFrame, units: np.ndarray) -> Figures:
    """A figure by method, from its `values` by row."""
    most = np.inf if name in ("error", "log_loss") else 1
    ends = {m: np.clip(both, 0, most).tolist() for m, both in intervals(values, units).items()}
    return {name: values.mean().clip(0, most).to_dict(), f"{name}_interval": ends}


def _gains(wrong: pd.DataFrame, units: np.ndarray) -> dict[str, Figures]:
    """How much less adapting errs than each other method."""
    if ADAPTED not in wrong:
        return {}
    saved = wrong.drop(columns=ADAPTED).sub(wrong[ADAPTED], axis=0)
    return {
        rival: {"mean": float(saved[rival].mean()), "interval": interval}
        for rival, interval in intervals(saved, units).items()
    }


def _of_classes(study: Study, common: Figures) -> tuple[Figures, dict[str, pd.DataFrame]]:
    """The figures of a classifier, and tables [fields, methods] of more."""
    figures: Figures = {}
    right = 1 - study.wrong
    for name, values in _class_metrics(study).items():
        figures |= _with_intervals(name, pd.DataFrame(values), study.units.of_row[study.counted])
    recall = right.iloc[study.counted].groupby(study.y[study.counted]).mean()
    class_rows = np.bincount(study.y).tolist()
    figures["classes"] = [
        {"class": study.classes[k], "rows": class_rows[k], "recall": line}
        for k, line in recall.to_dict("index").items()
    ]
    by_field = {"balanced_accuracy": _harm.balanced_by_field(study, right)}
    if len(study.classes) == 2:
        figures["positive"], is_positive = study.classes[study.positive], study.y == study.positive
        for name, among in ("sensitivity", is_positive), ("specificity", ~is_positive):
            by_field[name] = right.where(pd.Series(among), axis=0).groupby(study.field).mean()
        if study.probabilities:
            by_field["auc"] = _auc_by_field(study, is_positive)
    if study.compares:
        figures["harmed"] = common["harmed"] | {
            "classes": _worst_first(recall[ADAPTED] - recall[PLAIN], study.classes),
            "classes_in_fields": _harm.recall_falls(study),
        }
        figures["gains_from_class_mix"] = _harm.gains_from_class_mix(study)
    if study.sets is not None:
        figures["sets"] = study.sets.figures(study.field, "size")
    return figures, by_field


def _class_metrics(study: Study) -> dict[str, dict[str, np.ndarray]]:
    """By figure and method, a value for each row that counts."""
    metrics: dict[str, dict[str, np.ndarray]] = collections.defaultdict(dict)
    y, positive = study.y[study.counted], study.positive
    for method, every in study.predictions.items():
        labels = every[study.counted]
        found = {"balanced_accuracy": _metrics.balanced_accuracy(labels, y)}
        if len(study.classes) == 2:
            found |= _metrics.of_two_classes(labels == positive, y == positive)
        if method in study.probabilities:
            p = study.probabilities[method][study.counted]
            found["auc"] = _metrics.auc(p, y, positive)
            found["log_loss"] = _metrics.log_loss(p, y)
            found["calibration_error"] = _metrics.calibration_error(p, y, positive)
        for name, values in found.items():
            metrics[name][method] = values
    return metrics


def _auc_by_field(study: Study, is_positive: np.ndarray) -> pd.DataFrame:
    """From the sum of the positive rows' ranks (Mann and Whitney)."""
    scores = pd.DataFrame({m: p[:, study.positive] for m, p in study.probabilities.items()})
    sums = scores.groupby(study.field).rank().mul(is_positive, axis=0).groupby(study.field).sum()
    positives, negatives = (np.bincount(study.field, side) for side in (is_positive, ~is_positive))
    pairs = np.where(positives * negatives, positives * negatives, np.nan)
    return sums.sub(positives * (positives + 1) / 2, axis=0).div(pairs, axis=0)


def _of_numbers(study: Study, _: Figures) -> tuple[Figures, dict[str, pd.DataFrame]]:
    """As `_of_classes`. A bias is the predicted less the true."""
    misses = pd.DataFrame({name: found - study.y for name, found in study.predictions.items()})
    figures = {
        "root_mean_square_error": np.sqrt((misses**2).mean()).to_dict(),
        "bias": misses.mean().to_dict(),
    }
    if study.sets is not None and np.isfinite(study.sets.size).all():
        figures["intervals"] = study.sets.figures(study.field, "width")
    return figures, {"bias": misses.groupby(study.field).mean()}


def _curves(study: Study, error: dict[str, float]) -> Figures:
    """Each was measured on a sample, as a change from the method that it starts at."""
    starts = {"rows": error.get(PLAIN), "known": error.get(ADAPTED)}
    return {
        f"error_by_{name}": [
            {name: int(count), "error": max(starts[name] + change, 0)}
            for count, change in changes.items()
        ]
        for name, changes in study.curves.items()
    }


def _worst_first(gain: pd.Series, names: list[str]) -> list[str]:
    return [names[k] for k in gain[gain < 0].sort_values(kind="stable").index]


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_nan, value))
    return None if isinstance(value, float) and math.isnan(value) else value
