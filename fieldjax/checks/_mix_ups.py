"""Mistakes in how a table was put together, which no repair can be sure to undo."""

import math

import numpy as np

from fieldjax.checks._moments import FEW_ROWS, ColumnMoments
from fieldjax.checks._range import FAR, Comparison, TrainingRange

_MOST_ODD = 4  # among more odd columns, two may fit each other's places by chance
_FITS = 2  # the root mean square of a column's standard scores, in a place where it fits
_FALSE_ALARMS = 1e-4  # for each field, over all of its pairs of columns together

# The mean and deviation of a column of z-scores, and of one that was scaled to lie from 0 to 1.
_SCALINGS = (0.0, 1.0), (0.5, 0.22)
_EXACTLY, _NEARLY = 0.01, 0.7  # divergences from those, as shares of the training one, or of 1 nat
_ALREADY = 0.05  # a training table this near to a scaling has it too


def swapped(usual: TrainingRange, seen: Comparison) -> np.ndarray:
    """[groups, columns]: two that are out of range, and would be usual in each other's places.

    A field's rows share a style, so they count as one draw. The swap must make that draw likelier
    by a factor that grows with the number of pairs (Bonferroni), or some pair would fit by chance.
    """
    moments, distance, flat = seen
    odd = (distance > np.where(moments.count < FEW_ROWS, FAR, 1)) | flat
    found, count = np.zeros_like(odd), odd.sum(1)
    some = np.flatnonzero((count >= 2) & (count <= _MOST_ODD) & (odd & ~flat).any(1))
    if not len(some):
        return found
    ranked = np.argsort(-np.where(odd, distance, -1)[some], 1)
    each, squares = np.arange(len(some))[:, None], _mean_squares(usual, moments[some])
    least_gain = np.log(math.comb(odd.shape[1], 2) / _FALSE_ALARMS)
    for other in range(1, count[some].max()):
        pair, order = ranked[:, [0, other]], np.tile(np.arange(odd.shape[1]), (len(some), 1))
        order[each, pair] = pair[:, ::-1]
        back = moments[some[:, None], order]
        squares_back = _mean_squares(usual, back)
        fits = odd[some] & (squares_back < _FITS**2) & ~usual.compare(back).flat
        gain = (squares - squares_back)[each, pair].sum(1) / 2
        found[some[:, None], pair] |= (fits[each, pair].all(1) & (gain > least_gain))[:, None]
    return found


def _mean_squares(usual: TrainingRange, moments: ColumnMoments) -> np.ndarray:
    """Of each column's standard scores."""
    return ((moments.mean - usual.mean) ** 2 + moments.variance) / usual.scale**2


def standardised(usual: TrainingRange, moments: ColumnMoments) -> np.ndarray:
    """[groups]: whether each column was brought to one standard scale, unlike those of training.

    Sound rows may come near such a scale, so it must be met exactly, or leave the training range.
    """
    found = np.zeros(len(moments.count), bool)
    varies = (moments.variance > 0) & (moments.count >= FEW_ROWS)
    if not len(some := np.flatnonzero(2 * varies.sum(1) > varies.shape[1])):
        return found
    mean, variance, varies = moments.mean[some], moments.variance[some], varies[some]
    outside = (varies & (np.abs(mean - usual.mean) > usual.reach)).any(1)
    bound = np.where(outside, _NEARLY / usual.margin, _EXACTLY)
    for scaling in _SCALINGS:
        trained = varies @ _divergence(usual.mean, usual.scale**2, *scaling) / varies.sum(1)
        own = _divergence(mean, variance, *scaling).mean(1, where=varies)
        found[some] |= (trained > _ALREADY) & (own < bound * np.minimum(trained, 1))
    return found


def _divergence(mean: np.ndarray, variance: np.ndarray, centre: float, scale: float) -> np.ndarray:
    """Kullback and Leibler's, of one normal from another."""
    ratio = variance / scale**2
    return (((mean - centre) / scale) ** 2 + ratio - np.log(ratio) - 1) / 2
