"""The fitted model, and the classification of one field as a pure function."""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from fieldjax.adapt._absent import without_columns
from fieldjax.adapt._blend import SINGLE_ROW_TERMS, Blend, blended, shares, single_row_logits
from fieldjax.adapt._embedding import Embedding
from fieldjax.adapt._evidence import LEAST_EVIDENCE, Evidence, score
from fieldjax.adapt._explanation import Explanation, explain, normalised, single_row_terms
from fieldjax.adapt._hypotheses import Adapter, Rows
from fieldjax.adapt._inference import CERTAIN, Problem, infer, observe
from fieldjax.adapt._known import corrected
from fieldjax.adapt._label_prior import LabelPrior
from fieldjax.adapt._markov import Chain, final_messages
from fieldjax.adapt._trust import Trust
from fieldjax.adapt._views import Earlier, Reference, context, in_views
from fieldjax.core._arrays import xp
from fieldjax.core._compile import lean_jit
from fieldjax.core._numerics import argmax, as_float, full_precision
from fieldjax.core._pytree import Leaf, pytree
from fieldjax.core._status import Info
from fieldjax.field._snt import row_weights


@pytree
class FieldModel:
    """What `fit_field_model` learns. It holds NumPy arrays, and `save` and `load` take it."""

    embedding: Embedding
    reference: Reference
    evidence: tuple[Evidence, ...]  # for each view, or none where the user brings the evidence
    calibration: Evidence | None  # of the user's evidence
    adapter: Adapter
    blend: Blend
    adapts: Leaf  # if not, only a field with known labels is adapted to
    log_class_weights: Leaf
    class_means: Leaf  # of the embedding's scores
    trust: Trust | None  # None if no field was held out, or the model is from a version 1 file
    validation: dict[str, dict[str, float]]  # errors by regime, adapted and as single rows


class Classification(NamedTuple):
    """By row, before class weights."""

    log_probabilities: Array  # [rows, classes]
    changed: Array  # whether the label differs from that of the row alone
    log_messages: Array | None  # [rows, classes], from the other rows in time


@full_precision
def classify_rows(blend: Blend, adapter: Adapter, rows: tuple[Array, Array]) -> Array:
    """Log probabilities [rows, classes] of embedded rows, with their evidence, without a field."""
    terms = normalised(single_row_terms(adapter.prior(), *rows), SINGLE_ROW_TERMS)
    return xp.log_softmax(single_row_logits(blend, terms))


@full_precision
def conclude(
    blend: Blend,
    adapts: Array,
    chain: Chain | None,
    explanation: Explanation,
    labelled: tuple[Array, Array] | None,
    weights: Array,
) -> tuple[Classification, Array]:
    """The answer for a field, and the probability that it has the fixed mix.

    `labelled` has the rows in the prior's basis and their known labels. With None in its place,
    the work on known labels is left out of the program.
    """
    plain = xp.log_softmax(single_row_logits(blend, explanation.terms))
    adapts = adapts | (labelled is not None and (labelled[1] >= 0).any())
    found, messages = xp.where(adapts, blended(blend, explanation), plain), None
    if labelled is not None:
        z, known = labelled
        found = xp.cond((known >= 0).any(), corrected, lambda p, *_: p, found, z, known, weights)
        given = CERTAIN * (xp.one_hot(known, found.shape[1], dtype=found.dtype) - 1)
        found = xp.where(known[:, None] < 0, found, given)
    if chain and explanation.links is not None:
        messages = final_messages(chain, found, weights @ xp.exp(found), explanation.links)
        found = xp.log_softmax(found + chain.final_weight * messages)
    answer = Classification(found, argmax(found) != argmax(plain), messages)
    return answer, adapts * shares(blend, explanation)[0]


def evidence_in_views(
    model: FieldModel, rows: Array, given: Array | None, scorer: Any = score
) -> Array:
    """Logits [rows, views, classes] of `rows` in their views, or of the `given` evidence."""
    if given is not None:
        floored = xp.maximum(given, LEAST_EVIDENCE)
        logits = model.calibration.pool([floored]) if model.calibration else floored
        return xp.stack([logits] * model.reference.views, 1)
    if not model.evidence:
        raise ValueError("This model was fitted to your own evidence, so it needs `evidence`.")
    pools = [(pool, (rows[:, view], context(rows))) for view, pool in enumerate(model.evidence)]
    return xp.stack([p.pool([scorer(c, seen) for c in p.classifiers]) for p, seen in pools], 1)


@full_precision
def classify_embedded(
    model: FieldModel,
    x: Array,
    weights: Array,
    known: Array | None,
    given: Array | None,
    links: Array,
    earlier: Earlier,
) -> tuple[Array, Array, Info]:
    """Log probabilities before class weights, the rows' independence, and how inference ended."""
    views, sums = in_views(model.reference, x, weights, earlier)
    labels = jnp.full(len(x), -1) if known is None else known
    rows = Rows(views, evidence_in_views(model, views.rows, given), labels, links)
    found = explain(model.blend.names, model.adapter, rows, weights, (earlier.counts, sums))
    labelled = None if known is None else (x @ model.adapter.prior().basis, known)
    answer, _ = conclude(model.blend, model.adapts, model.adapter.chain, found, labelled, weights)
    return answer.log_probabilities, views.independence, found.info


def _under_prior(
    model: FieldModel,
    x: Array,
    weights: Array,
    known: Array | None,
    given: Array | None,
    prior: LabelPrior,
) -> tuple[Array, Info]:
    """One run in the raw view, in place of the blend of all."""
    style, earlier = model.adapter.prior(), Earlier.none(len(model.adapter.mix), x)
    views, _ = in_views(model.reference, x, weights, earlier)
    evidence = jax.nn.log_softmax(evidence_in_views(model, views.rows, given)[:, 0])
    known, sums = jnp.full(len(x), -1) if known is None else known, (earlier.counts, earlier.sums)
    field = observe(style, x, evidence, weights, views.independence, known, sums, shortlists=False)
    state, info = infer(Problem(field, style, model.adapter.style_weights[0], prior))
    return state.found.log_posterior, info


@lean_jit
@full_precision
def _classify(
    model: FieldModel,
    x: Array,
    weights: Array | None,
    known: Array | None,
    given: Array | None,
    label_prior: LabelPrior | None,
) -> tuple[Array, Info]:
    weights = row_weights(x, weights)
    real = weights > 0
    x, given = jax.tree.map(lambda a: jnp.where(real[:, None], a, 0), (x, given))
    if label_prior is None:
        links = (real & jnp.roll(real, 1)).at[0].set(False).astype(x.dtype)
        earlier = Earlier.none(len(model.adapter.mix), x)
        found, _, info = classify_embedded(model, x, weights, known, given, links, earlier)
    else:
        found, info = _under_prior(model, x, weights, known, given, label_prior)
    return jax.nn.log_softmax(found + model.log_class_weights), info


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
        In a NumPy array, NaN is a missing cell.
      weights: [rows]. Weight 0 is padding.
      known: [rows] class numbers to hold fixed, and -1 elsewhere.
      evidence: [rows, classes] log probabilities from any classifier of single rows, in place of
        the model's own.
      label_prior: a prior of your own, in place of the model's blend of hypotheses.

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
    if isinstance(table, np.ndarray):
        model = without_columns(model, model.embedding.absent(table, np.zeros(len(table), int))[0])
    given = None if evidence is None else as_float(evidence)
    if given is not None:
        chex.assert_shape(given, (len(table), len(model.log_class_weights)))
    known = None if known is None else jnp.asarray(known, jnp.int32)
    weights = None if weights is None else jnp.asarray(weights)
    return _classify(model, model.embedding(table), weights, known, given, label_prior)
