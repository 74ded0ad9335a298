"""What a user might ship instead: the methods that an adapting model is compared with."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.utils.class_weight import compute_sample_weight

from fieldjax.sklearn import FieldClassifier, FieldRegressor

# Each round grows a tree for each class over all the columns. Past this many pairs of a class and
# a column, the trees would take far longer than the model that they are there to judge.
MOST_TREE_WORK = 2**15
_BINS = 63
# Fewer and smaller trees than scikit-learn's defaults: as accurate, in a quarter of the time.
_TREES = {
    "max_iter": 40,
    "learning_rate": 0.2,
    "max_leaf_nodes": 12,
    "max_features": 0.3,
    "l2_regularization": 1.0,
    "max_bins": _BINS,
    "early_stopping": False,
}


def is_number(column: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column)


def numbers_of(x: pd.DataFrame) -> pd.DataFrame:
    """The columns that are not categories, with NaN in their gaps."""
    return x.loc[:, [is_number(column) for _, column in x.items()]].astype(float)


def _for_trees(x: pd.DataFrame, new: pd.DataFrame) -> tuple[np.ndarray, list[bool]]:
    """The rows of both, and which columns are categories. The trees take gaps as they are."""
    columns, categorical = [], []
    for (_, column), (_, later) in zip(x.items(), new.items(), strict=True):
        values = pd.concat([column, later])
        if not is_number(column):  # rare and unseen categories count as gaps
            common = column.astype(object).value_counts().index[:_BINS]
            codes = common.get_indexer(values.astype(object))
            values = pd.Series(codes).where(codes >= 0)
        columns.append(values.to_numpy(float, na_value=np.nan))
        categorical.append(not is_number(column))
    rows = np.stack(columns, 1)
    rows[:, np.isnan(rows[: len(x)]).all(0)] = 0  # a column that no training row has
    return rows, categorical


def boosted_regression(x: pd.DataFrame, y: np.ndarray, new: pd.DataFrame) -> np.ndarray:
    """The targets of the `new` rows. With one tree a round, the usual sizes are fast enough."""
    rows, categorical = _for_trees(x, new)
    trees = HistGradientBoostingRegressor(
        categorical_features=categorical, early_stopping=False, random_state=0
    )
    return trees.fit(rows[: len(x)], y).predict(rows[len(x) :])


def boosted_trees(
    x: pd.DataFrame, y: np.ndarray, new: pd.DataFrame, class_weight: Any = None
) -> tuple[np.ndarray, np.ndarray]:
    """The classes, and their probabilities in the `new` rows."""
    rows, categorical = _for_trees(x, new)
    numbers, classes = pd.factorize(np.asarray(y), sort=True)
    weights = None if class_weight is None else compute_sample_weight(class_weight, y)
    trees = HistGradientBoostingClassifier(
        **_TREES, categorical_features=categorical, random_state=0
    )
    trees.fit(rows[: len(x)], numbers, sample_weight=weights)
    return classes, trees.predict_proba(rows[len(x) :])


def z_scored(x: pd.DataFrame, field: np.ndarray) -> pd.DataFrame:
    """Each column of numbers standardised within each field, or zero where it is constant there."""
    numbers, z = numbers_of(x), x.copy()
    if numbers.shape[1]:
        by_field = numbers.groupby(field)
        spread = by_field.transform("std", ddof=0)
        centred = numbers - by_field.transform("mean")
        z[numbers.columns] = centred / spread.where(spread > 0, np.inf)
    return z


def without_order(model: Any) -> Any:
    """An unfitted model like `model`, to which the order of rows means nothing."""
    return clone(model).set_params(ordered=False, time_column=None)


def fit_for_single_rows(model: Any, x: pd.DataFrame, y: np.ndarray, groups: Any) -> Any:
    """Fits the kind of model that is left of `model` without adaptation."""
    if isinstance(
        model, FieldClassifier | FieldRegressor
    ):  # held-out fields calibrate its single rows
        return clone(model).fit(x, y, groups)
    settings = {"rule": "bdr", "max_iter": 0} if hasattr(model, "rule") else {}
    return clone(model).set_params(**settings).fit(x, y)
