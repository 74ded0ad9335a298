"""A study's figures, with intervals from resampling whole fields."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from fieldjax.evaluation._study import ADAPTED, PLAIN, Study

_RESAMPLES = 2000


def intervals(values: pd.DataFrame, units: np.ndarray) -> dict[str, list[float]]:
    """95% intervals for the columns' means, from resampling whole units of rows.

    Percentiles of few units lie too close together, so they are widened as Student's t would be.
    """
    sums, sizes = values.groupby(units).sum().to_numpy(float), np.bincount(units)
    # Equal units are drawn together, so that a million single rows cost no more than a few.
    kinds, counts = np.unique(np.c_[sums, sizes], axis=0, return_counts=True)
    n, rng = len(sizes), np.random.default_rng(0)
    totals = np.array([rng.multinomial(n, counts / n) @ kinds for _ in range(_RESAMPLES)])
    tail = special.ndtr(np.sqrt(n / (n - 1)) * special.stdtrit(n - 1, 0.025)) if n > 1 else 0
    ends = np.quantile(totals[:, :-1] / totals[:, -1:], [tail, 1 - tail], axis=0)
    return dict(zip(values, ends.T.tolist(), strict=True))


def common_figures(study: Study, wrong: pd.DataFrame) -> dict[str, Any]:
    """Those of classes and of numbers alike, from how `wrong` each method is in each row."""
    by_field, field_rows = wrong.groupby(study.field).mean(), np.bincount(study.field).tolist()
    wrong, units = wrong.iloc[study.counted], study.units.of_row[study.counted]
    return {
        "model": study.model,
        "rows": len(study.y),
        "counted": "fields" if study.counts_fields else "rows",
        "folds": study.folds,
        "columns": list(map(str, study.x)),
        "resampled": study.units.kind,
        "level": study.units.level,
        "shared": {"rows": study.units.shared_rows, "fields": study.units.joined},
        "unfamiliar": study.unfamiliar,
        "error": wrong.mean().to_dict(),
        "error_interval": intervals(wrong, units),
        "gain_over": _gains(wrong, units),
        "fields": [
            {"field": name, "rows": field_rows[k], "error": by_field.loc[k].to_dict()}
            for k, name in enumerate(study.ids)
        ],
    }


def summarise(study: Study) -> dict[str, Any]:
    """The figures as JSON's types. Errors, accuracies and recalls are shares, from 0 to 1."""
    wrong = pd.DataFrame({name: labels != study.y for name, labels in study.predictions.items()})
    recall = (~wrong.iloc[study.counted]).groupby(study.y[study.counted]).mean()
    by_field = wrong.groupby(study.field).mean()
    class_rows = np.bincount(study.y).tolist()
    figures = common_figures(study, wrong) | {
        "balanced_accuracy": recall.mean().to_dict(),
        "classes": [
            {"class": study.classes[k], "rows": class_rows[k], "recall": recall.loc[k].to_dict()}
            for k in recall.index
        ],
    }
    if {ADAPTED, PLAIN} <= set(wrong):
        figures["harmed"] = {
            "classes": worst_first(recall[ADAPTED] - recall[PLAIN], study.classes),
            "fields": worst_first(by_field[PLAIN] - by_field[ADAPTED], study.ids),
        }
    if study.sets is not None:
        figures["sets"] = study.sets.figures(study.field, "size")
    return figures


def _gains(wrong: pd.DataFrame, units: np.ndarray) -> dict[str, dict[str, Any]]:
    """How much less adapting errs than each other method."""
    if ADAPTED not in wrong or wrong.shape[1] == 1:
        return {}
    saved = wrong.drop(columns=ADAPTED).astype(float).sub(wrong[ADAPTED], axis=0)
    return {
        rival: {"mean": float(saved[rival].mean()), "interval": interval}
        for rival, interval in intervals(saved, units).items()
    }


def worst_first(gain: pd.Series, names: list[str]) -> list[str]:
    return [names[k] for k in gain[gain < 0].sort_values(kind="stable").index]
