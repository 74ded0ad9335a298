"""The memories of the training sources, from their true labels."""

import numpy as np

from fieldjax.adapt.blend.inputs import LEAST_MISFIT, reach
from fieldjax.adapt.memory import Comparison, Memory, Moments, Signs
from fieldjax.adapt.moments import group_sums, residuals
from fieldjax.adapt.style.gaussian import StylePrior
from fieldjax.adapt.training.arguments import Labelled
from fieldjax.adapt.training.samples import Samples
from fieldjax.core._batches import Fields
from fieldjax.core._devices import joined, summed
from fieldjax.core._pytree import Leaf


def sources_of(own: Labelled) -> Fields:
    """The outermost groups of all hosts, and that of each of this host's rows."""
    ids = np.unique(joined(np.unique(own.field[:, 0])))
    return Fields(ids, ids.searchsorted(own.field[:, 0]))


def remember_sources(samples: Samples, geometry: StylePrior) -> Memory:
    """Stacked in the order of the sources' numbers.

    The model's evidence has seen these rows, so the signs are those of sure labels.
    """
    table, votes = samples.table, samples.votes[:, None]
    x: Leaf = table.x
    source, count = (sources := sources_of(table.given)).of_row, len(sources.ids)

    def total(by_row: Leaf, group: np.ndarray = source, count: int = count) -> np.ndarray:
        return summed(group_sums(votes * by_row, group, count))

    cells, shape = source * table.classes + table.y, (count, table.classes, -1)
    counts = total(np.ones_like(votes), cells, count * table.classes).reshape(shape)[..., 0]
    sums, size = total(x, cells, counts.size).reshape(shape), counts.sum(1, keepdims=True)
    medians = samples.medians[Fields.numbered(table.field).of_row]
    moments = Moments(sums.sum(1), total(x**2), total(medians))
    far = total(reach(geometry, x)[:, None])[:, 0]
    log_shares = size * np.log(counts / size + np.float32(1e-3))
    others = np.bincount(cells)[cells] - 1  # a row that is alone in its cell shows no misfit
    squares = ((residuals(x, cells) @ geometry.basis) ** 2).mean(1)
    misfit = np.where(others, squares * (1 + 1 / others.clip(1)), 1).astype(np.float32)
    log_misfit = total(np.log(misfit + LEAST_MISFIT)[:, None])[:, 0]  # JAX would compile for it
    signs = Signs(
        log_evidence=log_shares,
        probabilities=counts,
        log_misfit=log_misfit,
        reach=far,
        comparison=Comparison.none(0 * far),
    )
    return Memory(counts, sums, moments, signs)
