"""The scale on which targets are modelled: standard scores, with a heavy tail drawn in."""

import functools
from typing import TypeAlias

import jax.numpy as jnp
import numpy as np

from fieldjax.core._pytree import Leaf, pytree
from fieldjax.learners._tails import TAIL_WIDTHS, Tails, fit_tails

_BINS = 8  # enough to show which columns matter and how fields differ, with many rows in each
_BEYOND = 1.0  # standard scores past the training targets: unbending more would explode

Bounds: TypeAlias = tuple[float | None, float | None] | None


@pytree
class Target:
    """NumPy arrays are converted on the host in float64, so that an offset costs no digits."""

    centre: Leaf
    scale: Leaf  # 0 for a constant target
    tails: Tails | None
    span: Leaf  # [2]: the least and the greatest score to predict
    bounds: Leaf  # [2] that the user declared, in the target's own units
    keeps_sign: Leaf  # whether it stays at 0 or above, in a source with no negative known target

    def scores(self, y: Leaf) -> Leaf:
        scores = (y - self.centre) / (self.scale + (self.scale == 0))
        return self.tails(scores) if self.tails else scores

    def clip(self, scores: Leaf) -> Leaf:
        return scores.clip(self.span[0], self.span[1])

    def values(self, scores: Leaf) -> Leaf:
        """The inverse of `scores`."""
        xp = np if isinstance(scores, np.ndarray) else jnp
        scores = scores.astype(float) if xp is np else scores
        if tails := self.tails:
            scores = xp.sinh(scores * tails.scale + tails.mean) * tails.width + tails.centre
        return self.centre + self.scale * scores

    def around(self, scores: Leaf, moves: Leaf) -> Leaf:
        """The `values` of `scores + moves`, with the bend continued as a straight line.

        The bend was fitted to the training range. Past it, its inverse grows exponentially.
        """
        xp = np if isinstance(scores, np.ndarray) else jnp
        low = xp.minimum(self.span[0] + _BEYOND, scores)
        high = xp.maximum(self.span[1] - _BEYOND, scores)
        inside = xp.clip(scores + moves, low, high)
        past = (scores + moves) - xp.where(xp.isinf(inside), 0, inside)
        return self.values(inside) + self.scale * past

    def bounded(self, values: Leaf, *, is_signed: Leaf) -> Leaf:
        """`is_signed` marks the rows of sources that have a negative known target."""
        xp = np if isinstance(values, np.ndarray) else jnp
        values = xp.where(self.keeps_sign & ~is_signed, values.clip(0), values)
        return values.clip(self.bounds[0], self.bounds[1])


def fit_target(y: np.ndarray, bounds: Bounds = None) -> Target:
    limits = as_limits(bounds)
    if y.min() < limits[0] or y.max() > limits[1]:
        raise ValueError(f"y runs from {y.min():g} to {y.max():g}, outside bounds={bounds!r}.")
    keeps_sign = np.bool_(bounds is None and y.min() >= 0)
    new_target = functools.partial(Target, bounds=limits, keeps_sign=keeps_sign)
    centre, unbounded = np.median(y), np.array([-np.inf, np.inf], "f4")
    if y.min() == y.max():
        return new_target(centre=centre, scale=np.float64(0), tails=None, span=unbounded)
    distances = abs(y - centre)
    typical = np.median(np.unique(distances)[1:] if 0 in distances else distances)
    # The widths are then relative to a distance that the tail itself does not inflate.
    widths = tuple(width * typical / distances.mean() for width in TAIL_WIDTHS)
    scores = (y - centre)[:, None] / y.std()
    if tails := fit_tails(scores, widths):
        bent = tails(scores)
        span = np.array([bent.min() - _BEYOND, bent.max() + _BEYOND], "f4")
        return new_target(centre=centre, scale=y.std(), tails=tails, span=span)
    return new_target(centre=y.mean(), scale=y.std(), tails=None, span=unbounded)


def as_limits(bounds: Bounds) -> np.ndarray:
    """[2], with an infinity for each open end."""
    try:
        low, high = (None, None) if bounds is None else bounds
        limits = np.array(
            [-np.inf if low is None else low, np.inf if high is None else high], float
        )
    except (TypeError, ValueError):
        limits = np.full(2, np.nan)
    if not limits[0] < limits[1]:
        raise ValueError(f"bounds must be (low, high), with None for an open end, not {bounds!r}.")
    return limits


def bins_of(y: np.ndarray) -> np.ndarray:
    """Numbers from 0 for ranges with as many rows each. They stand in for classes."""
    return np.unique(np.searchsorted(bin_edges(y), y), return_inverse=True)[1].astype(np.int32)


def bin_edges(y: np.ndarray) -> np.ndarray:
    return np.unique(np.quantile(y, np.arange(1, _BINS) / _BINS, method="lower"))
