"""The fitted regressor, and the pipeline that predicts the targets of one field:

    target = plain regressor(row) + adaptation(the field's rows) + effects(its known targets)

`RegressionModel.answer` is that pipeline. `regress_field` calls it on one field, the estimator on a
table of them, and a stream on its window. Targets here are on the scale of `Target.scores`.
"""

import functools
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fieldjax.core._batches import map_rows
from fieldjax.core._numerics import full_precision, pooled_mean, weighted_mean, weighted_sum
from fieldjax.core._pytree import Leaf, pytree, static
from fieldjax.learners._embedding import Embedding
from fieldjax.learners._learner import Pool
from fieldjax.learners._local import if_partly_known
from fieldjax.learners._views import Moments, Views
from fieldjax.regress._adaptation import Adaptation, adaptation_terms, score_powers
from fieldjax.regress._effects import Effects, EffectStats
from fieldjax.regress._known import correct_near_targets
from fieldjax.regress._stats import TargetStats, discount_target_stats, fade_target_stats
from fieldjax.regress._target import Target
from fieldjax.sources._fields import FieldRows, Run, are_known, field_moments, run_inline, view_rows
from fieldjax.sources._levels import Levels
from fieldjax.sources._plan import Plan


class Regression(NamedTuple):
    """The answer for each row. All but the first three are optional, and kept only on request."""

    mean: Leaf  # also in the rows whose targets are known
    variance: Leaf
    is_signed: Leaf  # whether the row's source has a negative known target
    change: Leaf = None  # what the adaptation added to the plain score
    effect: Leaf = None  # what the known targets added
    doubts: Leaf = None  # [rows, size], whose inner products are the covariance of `effect`
    credible_weights: Leaf = None  # of the known targets, and 0 in other rows
    residuals: Leaf = None  # of those, before `effect`
    # These describe the field, and are repeated in each row.
    level: Leaf = None  # the part of `change` that all rows share
    narrow: Leaf = None  # the probability that the field covers only part of the range
    size: Leaf = None  # independent rows
    median: Leaf = None  # [rows, features]


@pytree
class RegressionModel:
    """What `fit_field_regression` learns, and a `FieldRegressor` keeps as `model_`.

    It is a pytree of NumPy arrays. Pass it to `regress_field` or `save`. Its methods, but for
    `describe`, are the pipeline's own and may change between releases.

    Attributes:
      embedding: maps the user's columns to model space.
      target: maps targets to standard scores, and back.
      views: standardises a field's rows.
      evidence: the base regressors of each view, or none if the user brings the predictions.
      adaptation: how unlabelled rows change the plain regressor's scores.
      effects: how fields differ in ways that only known targets reveal.
      residual_quantiles: of held-out rows, in standard deviations. They size the intervals.
      standardising: how far a whole field's answer rests on the standardised view.
      usual_style: the root mean square of the training fields' means, in model space.
      within_source_correlation: that between the effects of two fields of one source.
      validation: mean absolute errors on held-out fields, by kind, adapted and as single rows.
      levels: the sizes of the styles, if the training groups had several levels.
      sources: the statistics of each training source, unless those are too many.
      plan: how the table's size shaped the method.
      ordered: whether each field's rows come in time order.
    """

    embedding: Embedding
    target: Target
    views: Views
    evidence: tuple[Pool, ...]
    adaptation: Adaptation
    effects: Effects
    residual_quantiles: Leaf
    standardising: Leaf
    usual_style: Leaf
    within_source_correlation: Leaf
    validation: dict[str, dict[str, float]]
    levels: Levels | None
    sources: TargetStats | None
    plan: Plan = static()
    ordered: bool = static()

    def answer(
        self, rows: FieldRows, earlier: TargetStats | None = None, run: Run = run_inline
    ) -> tuple[FieldRows, Regression]:
        """The pipeline: regresses a field's `rows`, given its source's `earlier` rows."""
        if rows.scores is None:
            rows, viewed = view_rows(self.views, rows, earlier, run)
            rows = rows._replace(scores=self.base_scores(viewed, rows.evidence))
        parameters = self.adaptation, self.effects, zero_score(self.target)
        regression, _ = run(add_parts, parameters, rows, earlier)
        return rows, regression

    def base_scores(self, viewed: Leaf, evidence: Leaf | None) -> Leaf:
        """The three scores of `_adaptation.py`, of the rows in their views or of the `evidence`."""
        if evidence is not None:
            return evidence.repeat(3, 1)
        if not self.evidence:
            raise ValueError(
                "This model was fitted to your own predictions, so it needs `evidence`."
            )
        views = range(viewed.shape[1] - 1)
        scores: Leaf = sum(self.evidence[view](viewed, view=view, outputs=1) for view in views)
        return scores.astype(viewed.dtype)

    def answer_alone(self, rows: FieldRows) -> Regression:
        """Regresses NumPy rows that have no field, by the plain regressor."""
        plain = self.base_scores(rows.x[:, None].repeat(2, 1), rows.evidence)[:, 0]
        variance = functools.partial(_prior_variance, self.effects)
        return Regression(
            mean=plain,
            variance=map_rows(variance, (rows.x, plain), width=self.width, least=1024),
            is_signed=np.zeros(len(plain), bool),
        )

    def describe(self) -> str:
        """Returns a paragraph on how the sizes of the training table shaped the method."""
        learners = (
            "a pool of kernel regressions, ridge regression and trees" if self.evidence else None
        )
        return self.plan.describe(learners) + self.embedding.describe()

    # The rest is what tables, profiles and streams need of a `SourceModel`.

    unknown: ClassVar[np.number] = np.float32(np.nan)
    summary_extras: ClassVar[tuple[str, ...]] = "credible_weights", "residuals", "level", "median"
    one_class: ClassVar = False
    n_outputs: ClassVar = 1

    def empty_stats(self) -> TargetStats:
        shapes = (), self.embedding.features, self.effects.size
        zero, by_feature, by_basis = (np.zeros(shape, np.float32) for shape in shapes)
        return TargetStats(
            size=zero,
            count=zero,
            moments=Moments(mean=by_feature, square=by_feature, median=by_feature),
            scores=np.zeros(4, np.float32),
            negatives=zero,
            effects=EffectStats(
                basis=np.diag(by_basis), residuals=by_basis, levels=by_basis, ones=by_basis
            ),
        )

    def summarise(self, rows: FieldRows, result: Regression, run: Run = run_inline) -> TargetStats:
        parameters = self.effects, zero_score(self.target)
        return run(_sum_regressed_rows, parameters, rows, regression=result)[1]

    def fade(self, stats: TargetStats, variance: Leaf, *, of_source: bool = False) -> TargetStats:
        # Effects pass from a field to its source, and from there to another field.
        correlation = float(self.within_source_correlation) ** (0.5 if of_source else 1)
        return fade_target_stats(stats, variance, correlation)

    def discount(self, profile: TargetStats, rows: FieldRows, run: Run = run_inline) -> TargetStats:
        parameters = self.adaptation, self.views
        return run(discount_target_stats, parameters, rows.unlabelled(), profile)[1]

    @property
    def width(self) -> int:
        return self.effects.size

    @property
    def fingerprint(self) -> tuple[Leaf, ...]:
        return self.target.centre, self.effects.noise, self.effects.frequencies


def add_parts(
    parameters: tuple[Adaptation, Effects, Array], rows: FieldRows, earlier: TargetStats | None
) -> tuple[Regression, None]:
    """A stage: the plain scores, plus the adaptation, plus what known targets teach."""
    (adaptation, effects, zero), plain = parameters, rows.scores[:, 0]
    moments, size = field_moments(rows, earlier)
    means = score_means(rows, earlier)
    signs = adaptation.signs(means, moments, size)
    change, level, narrow = adaptation(adaptation_terms(rows, means), signs, size)

    basis, stats = effects.basis(rows.x, plain), earlier and earlier.effects
    weights = residuals = None
    if rows.known is not None:
        # Repeats of a row can each have their own measurement, so all of them count.
        weights = rows.weights * are_known(rows.known)
        residuals = jnp.nan_to_num(rows.known) - (plain + change)
        weights *= effects.credibility(basis, residuals, weights)
        at_hand = effects.stats(basis, residuals, weights=weights, level=level)
        stats = jax.tree.map(jnp.add, stats, at_hand) if stats else at_hand
    effect, doubts = jnp.zeros_like(plain), basis
    if stats:
        coefficients, root = stats.posterior(level)
        effect, doubts = basis @ coefficients, basis @ root

    mean, doubt = plain + change + effect, (doubts**2).sum(1)
    if weights is not None:
        correct = functools.partial(
            correct_near_targets,
            x=rows.x,
            weights=rows.distinct_weights,
            known=jnp.nan_to_num(rows.known),
            credible_weights=weights,
            leverage=weights * doubt / effects.noise**2,
            noise=effects.noise,
        )
        mean = if_partly_known(are_known(rows.known), rows.weights, correct, mean)

    negatives = _count_negatives(rows, zero) + (earlier.negatives if earlier else 0)
    return Regression(
        mean=mean,
        variance=doubt + effects.noise**2,
        is_signed=jnp.full(len(mean), negatives > 0),
        change=change,
        effect=mean - plain - change,
        doubts=doubts,
        credible_weights=weights,
        residuals=residuals,
        level=jnp.full_like(plain, level),
        narrow=jnp.full_like(plain, narrow),
        size=jnp.full_like(plain, size),
        median=jnp.broadcast_to(moments.median, rows.x.shape),
    ), None


def zero_score(target: Target) -> Leaf:
    """Just below the score of a target of 0, so that rounding makes no known 0 negative."""
    zero = target.scores(np.zeros(1))[0].astype(np.float32)
    return zero - np.float32(1e-5) * (1 + abs(zero))


def _count_negatives(rows: FieldRows, zero: Array) -> Array:
    return 0 * zero if rows.known is None else rows.weights @ (rows.known < zero)


def score_means(rows: FieldRows, earlier: TargetStats | None) -> Array:
    """The means of `score_powers` over a field's rows and its `earlier` ones."""
    means = weighted_mean(rows.distinct_weights, score_powers(rows.scores))
    if earlier is None:
        return means
    count = rows.distinct_weights.sum()
    return pooled_mean(means, count, other_sums=earlier.scores, other_size=earlier.count)


@jax.jit
@full_precision
def _prior_variance(effects: Effects, rows: tuple[Array, Array]) -> Array:
    x, plain = rows
    return (effects.basis(x, plain) ** 2).sum(1) + effects.noise**2


def _sum_regressed_rows(
    parameters: tuple[Effects, Array], rows: FieldRows, _: None, *, regression: Regression
) -> tuple[None, TargetStats]:
    """A stage: the sufficient statistics of rows that have been regressed."""
    (effects, zero), weights, of_known = parameters, rows.distinct_weights, None
    if rows.known is not None:
        of_known = effects.stats(
            effects.basis(rows.x, rows.scores[:, 0]),
            regression.residuals,
            weights=regression.credible_weights * (rows.weights > 0),
            level=regression.level,
        )
    moments = Moments(mean=rows.x, square=rows.x**2, median=regression.median)
    return None, TargetStats(
        size=rows.effective_weights.sum(),
        count=weights.sum(),
        moments=weighted_sum(weights, moments),
        scores=weights @ score_powers(rows.scores),
        negatives=_count_negatives(rows, zero),
        effects=of_known,
    )
