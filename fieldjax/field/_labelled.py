"""Labelled fields, packed once for all the fits that use them."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from fieldjax.core._batches import Fields
from fieldjax.field._fbm import fit_fbm


@functools.partial(jax.jit, static_argnames="keep_styles")
def _train(model: Any, buckets: Any, settings: dict[str, Any], keep_styles: bool) -> Any:
    (model, styles), info = fit_fbm(model, *buckets, **settings)
    return model, styles if keep_styles else None, info


@dataclasses.dataclass(frozen=True)
class Labelled:
    """Rows, their class numbers and their fields."""

    x: np.ndarray
    y: np.ndarray
    fields: Fields

    @functools.cached_property
    def members(self) -> list[np.ndarray]:
        """The field numbers in each bucket."""
        return list(self.fields.buckets())

    @functools.cached_property
    def buckets(self) -> tuple[tuple[np.ndarray, ...], ...]:
        """The x, y and weights of `fit_fbm`."""
        padded = [self.fields.padded(some, self.fields.sizes[some[0]]) for some in self.members]
        parts = ((_take(self.x, i), self.y[i], real.astype(self.x.dtype)) for i, real in padded)
        return tuple(zip(*parts, strict=True))

    def fit(self, fitter: Callable[..., Any], **settings: Any) -> Any:
        """A class model of the raw rows. One bucket serves as it is, which saves JAX a copy."""
        if len(self.members) > 1:
            return fitter(self.x, self.y, **settings)
        (x,), (y,), (weights,) = self.buckets
        return fitter(x.reshape(y.size, -1), y.ravel(), weights=weights.ravel(), **settings)

    def agree(self, opinion: bool) -> bool:
        """Whether all who hold some of these fields are of this opinion."""
        return opinion

    def fit_fbm(self, model: Any, settings: dict[str, Any], keep_styles: bool) -> tuple[Any, ...]:
        """The trained model, the styles and their fields' ids if they are kept, and an `Info`."""
        model, styles, info = jax.device_get(_train(model, self.buckets, settings, keep_styles))
        ids = self.fields.ids[np.concatenate(self.members)] if keep_styles else None
        return model, styles, ids, info


def _take(x: np.ndarray, index: np.ndarray) -> np.ndarray:
    """`x[index]`, aligned so that JAX on CPU can use it in place."""
    size = index.size * x.shape[1]
    room = np.empty(size + 64 // x.itemsize, x.dtype)
    start = -room.ctypes.data % 64 // x.itemsize
    return x.take(index, 0, room[start : start + size].reshape(*index.shape, -1), "clip")
