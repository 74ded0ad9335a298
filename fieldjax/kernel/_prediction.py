"""What a fitted kernel model says of NumPy rows, and of its own classes."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from fieldjax.core._batches import map_rows
from fieldjax.kernel._rules import UniformModel, uniform_logits
from fieldjax.kernel._sampling import LEAST_ROWS, padded
from fieldjax.kernel._weighted import WeightedModel, weighted_logits

KernelModel = UniformModel | WeightedModel


def map_logits(model: KernelModel, x: np.ndarray, then: Callable[[np.ndarray], Any]) -> np.ndarray:
    """`then` of the rows' logits, of which only a chunk exists at a time."""

    def checked(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return then(np.nan_to_num(logits)), np.isfinite(logits).all(1)

    score = uniform_logits if isinstance(model, UniformModel) else weighted_logits
    rows = padded(x, max(len(x), LEAST_ROWS))  # small calls share a compilation, and its rounding
    scorer = functools.partial(score, jax.device_put(model))
    result, finite = map_rows(scorer, rows, model.prototypes.size, checked)
    if not finite[: len(x)].all():
        row = finite.argmin()
        raise ValueError(f"Row {row} is too far from the training rows to score in float32.")
    return result[: len(x)]


def describe_classes(
    model: KernelModel, cue_parts: np.ndarray, cue_names: list[str] | None
) -> dict[str, Any]:
    """Columns with a value for each class. `cue_parts` [classes, cues] are parts of a distance."""
    parts = cue_parts.astype(float) + np.finfo(float).tiny
    columns: dict[str, Any]
    if isinstance(model, UniformModel):
        columns = {"prototypes": model.mask.sum(1), **vars(model.kernels)}
        if model.reference is not None:
            columns["reference"] = np.arange(len(parts)) == model.reference
    else:
        columns = {
            "prototypes": np.bincount(model.labels[model.labels >= 0]),
            "narrowness": parts.sum(1) / np.median(parts.sum(1)),
        }
    if parts.shape[1] > 1:
        names = cue_names or [f"cue {number}" for number in range(parts.shape[1])]
        columns |= dict(zip(names, parts.T / parts.sum(1), strict=True))
    return columns
