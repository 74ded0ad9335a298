"""Finds the fields that share rows. A model that has seen one of them has seen the other."""

import numpy as np
from scipy import sparse, special

from fieldjax.evaluation._equal_rows import EqualRows, components

_SEVERAL = 3  # fewer rows that many fields share are a default or a calibration
_REPEATS = 3, 32  # rows that occur more often would drown out the others, so they are left out
_LEAST_SHARE = 0.05  # of a field's rows. Ties come in small bursts, as from a job that was rerun.
_CHANCE = 1e-3  # that some two fields of a table are joined by ties alone


def joined_fields(equal: EqualRows, field: np.ndarray) -> np.ndarray:
    """A number for each field, which is the same for those that share rows."""
    counts = sparse.csr_array((np.ones(len(field), int), (equal.kind, field)))  # [kinds, fields]
    links = [_by_overlap(counts[np.flatnonzero(counts.sum(1) <= most)]) for most in _REPEATS]
    first, second = np.concatenate([*links, _by_rare_rows(counts, equal.is_measured)], 1)
    return components(first, second, counts.shape[1])


def _by_rare_rows(counts: sparse.csr_array, is_rare: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of fields with a row of measurements that chance would not repeat."""
    spread = np.diff(counts.indptr)
    kind, field = counts.nonzero()
    kind, field = (each[(is_rare & (spread > 1))[kind]] for each in (kind, field))
    telling = (spread[kind] == 2) | (np.bincount(field)[field] >= _SEVERAL)
    kind, field = kind[telling], field[telling]
    is_same = kind[1:] == kind[:-1]
    return field[1:][is_same], field[:-1][is_same]


def _by_overlap(counts: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of fields with far more rows in common than ties explain, in columns of few values.

    By the Cauchy–Schwarz inequality, rows of two sources tie by chance no more often than the rows
    within each do, however the columns depend on each other.
    """
    spread, rows = np.diff(counts.indptr), counts.sum(0).astype(float)
    has = counts.sign()
    shared = sparse.triu(has.T @ has, 1).tocoo()
    first, second, overlap = shared.row, shared.col, shared.data
    ties, pairs = (counts.power(2).sum(0) - rows) / 2, rows * (rows - 1) / 2
    within, between = ties / np.maximum(pairs, 1), rows[first] * rows[second]
    # Where every source gets the same stimuli, they tie with each other and not with themselves.
    elsewhere = (spread * (spread - 1.0)).sum() / 2 - overlap
    elsewhere /= np.maximum((rows.sum() ** 2 - (rows**2).sum()) / 2 - between, 1)
    pooled = (ties.sum() + _SEVERAL) / max(pairs.sum(), 1)  # none seen is no proof of none
    rate = np.maximum(np.sqrt(within[first] * within[second]), np.maximum(elsewhere, pooled))
    chance = special.pdtrc(overlap - 1, rate * between) * special.comb(len(rows), 2)
    least = np.maximum(2 * rate * between, _LEAST_SHARE * np.minimum(rows[first], rows[second]))
    is_copy = (overlap > least) & (chance < _CHANCE)
    return first[is_copy], second[is_copy]
