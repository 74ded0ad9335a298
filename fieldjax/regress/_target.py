"""The scale on which targets are modelled: standard scores, with a heavy tail drawn in."""

import jax.numpy as jnp
import numpy as np

from fieldjax.core._pytree import Leaf, pytree
from fieldjax.learners._tails import TAIL_WIDTHS, Tails, fit_tails

_BINS = 8  # enough to show which columns matter and how fields differ, with many rows in each
_BEYOND = 1.0  # standard scores past the training targets: unbending more would explode


@pytree
class Target:
    """NumPy arrays are converted on the host in float64, so that an offset costs no digits."""

    centre: Leaf
    scale: Leaf  # 0 for a constant target
    tails: Tails | None
    span: Leaf  # [2]: the least and the greatest score to predict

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


def fit_target(y: np.ndarray) -> Target:
    centre, unbounded = np.median(y), np.array([-np.inf, np.inf], "f4")
    if y.min() == y.max():
        return Target(centre=centre, scale=np.float64(0), tails=None, span=unbounded)
    distances = abs(y - centre)
    typical = np.median(np.unique(distances)[1:] if 0 in distances else distances)
    # The widths are then relative to a distance that the tail itself does not inflate.
    widths = tuple(width * typical / distances.mean() for width in TAIL_WIDTHS)
    scores = (y - centre)[:, None] / y.std()
    if tails := fit_tails(scores, widths):
        bent = tails(scores)
        span = np.array([bent.min() - _BEYOND, bent.max() + _BEYOND], "f4")
        return Target(centre=centre, scale=y.std(), tails=tails, span=span)
    return Target(centre=y.mean(), scale=y.std(), tails=None, span=unbounded)


def bins_of(y: np.ndarray) -> np.ndarray:
    """Numbers from 0 for ranges with as many rows each. They stand in for classes."""
    edges = np.quantile(y, np.arange(1, _BINS) / _BINS, method="lower")
    return np.unique(np.searchsorted(edges, y), return_inverse=True)[1].astype(np.int32)
