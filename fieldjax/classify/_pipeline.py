"""The fitted classifier, and the pipeline that classifies one field:

    columns -> base classifiers -> infer the style and the class mix -> combine the hypotheses
            -> apply known labels

`FieldModel.answer` is that pipeline, and the functions below it are its stages. `classify_field`
calls it on one field, the estimator on a table of them, and a stream on its window. Validation runs
the same stages on base scores from fits that held each field out.
"""

import functools
from dataclasses import replace
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import special

from fieldjax.classify._adapter import Adapter
from fieldjax.classify._blend_inputs import (
    FULL_FIELD,
    LEAST_LOG_PROBABILITY,
    blend_inputs,
    measure_rows,
)
from fieldjax.classify._field import (
    AllClasses,
    Field,
    Shortlist,
    choose_candidates,
    with_known,
    without_a_past,
)
from fieldjax.classify._inference import State, in_known_class, infer, solver_info
from fieldjax.classify._known import correct_near_known
from fieldjax.classify._label_priors import PriorStates, init_priors, step_priors, total_log_prior
from fieldjax.classify._quantiles import Quantiles
from fieldjax.classify._stats import LEAST_DRIFT, ClassStats, discount_class_stats
from fieldjax.core._numerics import argmax, pooled_mean, weighted_mean, weighted_sum
from fieldjax.core._pytree import Leaf, pytree, static
from fieldjax.core._status import Info
from fieldjax.learners._embedding import Embedding
from fieldjax.learners._learner import Pool
from fieldjax.learners._local import if_partly_known
from fieldjax.learners._views import Moments, Views
from fieldjax.sources._fields import FieldRows, Run, field_moments, run_inline, view_rows
from fieldjax.sources._levels import Levels
from fieldjax.sources._plan import Plan

LEAST_EVIDENCE = -8.0  # of a log probability that the user brings: log 0 would defy all adaptation
_LEAST_ANSWER = -69.0  # a log probability. Smaller ones would be subnormal, and slow.
_UNLISTED_GAP = 10.0  # how far a class that is off a row's shortlist lies below the last one on it
_FINAL_PASSES = 4  # of the label priors, so that a chain reaches three blocks to either side


class Posterior(NamedTuple):
    """The answer for each row. All but the first are optional, and kept only on request."""

    log_probabilities: Leaf  # [rows, classes], before class weights
    single_label: Leaf = None  # the class of the row by itself
    novelty_signs: Leaf = None  # [rows, 3]: signs that it is of no known class
    belongs: Leaf = None  # the probability that it is of a class that training had
    measures: Leaf = None  # its `RowMeasures`
    terms: Leaf = None  # [rows, terms, candidates] of the blend
    candidates: Leaf = None  # [rows, candidates] class numbers, or None for all classes
    # These describe the field, and are repeated in each row.
    blend_inputs: Leaf = None  # without the terms
    fixed_mix: Leaf = None  # the probability that it has the training or the declared mix
    median: Leaf = None  # [rows, features]
    info: Leaf = None  # on the slowest run of inference


@pytree
class FieldModel:
    """What `fit_field_model` learns, and a `FieldClassifier` keeps as `model_`.

    It is a pytree of NumPy arrays. Pass it to `classify_field`, `open_stream` or `save`. Its
    methods, but for `describe`, are the pipeline's own and may change between releases.

    Attributes:
      embedding: maps the user's columns to model space.
      evidence: the base classifiers of each view, or none if the user brings the evidence.
      calibration: the weight and the bias of the user's evidence.
      adapter: the parameters of all later stages.
      log_class_weights: [classes], which are added to the log probabilities last.
      class_means: [classes, columns] in standard scores, for `transform`.
      trust: the thresholds of prediction sets and novelty. None if no field was held out.
      validation: errors on held-out fields, by kind of field, adapted and as single rows.
      levels: the sizes of the styles, if the training groups had several levels.
      sources: the statistics of each training source, unless those are too many.
      plan: how the table's size shaped the method. None for a file of version 1 or 2.
    """

    embedding: Embedding
    evidence: tuple[Pool, ...]
    calibration: Pool | None
    adapter: Adapter
    log_class_weights: Leaf
    class_means: Leaf
    trust: Quantiles | None
    validation: dict[str, dict[str, float]]
    levels: Levels | None
    sources: ClassStats | None
    plan: Plan | None = static()

    def answer(
        self, rows: FieldRows, earlier: ClassStats | None = None, run: Run = run_inline
    ) -> tuple[FieldRows, Posterior]:
        """The pipeline: classifies a field's `rows`, given its source's `earlier` rows."""
        if rows.scores is None:
            rows, viewed = view_rows(self.views, rows, earlier, run)
            rows = rows._replace(scores=self.base_scores(viewed, rows.evidence))
        posterior, _ = run(adapt, self.adapter, with_known_column(rows), earlier)
        if rows.known is not None or self.adapter.final_priors:
            log_p, _ = run(
                apply_known_labels, self.adapter, rows, earlier, log_p=posterior.log_probabilities
            )
            posterior = posterior._replace(log_probabilities=log_p)
        return rows, posterior

    def base_scores(self, viewed: Leaf, evidence: Leaf | None) -> Leaf:
        """Logits [rows, views, classes], of the rows in their views or of the user's `evidence`."""
        views = viewed.shape[1] - 1  # the last is no view, but context: the rows less their medians
        if evidence is not None:
            floored = evidence.clip(LEAST_EVIDENCE)
            logits = self.calibration.combine([floored]) if self.calibration else floored
            return logits[:, None].repeat(views, 1).astype(viewed.dtype)
        if not self.evidence:
            raise ValueError("This model was fitted to your own evidence, so it needs `evidence`.")
        logits = [self.evidence[v](viewed, view=v, outputs=self.n_outputs) for v in range(views)]
        return viewed.__array_namespace__().stack(logits, axis=1).astype(viewed.dtype)

    def answer_alone(self, rows: FieldRows) -> Posterior:
        """Classifies NumPy rows that have no field, from their raw view alone."""
        viewed = rows.x[:, None].repeat(2, 1)  # the raw view, and a context that it does not read
        scores = self.base_scores(viewed, rows.evidence)[:, 0]
        log_p = np.maximum(special.log_softmax(scores, 1), LEAST_LOG_PROBABILITY)
        return Posterior(special.log_softmax(self.adapter.blend.single * log_p, 1))

    def describe(self) -> str:
        """Returns a paragraph on how the sizes of the training table shaped the method."""
        if not (plan := self.plan):
            return "This model's file records no plan."
        learners = (
            f"a kernel of up to {plan.final.centres:,} centres and {plan.final.trees} extra trees"
        )
        learners = "MQDF" if plan.shortlists else learners
        among = f"its {self.adapter.shortlist} likeliest of" if plan.shortlists else "all"
        return (
            f"{plan.describe(learners if self.evidence else None)}{self.embedding.describe()} "
            f"Each row moves among {among} {plan.classes:,} classes."
        ) + " All rows of a group get one label." * self.one_class

    # The rest is what tables, profiles and streams need of a `SourceModel`.

    unknown: ClassVar[np.number] = np.int32(-1)
    summary_extras: ClassVar[tuple[str, ...]] = "belongs", "measures", "median"

    def empty_stats(self) -> ClassStats:
        return _empty_stats(self.adapter)

    def summarise(self, rows: FieldRows, result: Posterior, run: Run = run_inline) -> ClassStats:
        rows = with_known_column(rows)._replace(scores=None)
        return run(_sum_rows, None, rows, posterior=result)[1]

    def fade(self, stats: ClassStats, variance: Leaf, *, of_source: bool = False) -> ClassStats:
        return replace(stats, counts=stats.counts.clip(0)).faded(LEAST_DRIFT + variance)

    def discount(self, profile: ClassStats, rows: FieldRows, run: Run = run_inline) -> ClassStats:
        parameters = self.adapter.style_prior, self.views
        return run(discount_class_stats, parameters, rows.unlabelled(), profile)[1]

    @property
    def views(self) -> Views:
        return self.adapter.views

    @property
    def ordered(self) -> bool:
        return self.adapter.chain is not None

    @property
    def one_class(self) -> bool:
        return self.adapter.one_class

    @property
    def n_outputs(self) -> int:
        return len(self.log_class_weights)

    @property
    def width(self) -> int:
        return self.adapter.width

    @property
    def fingerprint(self) -> tuple[Leaf, ...]:
        return (self.class_means,)


def adapt(adapter: Adapter, rows: FieldRows, earlier: ClassStats | None) -> tuple[Posterior, None]:
    """A stage: infers the style and the class mix under each hypothesis, and combines them."""
    moments, size = field_moments(rows, earlier)
    stats = earlier or _empty_stats(adapter)
    field, count = _as_field(adapter, rows, stats, moments=moments, size=size), len(adapter.runs)
    if earlier is None:
        field = without_a_past(field)
        if adapter.shortlist and len(rows.x) <= FULL_FIELD[0] * len(adapter.mix):
            count = 1  # too few rows per class: skip the fixed-mix runs

    problems = adapter.runs.problems(field, adapter.inner_priors, count=count)
    states = lax.map(infer, problems)

    posterior = combine_hypotheses(adapter, field, states, stats, moments=moments, size=size)
    infos = jax.vmap(solver_info)(problems, states)
    info = Info(steps=infos.steps.max(), objective=infos.objective[0], status=infos.status.max())
    return posterior._replace(info=_in_each_row(info, field)), None


def combine_hypotheses(
    adapter: Adapter,
    field: Field,
    states: State,
    earlier: ClassStats,
    *,
    moments: Moments,
    size: Array,
) -> Posterior:
    """Blends the evidence with the `states` in which the runs ended."""
    blend, among = adapter.blend, field.among
    measures = measure_rows(adapter, field, states, moments=moments, size=size)
    means = pooled_mean(
        weighted_mean(field.weights, measures),
        field.votes.sum(),
        other_sums=earlier.measures,
        other_size=earlier.size,
    )
    inputs = blend_inputs(adapter, field, states, means=means, moments=moments, size=size)
    single = blend.single_row_logits(inputs)
    adapts = adapter.adapts | (earlier.informed > 0) | (field.known >= 0).any()
    log_p = jax.nn.log_softmax(jnp.where(adapts, blend.logits(inputs), single), 0).T

    # Most runs assume something false, so a row is only as strange as it is in the best of them.
    evidence = jax.vmap(among.narrow)(field.evidence)[adapter.runs.views[: len(states.misfit)]]
    support = jnp.exp(states.log_posterior + evidence).sum(2).max(0)
    doubt = jnp.log(jnp.maximum(1 - support, 0) + 1e-3)
    new_odds = states.new_odds[-len(adapter.views) :].mean(0)  # a fixed mix tells new from moved
    fixed_mix = (adapts & (not adapter.one_class)) * blend.fixed_share(inputs)
    return Posterior(
        log_probabilities=among.widen(jnp.maximum(log_p, _LEAST_ANSWER), _UNLISTED_GAP),
        single_label=among.classes(argmax(single.T)),
        novelty_signs=jnp.stack([new_odds, states.misfit.min(0), doubt], 1),
        belongs=in_known_class(new_odds, field.known),
        measures=measures,
        terms=inputs.terms.transpose(2, 0, 1),
        candidates=among.lists if isinstance(among, Shortlist) else None,
        blend_inputs=_in_each_row(inputs._replace(terms=None), field),
        fixed_mix=_in_each_row(fixed_mix, field),
        median=_in_each_row(moments.median, field),
    )


def apply_known_labels(
    adapter: Adapter, rows: FieldRows, earlier: ClassStats | None, *, log_p: Array
) -> tuple[Array, None]:
    """A stage: corrects `log_p` near any known rows, and then smooths it by any time order.

    The order comes last, so that it carries known labels to their neighbours. So does a label prior
    of the user's own.
    """
    z, stats = adapter.style_prior.embed(rows.x), earlier or _empty_stats(adapter)
    if rows.known is not None:
        correct = functools.partial(
            correct_near_known,
            x=rows.x,
            known=rows.known,
            weights=rows.distinct_weights,
            locality=adapter.locality,
        )
        log_p = if_partly_known(rows.known >= 0, rows.distinct_weights, correct, log_p)
        log_p = with_known(log_p, rows.known)
    if not (priors := adapter.final_priors):
        return log_p, None
    field = Field(
        z=z,
        evidence=log_p,
        weights=rows.distinct_weights,
        votes=rows.effective_weights,
        known=jnp.asarray(with_known_column(rows).known),
        links=_trusted_links(adapter, rows),
        earlier_counts=jnp.asarray(stats.counts, z.dtype),
        earlier_means=adapter.style_prior.embed(stats.class_means),
        among=AllClasses(),
    )

    def smooth(_: int, carry: tuple[PriorStates, Array]) -> tuple[PriorStates, Array]:
        states, smoothed = carry
        states = step_priors(priors, states, field, logits=log_p, labels=jnp.exp(smoothed))
        return states, jax.nn.log_softmax(log_p + total_log_prior(states))

    _, smoothed = lax.fori_loop(0, _FINAL_PASSES, smooth, (init_priors(priors, field), log_p))
    return smoothed, None


def with_known_column(rows: FieldRows) -> FieldRows:
    """`rows` with -1 in `known` if that is None, so that `adapt` is compiled only once."""
    unknown = np.full(len(rows.x), FieldModel.unknown)
    return rows._replace(known=unknown) if rows.known is None else rows


def _as_field(
    adapter: Adapter, rows: FieldRows, earlier: ClassStats, *, moments: Moments, size: Array
) -> Field:
    """The field in every view, as `Runs.problems` takes it."""
    evidence, known = _log_evidence(rows), jnp.asarray(rows.known)
    viewed = adapter.views.transform(jnp.vstack([rows.x, earlier.class_means]), moments, size)
    x, earlier_means = jnp.split(viewed[:, :-1].swapaxes(0, 1), [len(rows.x)], 1)
    return Field(
        z=x,
        evidence=evidence,
        weights=rows.distinct_weights,
        votes=rows.effective_weights,
        known=known,
        links=_trusted_links(adapter, rows),
        earlier_counts=jnp.asarray(earlier.counts, x.dtype),
        earlier_means=earlier_means,
        among=choose_candidates(with_known(evidence[0], known), adapter.shortlist),
    )


def _log_evidence(rows: FieldRows) -> Array:
    """[views, rows, classes]."""
    return jnp.maximum(jax.nn.log_softmax(rows.scores.swapaxes(0, 1)), LEAST_LOG_PROBABILITY)


def _trusted_links(adapter: Adapter, rows: FieldRows) -> Array:
    links = jnp.asarray(rows.links)
    if adapter.chain is None:
        return links
    return adapter.chain.trusted_links(
        links, jnp.exp(_log_evidence(rows)[0]), rows.distinct_weights
    )


def _in_each_row(of_field: Leaf, field: Field) -> Leaf:
    return jax.tree.map(lambda a: jnp.broadcast_to(a, (len(field.weights), *a.shape)), of_field)


def _empty_stats(adapter: Adapter) -> ClassStats:
    classes, features = adapter.style_prior.means.shape
    return ClassStats.empty(classes=classes, features=features)


def _sum_rows(
    _: None, rows: FieldRows, __: None, *, posterior: Posterior
) -> tuple[None, ClassStats]:
    """A stage: the sufficient statistics of rows that have been classified."""
    weights = rows.effective_weights * posterior.belongs
    members = weights[:, None] * jnp.exp(posterior.log_probabilities)
    moments = Moments(mean=rows.x, square=rows.x**2, median=posterior.median)
    return None, ClassStats(
        counts=members.sum(0),
        sums=members.T @ rows.x,
        moments=weighted_sum(weights, moments),
        measures=weighted_sum(weights, posterior.measures),
        informed=weights @ (jnp.asarray(rows.known) >= 0),
    )
