"""The rows that a model gets in place of faulty ones."""

import numpy as np

from fieldjax.checks._faults import Faults
from fieldjax.checks._moments import FEW_ROWS, ColumnMoments
from fieldjax.checks._range import TrainingRange
from fieldjax.core._sizes import chunks


@np.errstate(all="ignore")
def repair(usual: TrainingRange, faults: Faults, x: np.ndarray, field: np.ndarray) -> np.ndarray:
    """A copy of `x` in the training units, with NaN for wild cells and for stuck and far columns.

    A field to refuse has too little left without its far columns. Unless they are swapped, they
    are brought to the training mean and scale instead, as a guess.
    """
    x = x.copy()
    x[faults.wild[1], usual.columns[faults.wild[2]]] = np.nan
    dropped, guessed = faults.stuck | faults.far, faults.standardised | faults.unexplained
    broken = np.flatnonzero((faults.rescaled | dropped.any(1))[field])
    if guessed.any():
        # Small fields show little, and those that were standardised are now all alike.
        like = np.where(faults.standardised, faults.standardised.argmax(), np.arange(len(guessed)))
        own = ColumnMoments.of(x[:, usual.columns], like[field], len(like))[like]
        usable = guessed[:, None] & (own.count >= FEW_ROWS) & (own.variance > 0)
        stretch = np.where(usable, usual.scale / np.sqrt(own.variance), np.nan)
    for chunk in chunks(len(broken), x.shape[1]):
        rows, at = broken[chunk, None], field[broken[chunk]]
        given = x[rows, usual.columns]
        x[rows, usual.measured] = (
            x[rows, usual.measured] - faults.offset[at, None]
        ) / faults.factor[at, None]
        guess = usual.mean + stretch[at] * (given - own.mean[at]) if guessed.any() else np.nan
        x[rows, usual.columns] = np.where(dropped[at], guess, x[rows, usual.columns])
    return x
