"""The change of units that a group of rows suggests: a·x + b in place of x, in all columns."""

import dataclasses

import numpy as np

from fieldjax.checks._moments import ColumnMoments

# In variances of the training columns. A whole field spreads about 1, and its means miss by little.
_LEAST_SPREAD, _MOST_MISS = 0.3, 0.75
# One column far from 0, such as a timestamp, can be moved by a change that all others hardly feel.
_FELT, _FELT_SHARE = 0.3, 0.1  # a column feels a change of this size, or this share of the whole


@dataclasses.dataclass(frozen=True)
class UnitChange:
    """Each is [groups], but for the first."""

    used: np.ndarray  # [groups, columns]: those that have cells
    factor: np.ndarray  # a
    offset: np.ndarray  # b
    size: np.ndarray  # of that change
    helps: np.ndarray  # whether undoing it makes most columns likelier, and not just a few
    miss: np.ndarray  # the mean square of the columns' standard means, once it is undone
    spread: np.ndarray  # `ColumnMoments.spread`, likewise

    @property
    def broad(self) -> np.ndarray:
        """Whether the group then looks like a whole field. If not, its classes bias a and b."""
        return (self.spread > _LEAST_SPREAD) & (self.miss < _MOST_MISS)


def fit_units(moments: ColumnMoments, mean: np.ndarray, scale: np.ndarray) -> UnitChange:
    """Maximises Σ log s - ((s·x + t - mean) / scale)² / 2 over a group's cells, where s = 1 / a.

    The term log s is the Jacobian, without which s = 0 would always win. The best t matches the
    weighted means, and leaves a quadratic equation for s.
    """
    used = moments.count > 0
    m, v = np.where(used, moments.mean, 0), np.where(used, moments.variance, 0)
    weights = moments.count / moments.count.sum(1, keepdims=True) / scale**2

    def total(values: np.ndarray | float) -> np.ndarray:
        return (weights * values).sum(1, keepdims=True)

    centre, trained_centre = total(m) / total(1), total(mean) / total(1)
    apart, trained_apart = m - centre, mean - trained_centre
    squares, products = total(apart**2 + v), total(apart * trained_apart)
    s = (products + np.sqrt(products**2 + 4 * squares)) / (2 * squares)
    misses, spreads = (s * apart - trained_apart) ** 2, s**2 * v
    gains = np.log(s) + ((m - mean) ** 2 + v - misses - spreads) / (2 * scale**2)
    factor, offset = 1 / s[:, 0], (centre - trained_centre / s)[:, 0]
    sizes = _column_sizes(factor, offset, mean, scale)
    size = _root_mean_square(sizes, used)
    is_felt = sizes > np.minimum(_FELT, _FELT_SHARE * size[:, None])
    helps = 2 * (used & is_felt & (gains > 0)).sum(1) > len(mean)
    spread = moments.spread(scale) / factor**2
    return UnitChange(used, factor, offset, size, helps, total(misses)[:, 0], spread)


def change_size(
    factor: np.ndarray, offset: np.ndarray, mean: np.ndarray, scale: np.ndarray, used: np.ndarray
) -> np.ndarray:
    """The root of the symmetric divergence of the `used` training columns from their changed form.

    It is a shift in standard deviations, or about the factor by which they grow or shrink.
    """
    return _root_mean_square(_column_sizes(factor, offset, mean, scale), used)


def _root_mean_square(sizes: np.ndarray, used: np.ndarray) -> np.ndarray:
    return np.sqrt((used * sizes**2).sum(1) / used.sum(1))


def _column_sizes(
    factor: np.ndarray, offset: np.ndarray, mean: np.ndarray, scale: np.ndarray
) -> np.ndarray:
    a = factor[:, None]
    shift = ((a - 1) * mean + offset[:, None]) / scale
    return np.sqrt(((a - 1 / a) ** 2 + shift**2 * (1 + a**-2)) / 2)
