"""The fitted model, and the classification of one field as a pure function.

A field goes through four stages: its rows in each view, their evidence, the runs of inference with
their blend, and a conclusion from known labels and time order.
"""

from dataclasses import replace
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from fieldjax.adapt.blend import Blend, Reading, inputs
from fieldjax.adapt.candidates import AllClasses, Candidates, Shortlist
from fieldjax.adapt.columns.embedding import Embedding
from fieldjax.adapt.columns.views import Shown, Views, context, show
from fieldjax.adapt.evidence import LEAST_EVIDENCE, Pool
from fieldjax.adapt.field import Field
from fieldjax.adapt.inference import belonging, with_known
from fieldjax.adapt.known import corrected
from fieldjax.adapt.labels import LabelPrior, first_opinions, next_opinions
from fieldjax.adapt.labels.markov import Chain
from fieldjax.adapt.labels.mix import classes_in
from fieldjax.adapt.memory import Comparison, Memory, mean_of, pooled
from fieldjax.adapt.plan import MANY_CLASSES, Plan
from fieldjax.adapt.runs import Found, Runs, run_all
from fieldjax.adapt.style import StyleModel
from fieldjax.adapt.style.gaussian import StylePrior
from fieldjax.adapt.style.levels import Levels
from fieldjax.adapt.trust import Trust
from fieldjax.core._numerics import argmax, as_float, full_precision
from fieldjax.core._pytree import Leaf, pytree, static
from fieldjax.core._status import Info
from fieldjax.field._snt import row_weights

_FINAL_PASSES = 4  # of the label priors, so that a chain reaches three blocks to either side
_LEAST_ANSWER = -69.0  # a log probability. Smaller ones would be subnormal, and slow.
_FULL = 0.5, 0.9  # rows for each class, over which a field comes to be able to show a mix


@pytree
class Adapter:
    """All that adapts to a field, once its rows have their evidence."""

    views: Views
    runs: Runs
    blend: Blend
    geometry: StylePrior  # the built-in style model in the raw view, whatever the runs use
    mix: Leaf  # [classes]: the training or the declared one
    usual_size: Leaf  # independent rows in a smallish training field
    usual_spread: Leaf  # `inputs.spread` of a typical one
    adapts: Leaf  # if not, only a field with known labels or a profile is adapted to
    locality: Leaf  # how far a field's errors come in clumps, which known labels then mend
    chain: Chain | None  # None where rows have no order
    label_prior: LabelPrior | None  # the user's own
    one_class: bool = static(default=False)  # whether all rows of a field have one label


@pytree
class FieldModel:
    """What `fit_field_model` learns. It holds NumPy arrays, and `save` and `load` take it."""

    embedding: Embedding
    evidence: tuple[Pool, ...]  # for each view, or none where the user brings the evidence
    calibration: Pool | None  # of the user's evidence
    adapter: Adapter
    log_class_weights: Leaf
    class_means: Leaf  # of the embedding's scores
    trust: Trust | None  # None if no field was held out, or the model is from a version 1 file
    validation: dict[str, dict[str, float]]  # errors by regime, adapted and as single rows
    levels: Levels | None  # where the training groups had several
    sources: Memory | None  # of the outermost training groups, stacked, unless they are too many
    plan: Plan | None = static()  # None for a model from a file of version 1 or 2

    @property
    def fingerprint(self) -> tuple[Leaf, ...]:
        """Arrays that tell it from another model of the same columns."""
        return (self.class_means,)

    def describe(self) -> str:
        """How the sizes of the training table shaped the method."""
        plan = self.plan.describe() if self.plan else "This model's file records no plan."
        return plan + " All rows of a group get one label." * self.adapter.one_class


class Rows(NamedTuple):
    """One field's rows, with their evidence."""

    x: Leaf  # embedded
    weights: Leaf  # 0 for padding, and small for repeats and nearly blank rows
    votes: Leaf  # the weights, shared out among near copies
    evidence: Leaf  # [rows, views, classes] logits
    known: Leaf  # class numbers, or -1
    links: Leaf  # 1 where a row follows the one before in time


class Answer(NamedTuple):
    """By row, before class weights."""

    log_probabilities: Leaf  # [rows, classes]
    single_label: Leaf  # of the row alone
    strangeness: Leaf  # [rows, 3]: signs that it is of no known class
    misfit: Leaf  # [rows, runs]
    comparison: Comparison
    links: Leaf  # as far as this field's order is trusted
    belongs: Leaf  # the probability that it is of a class that training had


class Verdict(NamedTuple):
    """On the field as a whole."""

    reading: Reading
    among: Candidates
    fixed_mix: Leaf  # the probability that the field has it
    info: Info  # on the slowest run


def evidence_of(model: FieldModel, rows: Leaf, given: Leaf | None) -> Leaf:
    """Logits [rows, views, classes] of `rows` in their views, or of the `given` evidence."""
    if given is not None:
        floored = given.clip(LEAST_EVIDENCE)
        logits = model.calibration.logits([floored]) if model.calibration else floored
        return logits[:, None].repeat(len(model.adapter.views), 1)
    if not model.evidence:
        raise ValueError("This model was fitted to your own evidence, so it needs `evidence`.")
    scores = (
        [c(rows[:, v], context(rows)) for c in p.classifiers] for v, p in enumerate(model.evidence)
    )
    return jnp.stack([pool.logits(s) for pool, s in zip(model.evidence, scores, strict=True)], 1)


def as_log_probabilities(evidence: Array) -> Array:
    """[views, rows, classes]."""
    return jnp.maximum(jax.nn.log_softmax(evidence.swapaxes(0, 1)), inputs.LEAST_LOG_PROBABILITY)


def observe(adapter: Adapter, rows: Rows, shown: Shown, memory: Memory) -> Field:
    """The field in every view, as `Runs.problem` takes it."""
    evidence, links = as_log_probabilities(rows.evidence), rows.links
    if adapter.chain:
        links = adapter.chain.trusted(links, jnp.exp(evidence[0]), shown.weights)
    among: Candidates = AllClasses()
    is_built_in = adapter.label_prior is None and isinstance(adapter.runs.styles, StylePrior)
    if len(adapter.mix) >= MANY_CLASSES and is_built_in:  # the user's own parts see all classes
        among = Shortlist.of(with_known(evidence[0], rows.known))
    mapped = adapter.views.rows(shown, jnp.vstack([rows.x, memory.class_means]))
    x, means = jnp.split(mapped[:, :-1].swapaxes(0, 1), [len(rows.x)], 1)
    by_row = shown.weights, rows.votes, rows.known, links
    return Field(x, evidence, *by_row, memory.counts, means, among)


def inner_priors(adapter: Adapter) -> tuple[LabelPrior, ...]:
    """Those that act in every run, beside its prior of the mix."""
    priors = adapter.chain.inner if adapter.chain else None, adapter.label_prior
    return tuple(prior for prior in priors if prior is not None)


def read(
    adapter: Adapter, field: Field, shown: Shown, memory: Memory, found: Found
) -> tuple[Reading, Comparison]:
    """What the blend weighs, and what the runs showed of each row."""
    geometry, runs = adapter.geometry, adapter.runs
    log_jacobian = jnp.zeros_like(shown.size)
    if len(found.misfit) > 2:  # the third run is in the standardised view
        log_jacobian = jnp.log(adapter.views.maps[0].gains(shown)).sum()
        log_jacobian += _log_volume(runs.styles, 1) - _log_volume(runs.styles, 0)
    comparison = inputs.compare(field, found, geometry, adapter.mix, log_jacobian)
    by_row = inputs.signs_by_row(
        geometry, shown.x, field.evidence[0], field.known, found.misfit, comparison
    )
    signs = pooled(mean_of(shown.weights, by_row), field.votes.sum(), memory.signs, memory.size)
    fullness = jnp.interp(shown.size / classes_in(adapter.mix), jnp.array(_FULL), jnp.arange(2.0))
    reading = Reading(
        terms=inputs.terms(field, signs, found, runs, geometry),
        statistics=inputs.statistics(
            shown,
            signs,
            geometry=geometry,
            mix=adapter.mix,
            usual_size=adapter.usual_size,
            usual_spread=adapter.usual_spread,
        ),
        size=shown.size,
        fullness=jnp.ones_like(fullness) if adapter.one_class else fullness,
    )
    return reading, comparison


def _log_volume(styles: StyleModel, view: int) -> Array:
    """The log determinant of one view's `embed`. A user's own style model does not give one."""
    return styles.log_det[view] if isinstance(styles, StylePrior) else jnp.zeros(())


def weigh(
    adapter: Adapter,
    field: Field,
    shown: Shown,
    memory: Memory,
    found: Found,
    is_informed: ArrayLike,
) -> tuple[Answer, Verdict]:
    """Blends what the runs have `found`. A field that `is_informed` by a profile always adapts."""
    blend, among = adapter.blend, field.among
    reading, comparison = read(adapter, field, shown, memory, found)
    single = blend.single_row_logits(reading)
    adapts = adapter.adapts | is_informed | (field.known >= 0).any()
    logits = jnp.where(adapts, blend.logits(reading), single)
    log_p = among.widen(jnp.maximum(jax.nn.log_softmax(logits, 0).T, _LEAST_ANSWER), 10)

    # Most runs rest on a wrong assumption, so a row is only as strange as it is in the best.
    evidence = jax.vmap(among.narrow)(field.evidence)
    support = jnp.exp(found.log_posterior + evidence[adapter.runs.views[: len(found.misfit)]])
    doubt = jnp.log(jnp.maximum(1 - support.sum(2).max(0), 0) + 1e-3)
    new_odds = found.new_odds[-len(adapter.views) :].mean(0)  # a fixed mix tells new from moved
    strangeness = jnp.stack([new_odds, found.misfit.min(0), doubt], 1)
    by_row = strangeness, found.misfit.T, comparison, field.links, belonging(new_odds, field.known)
    answer = Answer(log_p, among.classes(argmax(single.T)), *by_row)
    info = Info(found.info.steps.max(), found.info.objective[0], found.info.status.max())
    fixed_mix = (adapts & (not adapter.one_class)) * blend.fixed_share(reading)
    return answer, Verdict(reading, among, fixed_mix, info)


@full_precision
def explain(adapter: Adapter, rows: Rows, memory: Memory | None = None) -> tuple[Answer, Verdict]:
    """Runs inference under each assumption, and blends the results."""
    classes, count = len(adapter.mix), len(adapter.runs)
    if memory is None and classes >= MANY_CLASSES and len(rows.x) <= _FULL[0] * classes:
        count = 1  # too few rows per class: skip the fixed-mix runs
    shown = show(rows.x, rows.weights, rows.votes, memory)
    is_new, memory = memory is None, memory or Memory.none(classes, rows.x)
    field = observe(adapter, rows, shown, memory)
    field = field.without_a_past() if is_new else field
    found = run_all(adapter.runs, field, inner_priors(adapter), count)
    return weigh(adapter, field, shown, memory, found, memory.size > 0)


@full_precision
def conclude(adapter: Adapter, rows: Rows, log_p: Array, memory: Memory | None = None) -> Array:
    """Corrects `log_p` near the known rows, if `rows.known` is not None, and applies the priors."""
    weights = rows.weights
    z, known = adapter.geometry.embed(rows.x), jnp.full(len(weights), -1)
    if rows.known is not None:
        known = rows.known
        given = log_p, z, known, weights, adapter.locality
        log_p = lax.cond((known >= 0).any(), corrected, lambda p, *_: p, *given)
        log_p = with_known(log_p, known)
    priors = adapter.chain.final if adapter.chain else None, adapter.label_prior
    final = tuple(prior for prior in priors if prior is not None)
    earlier = memory or Memory.none(len(adapter.mix), z)
    before = earlier.counts, adapter.geometry.embed(earlier.class_means)
    field = Field(z, log_p, weights, rows.votes, known, rows.links, *before, AllClasses())

    def once(_: int, state: tuple) -> tuple:
        opinions = next_opinions(final, state[0], field, log_p, jnp.exp(state[1]))
        return opinions, jax.nn.log_softmax(log_p + sum(o.log_prior for o in opinions))

    start = first_opinions(final, field), log_p
    return lax.fori_loop(0, _FINAL_PASSES, once, start)[1] if final else log_p


@full_precision
def classify_rows(adapter: Adapter, evidence: Array) -> Array:
    """Log probabilities [rows, classes] of rows without a field, from their raw evidence."""
    return jax.nn.log_softmax(adapter.blend.single * as_log_probabilities(evidence[:, None])[0])


@jax.jit
@full_precision
def _classify(
    model: FieldModel,
    x: Array,
    seen: Array,
    weights: Array | None,
    known: Array | None,
    given: Array | None,
) -> tuple[Array, Info]:
    adapter, weights = model.adapter, row_weights(x, weights)
    real = weights > 0
    x, given = jax.tree.map(lambda a: jnp.where(real[:, None], a, 0), (x, given))
    weights, votes = adapter.views.informative(x, weights, seen)
    evidence = evidence_of(model, adapter.views.rows(show(x, weights, votes, None), x), given)
    links = (real & jnp.roll(real, 1)).at[0].set(False).astype(x.dtype)
    labels = jnp.full(len(x), -1) if known is None else jnp.where(real, known, -1)
    rows = Rows(x, weights, votes, evidence.astype(x.dtype), labels, links)
    answer, verdict = explain(adapter, rows)
    rows = rows._replace(known=None if known is None else labels, links=answer.links)
    log_p = conclude(adapter, rows, answer.log_probabilities)
    return jax.nn.log_softmax(log_p + model.log_class_weights), verdict.info


def classify_field(
    model: FieldModel,
    rows: ArrayLike,
    weights: ArrayLike | None = None,
    known: ArrayLike | None = None,
    evidence: ArrayLike | None = None,
    *,
    label_prior: LabelPrior | None = None,
) -> tuple[Array, Info]:
    """Classifies the rows of one field together. It works under `jit`, `vmap` and `grad`.

    Args:
      model: from `fit_field_model`, or the `model_` of a `FieldClassifier`.
      rows: [rows, features], in the training units, and in time order if the model is ordered.
        NaN is a missing cell.
      weights: [rows]. Weight 0 is padding.
      known: [rows] class numbers to hold fixed, and -1 elsewhere.
      evidence: [rows, classes] log probabilities from any classifier of single rows, in place of
        the model's own.
      label_prior: a prior of your own, which acts in every run and on their blend.

    Returns:
      Log probabilities [rows, classes], and an `Info` on the slowest run of inference.
    """
    if not isinstance(model, FieldModel):
        raise TypeError(
            f"model must be a FieldModel, such as an estimator's model_, not {type(model)}."
        )
    table = rows if isinstance(rows, Array) else np.asarray(rows)
    chex.assert_rank(table, 2)
    model.embedding.check_width(table.shape[1])
    given = None if evidence is None else as_float(evidence)
    if given is not None:
        chex.assert_shape(given, (len(table), len(model.log_class_weights)))
    if label_prior is not None:
        model = replace(model, adapter=replace(model.adapter, label_prior=label_prior))
    known = None if known is None else jnp.asarray(known, jnp.int32)
    weights = None if weights is None else jnp.asarray(weights)
    x, seen = as_float(model.embedding(table)), model.embedding.seen(table)
    return _classify(model, x, seen, weights, known, given)
