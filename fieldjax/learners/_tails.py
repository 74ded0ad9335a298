"""Draws in the heavy tails of columns, such as counts and energies, by a fitted arcsinh.

Distances then mean the same all along a column, and a style that scales it becomes a shift.
"""

import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from fieldjax.core._pytree import Leaf, pytree

TAIL_WIDTHS = 2.0, 0.7, 0.25  # to try, in mean absolute deviations
_HEAVY_KURTOSIS = 4.0  # a Gaussian's is 3
_LEAST_GAIN = 0.1  # in log likelihood for each value, so that chance bends no column
_FEWEST_VALUES = 8  # a column with fewer is a code or an indicator
_CENTRES = 0.02, 0.5, 0.98  # quantiles, for tails on the right, on both sides, or on the left
_STRAIGHT = 1e4  # a width at which no standard score is bent


@pytree
class Tails:
    """(arcsinh((score - centre) / width) - mean) / scale, for each column."""

    centre: Leaf
    width: Leaf
    mean: Leaf
    scale: Leaf

    def __call__(self, scores: Leaf) -> Leaf:
        arcsinh = np.arcsinh if isinstance(scores, np.ndarray) else jnp.arcsinh
        return (arcsinh((scores - self.centre) / self.width) - self.mean) / self.scale

    def inverse(self, bent: np.ndarray) -> np.ndarray:
        return np.sinh(bent.astype(float) * self.scale + self.mean) * self.width + self.centre


def fit_tails(scores: np.ndarray, widths: Sequence[float] = TAIL_WIDTHS) -> Tails | None:
    """The likeliest map to a Gaussian, for standard scores with gaps. None if no column gains."""
    centre, width = np.zeros(scores.shape[1]), np.full(scores.shape[1], _STRAIGHT)
    values = (np.diff(np.sort(scores, 0), axis=0) > 0).sum(0) + 1
    varied = np.flatnonzero(values >= _FEWEST_VALUES)
    squares = (scores[:, varied] - np.nanmean(scores[:, varied], 0)) ** 2
    heavy = varied[np.nanmean(squares**2, 0) > _HEAVY_KURTOSIS * np.nanmean(squares, 0) ** 2]
    if not len(heavy):
        return None
    x = scores[:, heavy]
    centres, best = np.nanquantile(x, _CENTRES, 0), _LEAST_GAIN - np.log(np.nanstd(x, 0))
    deviation = np.nanmean(np.abs(x - centres[1]), 0)
    for middle, relative in itertools.product(centres.astype(x.dtype), widths):
        u = (x - middle) / (relative * deviation)
        spread = np.nanstd(np.arcsinh(u), 0) * relative * deviation
        likelihood = -np.log(spread) - np.nanmean(np.log1p(u**2), 0) / 2
        better, best = likelihood > best, np.maximum(likelihood, best)
        centre[heavy[better]] = middle[better]
        width[heavy[better]] = relative * deviation[better]
    bent, is_bent = np.arcsinh((x - centre[heavy]) / width[heavy]), width[heavy] < _STRAIGHT
    mean, scale = np.zeros_like(centre), 1 / width
    mean[heavy[is_bent]] = np.nanmean(bent[:, is_bent], 0)
    scale[heavy[is_bent]] = np.nanstd(bent[:, is_bent], 0)
    tails = Tails(centre=centre, width=width, mean=mean, scale=scale)
    return jax.tree.map(np.float32, tails) if is_bent.any() else None
