"""The fitted regression model, and its answer for one field as a pure function."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from fieldjax.adapt.columns.embedding import Embedding
from fieldjax.adapt.columns.views import Shown, Views, context, show
from fieldjax.adapt.evidence import Pool
from fieldjax.adapt.memory import Moments, mean_of, pooled, weighted_sum
from fieldjax.adapt.plan import Plan
from fieldjax.adapt.regression.adaptation import Adaptation, Adapted, Opinions, Reading
from fieldjax.adapt.regression.effects import Effects
from fieldjax.adapt.regression.memory import RegressionMemory
from fieldjax.adapt.regression.target import Target
from fieldjax.adapt.style.levels import Levels
from fieldjax.core._numerics import as_float, full_precision
from fieldjax.core._pytree import Leaf, pytree, static
from fieldjax.core._status import Info, Status
from fieldjax.field._snt import row_weights


@pytree
class RegressionModel:
    """What `fit_field_regression` learns. It holds NumPy arrays, and `save` and `load` take it."""

    embedding: Embedding
    target: Target
    views: Views
    evidence: tuple[Pool, ...]  # for each view, or none where the user brings the evidence
    adaptation: Adaptation
    effects: Effects
    surprises: Leaf  # in standard deviations: what each of `LEVELS` of held-out rows missed by more
    standardising: Leaf  # how far a whole field's answer rests on the standardised view
    usual_style: Leaf  # the root mean square of the training fields' embedded means
    kinship: Leaf  # the correlation between the effects of two fields of one source
    validation: dict[str, dict[str, float]]  # mean absolute errors by regime
    levels: Levels | None  # where the training groups had several
    sources: RegressionMemory | None  # of the outermost training groups, unless they are too many
    plan: Plan = static()
    ordered: bool = static()

    @property
    def fingerprint(self) -> tuple[Leaf, ...]:
        """Arrays that tell it from another model of the same columns."""
        return self.target.centre, self.effects.noise, self.effects.frequencies


class Rows(NamedTuple):
    """One field's rows, with what the learners make of each."""

    x: Leaf  # embedded
    weights: Leaf  # 0 for padding, and small for repeats and nearly blank rows
    votes: Leaf  # the weights, shared out among near copies
    pooled: Leaf  # [rows, 3], for `Opinions.of`
    known: Leaf | None  # standard scores, or NaN
    links: Leaf  # 1 where a row follows the one before in time


class Answer(NamedTuple):
    """Each is [rows]. For a heavy-tailed target, `mean` is nearer to the median."""

    mean: Leaf
    variance: Leaf  # of the target about that mean, and 0 where it is known


class Found(NamedTuple):
    """All that is found about a field, in standard scores of the target."""

    answer: Answer  # before the known targets are put in their rows
    adapted: Adapted
    reading: Reading
    effect: Array  # [rows]: what the known targets changed
    doubts: Array  # [rows, size]: their inner products are the covariance of that
    memory: RegressionMemory  # of the rows at hand


def read(
    adaptation: Adaptation, rows: Rows, shown: Shown, memory: RegressionMemory | None
) -> Reading:
    opinions = Opinions.of(rows.pooled)
    mean = mean_of(shown.weights, opinions)
    if memory:
        mean = pooled(mean, shown.weights.sum(), memory.opinions, memory.count)
    # A blank row is no neighbour.
    weights = jnp.minimum(shown.weights, 1)
    return adaptation.read(shown, opinions, mean, rows.links * weights * jnp.roll(weights, 1))


@full_precision
def explain(
    adaptation: Adaptation,
    effects: Effects,
    rows: Rows,
    weights: Array,
    memory: RegressionMemory | None,
    remembered: ArrayLike = 1.0,
) -> Found:
    """The three parts in turn. `remembered` [rows] weighs the rows in the memory of them.

    Known targets count by `weights`, since repeats of a row can each have their own measurement.
    """
    shown, plain = show(rows.x, rows.weights, rows.votes, memory), rows.pooled[:, 0]
    reading = read(adaptation, rows, shown, memory)
    adapted = adaptation(reading)
    mean, basis = plain + adapted.change, effects.basis(rows.x, plain)

    lessons, own_lessons = memory.lessons if memory else None, None
    if rows.known is not None:
        given = weights * ~jnp.isnan(rows.known)
        misses = jnp.nan_to_num(rows.known) - mean
        given *= effects.credibility(basis, misses, given)
        own_lessons = effects.lessons(basis, misses, given * remembered, adapted.level)
        at_hand = effects.lessons(basis, misses, given, adapted.level)
        lessons = jax.tree.map(jnp.add, lessons, at_hand) if lessons else at_hand
    effect, doubts = jnp.zeros_like(mean), basis
    if lessons:
        coefficients, root = lessons.posterior(adapted.level)
        effect, doubts = basis @ coefficients, basis @ root
    answer = Answer(mean + effect, (doubts**2).sum(1) + effects.noise**2)

    kept = rows.weights * remembered
    median = jnp.broadcast_to(shown.moments.median, rows.x.shape)
    sums = weighted_sum(kept, (Moments(rows.x, rows.x**2, median), Opinions.of(rows.pooled)))
    own = RegressionMemory((rows.votes * remembered).sum(), kept.sum(), *sums, own_lessons)
    return Found(answer, adapted, reading, effect, doubts, own)


def pooled_evidence(model: RegressionModel, viewed: Array, given: Array | None) -> Leaf:
    """[rows, 3], of the rows in their views, or of the `given` scores."""
    if given is not None:
        return given[:, None].repeat(3, 1)
    if not model.evidence:
        raise ValueError("This model was fitted to your own predictions, so it needs `evidence`.")
    return sum(
        pool.logits([learned(viewed[:, view], context(viewed)) for learned in pool.classifiers])
        for view, pool in enumerate(model.evidence)
    )


@full_precision
def explain_embedded(
    model: RegressionModel,
    x: Array,
    seen: Array,
    weights: Array,
    known: Array | None,
    given: Array | None,
    links: Array,
    memory: RegressionMemory | None = None,
    remembered: ArrayLike = 1.0,
) -> Found:
    """`explain`, from embedded rows and from standard scores of the target."""
    informative, votes = model.views.informative(x, weights, seen)
    viewed = model.views.rows(show(x, informative, votes, memory), x)
    pooled = pooled_evidence(model, viewed, given).astype(x.dtype)
    rows = Rows(x, informative, votes, pooled, known, links)
    return explain(model.adaptation, model.effects, rows, weights, memory, remembered)


@jax.jit
def _regress(
    model: RegressionModel,
    x: Array,
    seen: Array,
    weights: Array | None,
    known: Array | None,
    given: Array | None,
) -> tuple[Answer, Info]:
    weights, target = row_weights(x, weights), model.target
    real = weights > 0
    x, given = jax.tree.map(lambda a: jnp.where(real, a.T, 0).T, (x, given))
    known = None if known is None else jnp.where(real, known, jnp.nan)
    links = (real & jnp.roll(real, 1)).at[0].set(False).astype(x.dtype)
    scores, variance = explain_embedded(model, x, seen, weights, known, given, links).answer
    scores, deviation, misfit = jnp.clip(scores, *target.span), jnp.sqrt(variance), 0 * scores
    spread = (target.values(scores + deviation) - target.values(scores - deviation)) / 2
    if known is not None:
        is_known, known = ~jnp.isnan(known), jnp.nan_to_num(known)
        misfit = is_known * ((known - scores) / deviation) ** 2
        scores, spread = jnp.where(is_known, known, scores), jnp.where(is_known, 0, spread)
    answer = Answer(target.values(scores).astype(x.dtype), (spread**2).astype(x.dtype))
    is_finite = jnp.isfinite(answer.mean + answer.variance).all()
    status = jnp.where(is_finite, Status.OK, Status.NOT_FINITE).astype(jnp.int32)
    return answer, Info(jnp.int32(1), misfit.sum(), status)


def regress_field(
    model: RegressionModel,
    rows: ArrayLike,
    weights: ArrayLike | None = None,
    known: ArrayLike | None = None,
    evidence: ArrayLike | None = None,
) -> tuple[Answer, Info]:
    """Predicts the targets of one field's rows together. It works under `jit`, `vmap` and `grad`.

    Args:
      model: from `fit_field_regression`, or the `model_` of a `FieldRegressor`.
      rows: [rows, features] in the units of training, with NaN for a missing cell. An ordered
        model takes them to be in time order.
      weights: [rows]. Weight 0 is padding.
      known: [rows] targets to learn from, and NaN elsewhere.
      evidence: [rows] predictions by any regressor of single rows, in place of the model's own.

    Returns:
      An `Answer` in the target's units, and an `Info`. The solution has a closed form, so there is
      one step. The objective is the sum of the known rows' squared standard misses.
    """
    if not isinstance(model, RegressionModel):
        raise TypeError(f"model must come from fit_field_regression, not be a {type(model)}.")
    table = rows if isinstance(rows, Array) else np.asarray(rows)
    chex.assert_rank(table, 2)
    model.embedding.check_width(table.shape[1])

    def scores(values: ArrayLike | None) -> Array | None:
        if values is None:
            return None
        values = values if isinstance(values, Array) else np.asarray(values, float)
        chex.assert_shape(values, (len(table),))
        return as_float(model.target.scores(values))

    weights = None if weights is None else jnp.asarray(weights)
    x, seen = as_float(model.embedding(table)), model.embedding.seen(table)
    return _regress(model, x, seen, weights, scores(known), scores(evidence))
