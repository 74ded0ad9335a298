"""Sums and moments over groups of rows, in NumPy on the host."""

import numpy as np


def numbered(columns: np.ndarray) -> np.ndarray:
    """A number from 0 for each different row of these `columns` of ids, in their sorted order."""
    number = np.zeros(len(columns), np.int64)
    for column in columns.T.astype(np.int64):
        number = np.unique(number * (column.max() + 1) + column, return_inverse=True)[1]
    return number


def group_sums(x: np.ndarray, group: np.ndarray, count: int) -> np.ndarray:
    from scipy import sparse  # slow to import, and prediction seldom needs it

    places = group, np.arange(len(x))
    return sparse.csr_array((np.ones(len(x), x.dtype), places), (count, len(x))) @ x


def group_means(x: np.ndarray, group: np.ndarray, count: int) -> np.ndarray:
    """The mean row of each group, or zeros for one without rows."""
    sizes = np.bincount(group, minlength=count).clip(1).astype(x.dtype)
    return group_sums(x, group, count) / sizes[:, None]


def residuals(x: np.ndarray, group: np.ndarray) -> np.ndarray:
    return x - group_means(x, group, group.max() + 1)[group]


def pooled_covariance(x: np.ndarray, group: np.ndarray) -> np.ndarray:
    within = residuals(x, group)
    return within.T @ within / np.float32(len(x))
