"""Checks the arguments of the functions that fit a model."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fieldjax.checks._wild import wild_training_cells
from fieldjax.core._batches import take
from fieldjax.core._devices import from_each_host


class TrainingData(NamedTuple):
    """The arguments that go by row."""

    x: np.ndarray
    y: np.ndarray  # class numbers, or a regression's targets
    field: np.ndarray  # [rows, levels], outermost first
    weights: np.ndarray
    time: np.ndarray | None = None
    evidence: np.ndarray | None = None


def check_training_data(
    x: ArrayLike,
    y: ArrayLike,
    field: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    time: ArrayLike | None = None,
    evidence: ArrayLike | None = None,
) -> TrainingData:
    """The rows of weight above 0, with gaps for wild cells, or an error that names the fault."""
    x = np.asarray(x)
    x = x if x.dtype == np.float32 else x.astype(float, copy=False)
    if x.ndim != 2 or not x.size or np.isinf(x).any():
        raise ValueError(f"x must be [rows, features] without infinity. Its shape is {x.shape}.")
    weights = np.ones(len(x)) if weights is None else np.asarray(weights, float)
    given = {"y": y, "field": field, "weights": weights, "time": time}
    by_row = {name: np.asarray(a) for name, a in given.items() if a is not None or name != "time"}
    for name, a in by_row.items():
        shape = a.shape[:1] if name == "field" and a.ndim == 2 and a.size else a.shape
        if shape != (len(x),) or a.dtype.kind not in "biuf" or not np.isfinite(a).all():
            raise ValueError(f"{name} must have one finite number for each of the {len(x)} rows.")
    _check_numbering("field", by_row["field"])
    if (weights < 0).any() or not weights.any():
        raise ValueError("weights must be at least 0, and some above it.")
    by_row["field"] = by_row["field"].reshape(len(x), -1).astype(np.int64)
    data = TrainingData(x, **by_row, evidence=None if evidence is None else np.asarray(evidence))
    if data.evidence is not None and len(data.evidence) != len(x):
        raise ValueError(f"evidence must have a row for each of the {len(x)} rows.")
    shapes = [None if a is None else a.shape[1:] for a in data]
    if any(other != shapes for other in from_each_host(shapes)):
        raise ValueError("All hosts must give the same arguments, with the same columns.")
    data = data if weights.all() else take(data, np.flatnonzero(weights))
    wild = wild_training_cells(data.x)
    return data._replace(x=np.where(wild, np.nan, data.x)) if wild.any() else data


def _check_numbering(name: str, numbers: np.ndarray) -> None:
    if ((numbers < 0) | (numbers % 1 != 0)).any():
        raise ValueError(f"{name} must hold whole numbers that count from 0.")


def check_classification(data: TrainingData) -> TrainingData:
    """`data`, once its labels and any evidence are found to be those of a classification."""
    _check_numbering("y", data.y)
    data = data._replace(y=data.y.astype(np.int32))
    if len(np.unique(data.y)) <= max(data.y.max(), 1):
        raise ValueError(
            "y needs two classes at least, and a row of every class up to its largest."
        )
    shape, evidence = (len(data.y), data.y.max() + 1), data.evidence
    if evidence is not None and (evidence.shape != shape or not (evidence < np.inf).all()):
        raise ValueError(f"evidence must be log probabilities of shape {shape}, without NaN.")
    return data


def check_regression(data: TrainingData) -> TrainingData:
    """`data`, once any evidence is found to be that of a regression."""
    evidence = data.evidence
    if evidence is not None and (evidence.shape != data.y.shape or not np.isfinite(evidence).all()):
        raise ValueError(f"evidence must be one finite number for each of the {len(data.y)} rows.")
    return data._replace(y=data.y.astype(float))
