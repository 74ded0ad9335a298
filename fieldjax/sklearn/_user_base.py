"""What a user's `base` classifier and `base` regressor need alike: seeds, columns and folds."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import _safe_indexing, get_tags

from fieldjax.core._devices import spans_hosts
from fieldjax.sklearn._reading import Inputs
from fieldjax.storage._classifier_schema import PLAIN_BASES

_FOLDS = 5
_VERIFIED_ROWS = 2048  # of a conversion to arrays
T = TypeVar("T")


class Feeding(NamedTuple):
    """Which columns a base gets."""

    encoded: bool = False  # whether it gets `Inputs.x`, and not the user's own columns
    means: np.ndarray | None = None  # for the gaps in those, if it takes none

    def __call__(self, rows: Inputs, some: np.ndarray | None = None) -> Any:
        x = rows.x if self.encoded else rows.columns
        if self.encoded and self.means is not None:
            x = np.where(np.isnan(x), self.means, x)
        return x if some is None else _safe_indexing(x, some)


def seeded(base: Any, seed: int) -> Any:
    if isinstance(base, FrozenEstimator):
        return base
    unset = [k for k, v in base.get_params().items() if k.endswith("random_state") and v is None]
    return clone(base).set_params(**dict.fromkeys(unset, seed))


def are_numbers(columns: Any) -> bool:
    return all(dtype.kind in "biuf" for dtype in pd.DataFrame(columns).dtypes)


def filling_gaps(rows: Inputs) -> Feeding:
    return Feeding(True, pd.DataFrame(rows.x).mean().fillna(0).to_numpy())


def fit_to_all(
    base: Any, rows: Inputs, fit: Callable[[np.ndarray, Feeding], T]
) -> tuple[T, Feeding]:
    """`fit` on the user's own columns or, if the base refuses those, on encoded ones."""
    if spans_hosts():
        raise ValueError(
            "A base cannot be trained across hosts. Fit on one host, or give its predictions as "
            "the `evidence` of fit_field_model or fit_field_regression."
        )
    every = np.arange(len(rows.x))
    try:
        return fit(every, Feeding()), Feeding()
    except (TypeError, ValueError):  # no tag says whether a pipeline takes text, or fills gaps
        if are_numbers(rows.columns) and not np.isnan(rows.x).any():
            raise
        feeding = Feeding(True) if get_tags(base).input_tags.allow_nan else filling_gaps(rows)
        return fit(every, feeding), feeding


def fit_with_weights(model: Any, x: Any, y: np.ndarray, weights: np.ndarray | None) -> Any:
    """Those of a pipeline go to its last step."""
    last, argument = model, ""
    while hasattr(last, "steps"):
        last, argument = last.steps[-1][1], f"{argument}{last.steps[-1][0]}__"
    with config_context(enable_metadata_routing=False):  # under which step__argument is refused
        model.fit(x, y, **({} if weights is None else {f"{argument}sample_weight": weights}))
    return model


def folds_by_field(rows: Inputs, seed: int) -> np.ndarray:
    """The fold of each row, by the outermost level that varies, or else by row."""
    levels = (level.of_row for level in (*rows.training_fields.levels, rows.training_fields))
    field = next((level for level in levels if np.ptp(level)), np.arange(len(rows.x)))
    field = pd.factorize(field)[0]  # as they come, whatever their ids
    return np.random.default_rng(seed).permutation(field.max() + 1)[field] % _FOLDS


def is_plain(model: Any) -> bool:
    """Whether it may have a form as arrays, which a model file can hold."""
    is_listed = type(model).__name__ in PLAIN_BASES and type(model).__module__.startswith(
        "sklearn."
    )
    return is_listed and not np.any(getattr(model, "is_categorical_", None))


def rows_to_verify(rows: Inputs) -> np.ndarray:
    return np.arange(0, len(rows.x), len(rows.x) // _VERIFIED_ROWS + 1)


def as_floats(x: Any) -> np.ndarray:
    return (
        x.to_numpy(float, na_value=np.nan) if isinstance(x, pd.DataFrame) else np.asarray(x, float)
    )
