"""How far each column of a field lies from where its rows' classes would put it."""

import numpy as np

from fieldjax.core._groups import group_sums
from fieldjax.core._hashes import row_hashes
from fieldjax.core._pytree import Leaf, pytree

_ROUNDS = 10  # of backfitting, which parts the effects of classes from those of fields
_LEAST_NOISE = 0.1  # of a column's whole standard deviation, for one that hardly varies in a field
_MOST_CELLS = 2**21  # that are fitted


@pytree
class ClassEffects:
    """The additive model: cell = its class's mean + its field's shift + noise."""

    means: Leaf  # [classes, columns], in the average field
    noise: Leaf  # [columns] standard deviations

    def shifts(self, x: np.ndarray, y: np.ndarray, field: np.ndarray) -> np.ndarray:
        """[fields, columns] in units of the noise, and NaN where a field has only gaps."""
        return _means_by(field, x - self.means[y]) / self.noise


def fit_class_effects(
    x: np.ndarray, y: np.ndarray, field: np.ndarray, classes: int
) -> ClassEffects:
    """`x` may have gaps. For a numeric target, `y` numbers its ranges."""
    if (step := x.size // _MOST_CELLS + 1) > 1:
        some = np.argsort(row_hashes(x))[::step]
        x, y, field = x[some], y[some], field[some]
    centre = np.nan_to_num(_means_by(0 * y, x))
    x, shifts = x - centre, np.zeros((field.max() + 1, x.shape[1]))
    for _ in range(_ROUNDS):
        means = np.nan_to_num(_means_by(y, x - shifts[field], count=classes))
        shifts = np.nan_to_num(_means_by(field, x - means[y]))
    whole, noise = (
        np.sqrt(np.nan_to_num(_means_by(0 * y, each**2)[0]))
        for each in (x, x - means[y] - shifts[field])
    )
    noise = np.where(whole > 0, np.maximum(noise, _LEAST_NOISE * whole), np.inf)
    return ClassEffects(means=centre + means, noise=noise)


def _means_by(group: np.ndarray, x: np.ndarray, count: int | None = None) -> np.ndarray:
    """[groups, columns] over the cells that are no gaps."""
    count, is_seen = count or group.max() + 1, ~np.isnan(x)
    sums = group_sums(np.where(is_seen, x, 0.0).astype(float), group, count)
    with np.errstate(invalid="ignore"):
        return sums / group_sums(is_seen.astype(float), group, count)
