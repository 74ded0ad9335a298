"""Fields and tables on which adapting can do harm: steep mixes, pooled sources, large styles."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from scipy.spatial.distance import pdist

from experiments.benchmarks._tables import Table

_FIELDS, _ROWS = 40, 200  # of each kind in each fold, and the most in one


def steep(sources: list[np.ndarray], y: np.ndarray, random: Generator) -> np.ndarray:
    """One class of one source, with up to a tenth as many rows of its other classes."""
    rows = random.permutation(sources[0])
    classes, counts = np.unique(y[rows], return_counts=True)
    is_common = y[rows] == random.choice(classes, p=counts**0.5 / (counts**0.5).sum())
    common = rows[is_common][:_ROWS]
    return np.append(common, rows[~is_common][: 1 + random.integers(len(common) // 10 + 1)])


def few_classes(sources: list[np.ndarray], y: np.ndarray, random: Generator) -> np.ndarray:
    rows = random.permutation(sources[0])
    kept = random.permutation(np.unique(y[rows]))[: random.integers(2, 4)]
    return rows[np.isin(y[rows], kept)][:_ROWS]


def pooled(sources: list[np.ndarray], y: np.ndarray, random: Generator) -> np.ndarray:
    return random.permutation(np.concatenate(sources[: random.integers(2, 6)]))[:_ROWS]


CUTS: dict[str, Callable[..., np.ndarray]] = {
    "steep": steep,
    "few classes": few_classes,
    "pooled": pooled,
}


def awkward_fields(table: Table, kind: str, fold: int) -> tuple[np.ndarray, np.ndarray]:
    """Row numbers of one of the `CUTS`, from the sources that a fold tests, and their fields."""
    y, field, random = table.arrays["y"], table.arrays["field"], np.random.default_rng(fold)
    sources = [np.flatnonzero(field == k) for k in np.unique(field[table.arrays["fold"] == fold])]
    fields = [
        CUTS[kind]([sources[k] for k in random.permutation(len(sources))], y, random)
        for _ in range(_FIELDS)
    ]
    return np.concatenate(fields), np.repeat(np.arange(_FIELDS), list(map(len, fields)))


def simulated_table(
    name: str, *, classes: int, features: int, shift: float, gain: float, warp: float
) -> Table:
    """Gaussian classes, of which the nearest two lie 3.5 noise units apart.

    Each source multiplies the columns by log-normal gains and shifts them. `warp` moves each of its
    classes alone. All three are standard deviations.
    """
    random = np.random.default_rng(list(name.encode()))
    sizes = np.repeat([120, 400], 14)
    field = np.repeat(np.arange(len(sizes)), sizes)
    y, means = random.integers(classes, size=len(field)), random.normal(size=(classes, features))
    means = 3.5 * means / pdist(means).min() + random.normal(0, warp, (len(sizes), *means.shape))
    gains = random.lognormal(0, gain, (len(sizes), features))
    shifts = random.normal(0, shift, (len(sizes), features))
    x = (means[field, y] + random.normal(size=(len(y), features))) * gains[field] + shifts[field]

    tested = np.flatnonzero(field >= 14)
    shares = random.dirichlet(np.full(classes, 0.5), len(sizes))
    skewed = tested[random.random(len(tested)) < shares[field[tested], y[tested]]]
    fields = {
        "whole": (tested[::3], field[tested[::3]]),
        "skewed": (skewed, field[skewed]),
        "one_class": (tested, field[tested] * classes + y[tested]),
        "five_rows": (tested[::4], np.arange(len(tested) // 4) // 5),
    }
    arrays = {"x": x, "y": y, "field": field, "fold": np.where(field >= 14, 0, -1)}
    for regime, (rows, ids) in fields.items():
        arrays |= {f"{regime}_rows": rows, f"{regime}_field": ids}
    return Table("simulated", name, arrays, {})


def simulated_tables() -> list[Table]:
    """No real table has styles as large as the gaps between its classes, or none at all."""
    return [
        simulated_table("no_style", classes=5, features=12, shift=0, gain=0, warp=0),
        simulated_table("small_style", classes=6, features=8, shift=0.7, gain=0.1, warp=0.1),
        simulated_table("large_shift", classes=3, features=8, shift=2, gain=0, warp=0),
        simulated_table("large_gain", classes=5, features=5, shift=1.2, gain=0.3, warp=0.3),
        simulated_table("two_classes", classes=2, features=4, shift=1.5, gain=0.2, warp=0.2),
        simulated_table("eight_classes", classes=8, features=12, shift=2, gain=0.15, warp=0.2),
    ]
