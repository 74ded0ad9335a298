"""Moments of groups of training rows. This prepares data, in NumPy on the host."""

import numpy as np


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


def whitening(x: np.ndarray, y: np.ndarray, floor: float, variance: float) -> np.ndarray:
    """A metric that whitens within classes, down to a `floor`, and has this total `variance`."""
    values, vectors = np.linalg.eigh(pooled_covariance(x, y))
    metric = vectors / np.sqrt(values.clip(0) + floor * values.mean() + 1e-6)
    return metric * (variance / ((x @ metric).var(0).sum() + 1e-6)) ** 0.5
