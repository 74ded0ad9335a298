"""Which training rows a kernel model keeps or learns on, and how they are laid out.

Arrays are padded to a few sizes, so that fits on similar data share their compilations.
"""

import numpy as np

from fieldjax.core._sizes import padded_size
from fieldjax.kernel._spans import FOLDS

LEAST_ROWS = 64  # all smaller jobs share this shape
_METRIC_ROWS = 1024  # on which the shared kernel is learned
_METRIC_CLASS_ROWS = 32  # classes are dropped from those before they are thinned below this
_IMBALANCE = 4  # where classes are padded to one size, that is at most this many times the mean
_SMALL_FIT = 256  # rows, below which compiling costs more than computing
_SMALL_SLOTS = 16  # so such a fit's slots are a multiple of this
_LEAST_VALIDATED = 256  # rows, even if they are then out of proportion to the classes


def gram_size(n: int) -> int:
    """What `n` rows are padded to, where each is compared with all the others."""
    return padded_size(max(n, LEAST_ROWS), cost=n)


def padded(a: np.ndarray, size: int, fill: int = 0) -> np.ndarray:
    """`a` with `fill` after it, up to `size` rows."""
    return np.pad(a, [(0, size - len(a))] + [(0, 0)] * (a.ndim - 1), constant_values=fill)


def ranks_in_class(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each row's place in a random order of its class."""
    order = np.lexsort((rng.random(len(labels)), labels))
    ranks = np.empty(len(labels), int)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return ranks


def evenly(ranks: np.ndarray, limit: int) -> np.ndarray:
    """At most `limit` rows, taken from the classes in turn, so that small classes keep all."""
    return np.sort(np.argsort(ranks, kind="stable")[:limit])


def by_class(labels: np.ndarray, ranks: np.ndarray, limit: int) -> np.ndarray:
    """Row indices as [classes, slots], with −1 in spare slots and at most `limit` in use."""
    counts = np.bincount(labels)
    slots = min(counts.max(), limit, int(_IMBALANCE * counts.mean()))
    spare = -slots % _SMALL_SLOTS if len(labels) < _SMALL_FIT else 0
    members = np.full((len(counts), slots + spare), -1)
    kept = np.flatnonzero(ranks < slots)
    members[labels[kept], ranks[kept]] = kept
    return members


def metric_sample(labels: np.ndarray, ranks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rows to learn the metric on."""
    counts = np.bincount(labels)
    order = rng.permutation(len(counts))
    order = order[np.argsort(counts[order] == 1, kind="stable")]  # a lone row teaches nothing
    classes = order[np.cumsum(np.minimum(counts[order], _METRIC_CLASS_ROWS)) <= _METRIC_ROWS]
    rows = np.flatnonzero(np.isin(labels, classes))
    return rows[evenly(ranks[rows], _METRIC_ROWS)]


def rows_to_validate(
    labels: np.ndarray, ranks: np.ndarray, counts: np.ndarray, limit: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Which prototypes to learn the class kernels on, and the fold of each.

    They are drawn in proportion to the classes' training `counts`, to calibrate for that mix.
    """
    place = (ranks + rng.random(len(ranks))) / counts[labels]
    in_proportion = int(np.count_nonzero(place < (np.bincount(labels) / counts).min()))
    chosen = np.argsort(place)[: max(min(in_proportion, limit), _LEAST_VALIDATED)]
    fold = np.where(counts[labels[chosen]] > 1, ranks[chosen] % FOLDS, -1)
    size = gram_size(len(chosen))
    return padded(chosen, size), padded(fold, size, -1)
