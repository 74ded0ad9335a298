"""Finds the columns that only repeat another, and those that are noise. It runs on the host."""

import numpy as np
from scipy import special

from fieldjax.core._groups import residuals

_FALSE_DISCOVERIES = 0.1  # the share of noise allowed among the columns that are kept
_HARMLESS_NOISE = 16  # fewer columns of noise cost less than a screening mistake could


def distinct_columns(scores: np.ndarray) -> np.ndarray:
    """The first of each set of columns whose standard scores are equal, or opposite."""
    probes = np.random.default_rng(0).standard_normal((3, len(scores))) / np.sqrt(len(scores))
    prints = np.round(abs(probes @ np.nan_to_num(scores, nan=0.5)), 4)
    return np.sort(np.unique(prints, axis=1, return_index=True)[1])


def informative_columns(x: np.ndarray, y: np.ndarray, field: np.ndarray) -> np.ndarray:
    """Which columns to keep: all, unless a few separate the classes and the rest plainly do not.

    A column is kept if its mean or its spread differs between the classes of a field. Trees then
    look among the others for those that are informative only in combination.
    """
    everything, width = np.ones(x.shape[1], bool), x.shape[1]
    if width <= _HARMLESS_NOISE:
        return everything
    within = residuals(x.astype(float), field)
    p = _p_values(within, y, field)
    either = 2 * np.minimum(p, _p_values(residuals(abs(within), field), y, field))
    rising = np.sort(either)  # Benjamini and Hochberg's rule
    passed = rising[rising <= _FALSE_DISCOVERIES * np.arange(1, width + 1) / width]
    kept = either <= passed.max(initial=-1)
    # Half of the noise has p above a half (Storey). What that leaves are weak signals, unfound.
    unfound = (~kept).sum() - 2 * (p > 0.5).sum()
    if (~kept).sum() < _HARMLESS_NOISE or not kept.any() or unfound > 3 * np.sqrt(width):
        return everything
    return kept | (within.std(0) < 1e-6) | _stand_out(_importances(x, y), ~kept)


def _p_values(within: np.ndarray, y: np.ndarray, field: np.ndarray) -> np.ndarray:
    """Of the F test for each column, which is centred in each field, against the classes."""
    design = residuals(np.eye(y.max() + 1)[y], field)
    effects, _, rank, _ = np.linalg.lstsq(design, within, rcond=1e-9)
    freedom = len(y) - len(np.unique(field)) - rank
    if min(rank, freedom) < 1:
        return np.ones(within.shape[1])
    left, total = ((within - design @ effects) ** 2).sum(0), (within**2).sum(0)
    return special.betainc(freedom / 2, rank / 2, ((left + 1e-9) / (total + 1e-9)).clip(max=1))


def _importances(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    from sklearn.ensemble import ExtraTreesClassifier  # slow to import

    trees = ExtraTreesClassifier(64, max_features=0.3, min_samples_leaf=5, random_state=0)
    return trees.fit(x, y).feature_importances_


def _stand_out(values: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """Far above all but a few of the `usual` ones, and worth a column's even share."""
    return values > max(3 * np.quantile(values[usual], 0.8), 0.02)
