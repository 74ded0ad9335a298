"""What the classifier keeps of a source's rows once they are gone, and how that fades."""

from dataclasses import replace
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from fieldjax.classify._field import AllClasses
from fieldjax.classify._style import StylePrior, centre_distances
from fieldjax.core._batches import Fields
from fieldjax.core._devices import summed
from fieldjax.core._groups import group_sums, residuals
from fieldjax.core._numerics import pooled_mean, weighted_mean
from fieldjax.core._pytree import Leaf, pytree
from fieldjax.learners._views import Moments, Views
from fieldjax.sources._fields import FieldRows, SufficientStats
from fieldjax.sources._hosts import sources_of
from fieldjax.sources._samples import Samples

LEAST_MISFIT = 0.05
LEAST_DRIFT = 0.003  # a variance, over that of the noise, that no rows at hand can rule out
_CHANCE_MISFIT = 1.0  # the excess of log misfit that one row may show without any drift
_MOVING_TOGETHER = 3.0  # classes that drift as one, so that their rows do not average it out


@pytree
class RowMeasures:
    """What the blend's gates read: by row, or as sums or means over a field's rows."""

    log_evidence: Leaf  # [classes], in the raw view
    probabilities: Leaf  # [classes], likewise
    log_misfit: Leaf  # to the row's moved class, in the better of the raw view's runs
    reach: Leaf  # the squared length of the row along the axes that separate the classes
    inlier: Leaf  # 0 for a gross outlier, and for a training row. The rest are multiplied by it.
    fixed_mix_gain: Leaf  # in log density, over a free mix
    fixed_mix_entropy: Leaf
    style_gain: Leaf  # in log density, over a style of the row's own
    free_log_misfit: Leaf  # in the run with a free mix

    @classmethod
    def without_runs(
        cls, *, log_evidence: Leaf, probabilities: Leaf, log_misfit: Leaf, reach: Leaf
    ) -> Self:
        """Of rows that inference has not seen."""
        zero = 0 * reach
        return cls(
            log_evidence=log_evidence,
            probabilities=probabilities,
            log_misfit=log_misfit,
            reach=reach,
            inlier=zero,
            fixed_mix_gain=zero,
            fixed_mix_entropy=zero,
            style_gain=zero,
            free_log_misfit=zero,
        )


@pytree
class ClassStats(SufficientStats):
    """Inference treats these rows as if they were at hand, with their soft labels held fixed."""

    counts: Leaf  # [classes], of independent rows
    sums: Leaf  # [classes, features]
    moments: Moments  # times `size`, like the next
    measures: RowMeasures
    informed: Leaf  # above 0 if they come from a profile, or include known labels

    @classmethod
    def empty(cls, *, classes: int, features: int) -> Self:
        zero, by_class, by_feature = (np.zeros(n, np.float32) for n in ((), classes, features))
        return cls(
            counts=by_class,
            sums=np.zeros((classes, features), np.float32),
            moments=Moments(mean=by_feature, square=by_feature, median=by_feature),
            measures=RowMeasures.without_runs(
                log_evidence=by_class, probabilities=by_class, log_misfit=zero, reach=zero
            ),
            informed=zero,
        )

    @property
    def size(self) -> Leaf:
        return self.counts.sum(-1)

    @property
    def class_means(self) -> Leaf:
        return self.sums / (self.counts[:, None] + 1e-12)

    def pool_moments(self, rows: FieldRows, moments: Moments) -> Moments:
        size = rows.effective_weights.sum()
        return pooled_mean(moments, size, other_sums=self.moments, other_size=self.size)

    def faded(self, variance: Leaf) -> Self:
        """As far as they hold for a field whose classes have since moved by this `variance`."""
        rows_in_a_move = _MOVING_TOGETHER * self.size / self.counts.shape[-1]
        return self.times(1 / (1 + variance * rows_in_a_move))


def log_misfit(misfit: Array) -> Array:
    return jnp.log(misfit + LEAST_MISFIT)


def discount_class_stats(
    parameters: tuple[StylePrior, Views], rows: FieldRows, profile: ClassStats
) -> tuple[None, ClassStats]:
    """A stage: `profile`, faded as far as `rows` fit its classes worse than its own rows did."""
    prior, views = parameters
    weights, _ = views.weigh_rows(rows.x, rows.weights, rows.seen)
    sums = profile.counts[:, None] * prior.embed(profile.class_means)
    offsets, variances = prior.given(profile.counts, sums)
    z = prior.embed(rows.x)
    squares, _ = centre_distances(AllClasses(), z, prior.means + offsets, variances)
    now = weighted_mean(weights, log_misfit(squares.min(1) / z.shape[1]))
    excess = now - profile.measures.log_misfit / (profile.size + 1e-12)
    excess -= _CHANCE_MISFIT / jnp.sqrt(weights.sum() + 1e-12)
    faded = profile.faded(jnp.expm1(jnp.maximum(excess, 0)))
    return None, replace(faded, informed=faded.size)


def reach(prior: StylePrior, x: Leaf) -> Leaf:
    """The squared length of each row along the axes that separate the classes."""
    z = prior.embed(x)
    return (z @ between_classes(prior) * z).sum(1)


def between_classes(prior: StylePrior) -> Leaf:
    """The covariance of the class means."""
    centred = prior.means - prior.mix @ prior.means
    return prior.mix * centred.T @ centred


def training_stats(samples: Samples, prior: StylePrior) -> ClassStats:
    """Of each training source, stacked, from their true labels.

    The base classifiers have seen these rows, so the measures are those of rows that are sure.
    """
    table, weights = samples.table, samples.independence[:, None]
    x, sources = table.x, sources_of(table.given)
    count, cells = len(sources.ids), sources.of_row * table.classes + table.y

    def by_source(by_row: np.ndarray) -> np.ndarray:
        return summed(group_sums(weights * by_row, sources.of_row, count))

    def by_cell(by_row: np.ndarray) -> np.ndarray:
        sums = summed(group_sums(weights * by_row, cells, count * table.classes))
        return sums.reshape(count, table.classes, -1)

    counts, sums = by_cell(np.ones_like(weights))[..., 0], by_cell(x)
    size = counts.sum(1, keepdims=True)
    medians = samples.medians[Fields.numbered(table.field).of_row]
    others = np.bincount(cells)[cells] - 1  # a row that is alone in its cell shows no misfit
    squares = ((residuals(x, cells) @ prior.basis) ** 2).mean(1)
    misfit = np.where(others, squares * (1 + 1 / others.clip(1)), 1).astype(np.float32)
    return ClassStats(
        counts=counts,
        sums=sums,
        moments=Moments(mean=sums.sum(1), square=by_source(x**2), median=by_source(medians)),
        measures=RowMeasures.without_runs(
            log_evidence=size * np.log(counts / size + np.float32(1e-3)),
            probabilities=counts,
            log_misfit=by_source(np.log(misfit + LEAST_MISFIT)[:, None])[:, 0],
            reach=by_source(reach(prior, x)[:, None])[:, 0],
        ),
        informed=size[:, 0],
    )
