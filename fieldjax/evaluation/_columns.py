"""Which columns differ between groups, and which of them the model relies on."""

from typing import Any

import numpy as np
import pandas as pd

from fieldjax.checks._shifts import fit_class_effects
from fieldjax.evaluation._rivals import is_number
from fieldjax.evaluation._study import Study
from fieldjax.sklearn._shifts import by_column, constant_columns

_MOST_CATEGORIES = 12  # of a column, whose shares are compared
_SHIFTED = 0.3  # standard deviations
_RELIED_ON = 0.02  # of the error


def column_figures(study: Study) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The figures of the whole table, and those of each field."""
    figures: dict[str, Any] = {}
    if study.importance is not None:
        figures["column_importance"] = study.importance.to_dict()
    if len(study.ids) < 2:
        return figures, [{} for _ in study.ids]

    x, names = _as_numbers(study.x)
    y = study.y if study.ranges is None else study.ranges
    effects = fit_class_effects(x, y, study.field, classes=y.max() + 1)
    shifts, sizes = by_column(effects.shifts(x, y, study.field), names), np.bincount(study.field)
    # The mean of n rows has a variance of 1 / n by chance alone.
    excess = (shifts**2).mul(sizes, axis=0) - 1
    size = np.sqrt((excess.sum() / shifts.notna().mul(sizes, axis=0).sum()).fillna(0).clip(0))
    figures["column_shift"] = size.to_dict()
    if study.importance is not None:
        error = study.wrong[study.method].mean()
        is_found = (size >= _SHIFTED) & (study.importance > _RELIED_ON * error)
        found = (size * study.importance)[is_found].sort_values(ascending=False, kind="stable")
        figures["shifted_and_relied_on"] = found.index.tolist()

    varied = np.isfinite(effects.noise)
    constant = constant_columns(x[:, varied], study.field, np.array(names)[varied].tolist())
    return figures, [
        {"column_shift": shift, "constant_columns": columns}
        for shift, columns in zip(shifts.to_dict("records"), constant, strict=True)
    ]


def _as_numbers(x: pd.DataFrame) -> tuple[np.ndarray, list[str]]:
    """With indicators for categories, and the name of each column's source."""
    columns, names = [], []
    for name, column in x.items():
        if is_number(column):
            parts = [column.to_numpy(float, na_value=np.nan)]
        else:
            codes = pd.factorize(column)[0]
            common = np.argsort(-np.bincount(codes[codes >= 0], minlength=1))[:_MOST_CATEGORIES]
            parts = [np.where(codes < 0, np.nan, codes == code) for code in common]
        columns += parts
        names += [str(name)] * len(parts)
    return np.stack(columns, 1), names
