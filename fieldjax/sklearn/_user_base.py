"""What a user's `base` classifier and `base` regressor need alike: seeds, columns and folds."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.preprocessing import scale
from sklearn.utils import _safe_indexing, get_tags

from fieldjax.core._batches import place
from fieldjax.core._devices import spans_hosts
from fieldjax.core._hashes import row_hashes
from fieldjax.core._progress import progress
from fieldjax.sklearn._inputs import Inputs
from fieldjax.sklearn._trained_base import has_memorised, has_seen, trained_parts, untrained
from fieldjax.sklearn._validation import warn
from fieldjax.storage._classifier_schema import PLAIN_BASES

_FOLDS = 5
_LEAKAGE_ROWS = 2048
_VERIFIED_ROWS = 2048  # of a conversion to arrays
T = TypeVar("T")
# What a base, fitted to the first rows given, makes of the second: [rows, outputs].
Outputs = Callable[[Any, np.ndarray, np.ndarray], np.ndarray]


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
    base: Any, rows: Inputs, fit: Callable[[Any, np.ndarray, Feeding], T]
) -> tuple[T, Feeding]:
    """`fit` on the user's own columns or, if the base refuses those, on encoded ones."""
    if spans_hosts():
        raise ValueError(
            "A base cannot be trained across hosts. Fit on one host, or give its outputs as "
            "evidence=."
        )
    every = np.arange(len(rows.x))
    try:
        return fit(base, every, Feeding()), Feeding()
    except (TypeError, ValueError):  # no tag says whether a pipeline takes text, or fills gaps
        if are_numbers(rows.columns) and not np.isnan(rows.x).any():
            raise
        feeding = Feeding(True) if get_tags(base).input_tags.allow_nan else filling_gaps(rows)
        return fit(base, every, feeding), feeding


def fit_copy(base: Any, x: Any, y: np.ndarray, rows: Inputs, some: np.ndarray) -> Any:
    """A copy of `base`, fitted to `some` rows. A pipeline's weights go to its last step."""
    model, groups = clone(base), _outermost(rows)[some]
    for name, splitter in model.get_params().items():
        if name.rpartition("__")[2] == "cv" and _needs_groups(splitter):
            splitter = copy.copy(splitter)
            if hasattr(splitter, "n_splits"):  # a fold has fewer fields than the whole table
                splitter.n_splits = min(splitter.n_splits, len(np.unique(groups)))
            model.set_params(**{name: list(splitter.split(x, y, groups))})
    last, argument = model, ""
    while hasattr(last, "steps") and not isinstance(last, FrozenEstimator):
        last, argument = last.steps[-1][1], f"{argument}{last.steps[-1][0]}__"
    weights = {} if rows.weights is None else {f"{argument}sample_weight": rows.weights[some]}
    with config_context(enable_metadata_routing=False):  # under which step__argument is refused
        model.fit(x, y, **weights)
    return model


def _needs_groups(splitter: Any) -> bool:
    routing = getattr(splitter, "get_metadata_routing", None)
    return routing is not None and bool(routing().consumes("split", ["groups"]))


def held_out(base: Any, outputs: Outputs, rows: Inputs, seed: int) -> np.ndarray:
    """Each row's outputs from a fit that lacked its field."""
    fold, found = _folds_by_field(rows, seed), None
    for k in progress(np.unique(fold), "Base"):
        train, test = np.flatnonzero(fold != k), np.flatnonzero(fold == k)
        found = place(found, len(fold), test, outputs(base, train, test))
    return np.asarray(found)


def refuse_leakage(base: Any, outputs: Outputs, truth: np.ndarray, rows: Inputs, seed: int) -> None:
    """`truth` [rows, outputs] is what a perfect model's `outputs` would be."""
    every = np.arange(len(truth))
    for part in trained_parts(base):
        found = outputs(part, every, every)
        try:
            twin = seeded(untrained(part), seed)
            inside, outside = outputs(twin, every, every), held_out(twin, outputs, rows, seed)
        except Exception as error:  # a wrapper of a pretrained model need not be able to learn
            warn(f"No copy of the frozen base could be fitted to test it for leakage: {error!r}.")
            continue
        if has_seen(found, inside, outside, truth, _outermost(rows)):
            raise ValueError(
                "The frozen base has seen these rows: it answers them as a model that was trained "
                "on them does. Every figure learned from them would be false. Fit on fields that "
                "it was not trained on, or pass it unfrozen, to be refitted. If it has not seen "
                "them, set check_leakage=False."
            )


def refuse_leaked_evidence(outputs: np.ndarray, truth: np.ndarray, rows: Inputs, seed: int) -> None:
    """As `refuse_leakage`, for stored `outputs` [rows, outputs], whose model cannot be copied.

    Trees and a linear model of a sample of the rows stand in for it.
    """
    from sklearn.ensemble import ExtraTreesRegressor  # slow to import
    from sklearn.linear_model import RidgeCV
    from sklearn.model_selection import PredefinedSplit, cross_val_predict

    some = np.argsort(row_hashes(rows.x))[:_LEAKAGE_ROWS]
    x, fold = scale(filling_gaps(rows)(rows, some).astype(float)), _folds_by_field(rows, seed)[some]
    if len(some) < 2 * _FOLDS or np.ptp(fold) == 0:
        return
    trees = ExtraTreesRegressor(24, max_features="sqrt", min_samples_leaf=2, random_state=seed)
    truth, splits = truth[some], PredefinedSplit(fold)
    outside = [
        cross_val_predict(model, x, truth.squeeze(), cv=splits).reshape(truth.shape)
        for model in (trees, RidgeCV(np.logspace(-1, 3, 5)))
    ]
    if has_memorised(outputs[some], outside, truth):
        raise ValueError(
            "evidence seems to come from a model that was trained on these rows: it errs where a "
            "new model does, but by far less. Every figure learned from it would be false. Give "
            "outputs for fields that the model was not trained on, as cross_val_predict does with "
            "GroupKFold. If it has not seen them, set check_leakage=False."
        )


def _outermost(rows: Inputs) -> np.ndarray:
    """Each row's number at the outermost level that varies, or else its own number."""
    levels = (level.of_row for level in (*rows.training_fields.levels, rows.training_fields))
    field = next((level for level in levels if np.ptp(level)), np.arange(len(rows.x)))
    return pd.factorize(field)[0]  # as they come, whatever their ids


def _folds_by_field(rows: Inputs, seed: int) -> np.ndarray:
    field = _outermost(rows)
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
