"""The user's `base` regressor, in place of the built-in learners."""

from typing import Any, TypedDict

import numpy as np
from sklearn.base import is_regressor

from fieldjax.learners._forest import Forest, as_forest
from fieldjax.learners._gaussian_process import Linear
from fieldjax.sklearn import _user_base as shared
from fieldjax.sklearn._inputs import Inputs
from fieldjax.sklearn._user_base import Feeding

_TOLERANCE = 1e-3  # of a conversion to arrays, in standard deviations of the predictions


class FittedBaseRegressor(TypedDict):
    regressor: Any
    feeding: tuple  # a `Feeding`, as a model file can hold it


def fit_base_regressor(
    base: Any, rows: Inputs, y: np.ndarray, *, seed: int, check_leakage: bool
) -> tuple[FittedBaseRegressor, np.ndarray]:
    """`base` fitted to all rows, and each row's prediction by a fit that lacked its field."""
    if isinstance(base, type) or not (hasattr(base, "__sklearn_tags__") and is_regressor(base)):
        raise ValueError(f"base must be a scikit-learn regressor or pipeline, not {base!r}.")
    base = shared.seeded(base, seed)

    def fit(model: Any, some: np.ndarray, feeding: Feeding) -> FittedBaseRegressor:
        fitted = shared.fit_copy(model, feeding(rows, some), y[some], rows, some)
        return {"regressor": fitted, "feeding": tuple(feeding)}

    whole, feeding = shared.fit_to_all(base, rows, fit)

    def outputs(model: Any, train: np.ndarray, test: np.ndarray) -> np.ndarray:
        return base_predictions(fit(model, train, feeding), rows, test)[:, None]

    if check_leakage:
        shared.refuse_leakage(base, outputs, y[:, None], rows, seed)
    return _as_arrays(whole, rows), shared.held_out(base, outputs, rows, seed)[:, 0]


def _as_arrays(fitted: FittedBaseRegressor, rows: Inputs) -> FittedBaseRegressor:
    """The form that a model file can hold, where there is one that predicts the same."""
    if not shared.is_plain(model := fitted["regressor"]):
        return fitted
    converted = fitted.copy()
    if hasattr(model, "coef_"):
        converted["regressor"] = Linear(model.coef_, np.float64(model.intercept_))
        converted["feeding"] = tuple(shared.filling_gaps(rows))
        if len(model.coef_) != rows.x.shape[1]:  # it took categories as numbers
            return fitted
    else:
        trees = [tree.tree_ for tree in getattr(model, "estimators_", [model])]
        converted["regressor"] = as_forest(trees, outputs=np.arange(1), n_outputs=1, with_gaps=True)
    some = shared.rows_to_verify(rows)
    own, found = (base_predictions(each, rows, some) for each in (fitted, converted))
    return converted if abs(found - own).max() <= _TOLERANCE * own.std() else fitted


def base_predictions(
    fitted: FittedBaseRegressor, rows: Inputs, some: np.ndarray | None = None
) -> np.ndarray:
    """Of all rows, or of `some`."""
    model, x = fitted["regressor"], Feeding(*fitted["feeding"])(rows, some)
    if isinstance(model, Forest):
        found = model.predict(shared.as_floats(x).astype(np.float32))
    elif isinstance(model, Linear):
        found = x @ model.coefficients + model.intercepts
    else:
        found = model.predict(x)
    if not (is_finite := np.isfinite(found := np.asarray(found, float).reshape(len(x)))).all():
        row = is_finite.argmin() if some is None else some[is_finite.argmin()]
        raise ValueError(f"The base regressor predicts {found[~is_finite][0]} for row {row}.")
    return found
