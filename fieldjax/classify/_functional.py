"""The classifier's public functions, which work under `jit`, `vmap` and `grad`."""

from dataclasses import replace

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fieldjax.classify._field import CERTAIN, Field, choose_candidates, with_known, without_a_past
from fieldjax.classify._inference import InferenceConfig, Problem, infer, solver_info
from fieldjax.classify._label_priors import AnyMix, FixedMix, FreeMix, LabelPrior
from fieldjax.classify._pipeline import FieldModel, with_known_column
from fieldjax.classify._style import StylePrior
from fieldjax.core._numerics import argmax, as_float, full_precision, row_weights
from fieldjax.core._pytree import pytree
from fieldjax.core._status import Info
from fieldjax.sources._fields import FieldRows, embed_field, with_clean_padding
from fieldjax.sources._plan import shortlist_size
from fieldjax.sources._streams import StreamState, advance_stream, new_stream

# `adapt_field` has no blend to make up for a run that stops early or takes a class for a new one.
_UNHURRIED = InferenceConfig(steps=24, large_field=1, log_new_share=-CERTAIN)


def classify_field(
    model: FieldModel,
    rows: ArrayLike,
    weights: ArrayLike | None = None,
    known: ArrayLike | None = None,
    evidence: ArrayLike | None = None,
    *,
    label_prior: LabelPrior | None = None,
) -> tuple[Array, Info]:
    """Classifies the rows of one field together, as `FieldClassifier.predict_proba` does.

    It works under `jit`, `vmap` and `grad`. Gradients reach `rows` and `evidence`, but do not pass
    through trees.

    Args:
      model: from `fit_field_model`, or the `model_` of a `FieldClassifier`.
      rows: [rows, features] in the units of training, with NaN for a missing cell. An ordered model
        takes them to be in time order.
      weights: [rows], with 0 for padding. By default, all are 1.
      known: [rows] class numbers to hold fixed and learn from, and -1 elsewhere.
      evidence: [rows, classes] log probabilities from any classifier of single rows, in place of
        the model's own.
      label_prior: a prior of your own, which acts in every run of inference and on their blend.

    Returns:
      Log probabilities [rows, classes], and an `Info` on the slowest run of inference.

    Raises:
      TypeError: if `model` is no `FieldModel`.
      ValueError: if the rows have another number of features than in training, or the model was
        fitted to your own evidence and gets none.

    Examples:
      >>> import fieldjax
      >>> x, y, speaker = fieldjax.load_vowels()
      >>> model = fieldjax.fit_field_model(x[speaker < 8], y[speaker < 8], speaker[speaker < 8])
      >>> log_p, info = fieldjax.classify_field(model, x[speaker == 8])
      >>> log_p.shape
      (66, 11)
    """
    if not isinstance(model, FieldModel):
        raise TypeError(
            f"model must be a FieldModel, such as an estimator's model_, not {type(model)}."
        )
    if label_prior is not None:
        model = replace(model, adapter=replace(model.adapter, label_prior=label_prior))
    return _classify_field(model, _given_rows(model, rows, weights, known, evidence))


@jax.jit
@full_precision
def _classify_field(model: FieldModel, rows: FieldRows) -> tuple[Array, Info]:
    _, posterior = model.answer(with_clean_padding(rows, model.unknown))
    log_p = jax.nn.log_softmax(posterior.log_probabilities + model.log_class_weights)
    return log_p, jax.tree.map(lambda by_row: by_row[0], posterior.info)


def _given_rows(
    model: FieldModel,
    rows: ArrayLike,
    weights: ArrayLike | None,
    known: ArrayLike | None,
    evidence: ArrayLike | None,
) -> FieldRows:
    given = embed_field(model.embedding, rows, weights)._replace(
        known=None if known is None else jnp.asarray(known, jnp.int32),
        evidence=None if evidence is None else as_float(evidence),
    )
    if given.evidence is not None:
        chex.assert_shape(given.evidence, (len(given.x), model.n_outputs))
    return given


def open_stream(model: FieldModel) -> StreamState:
    """Starts a new field whose rows will arrive over time.

    Args:
      model: from `fit_field_model`, or the `model_` of a `FieldClassifier`.

    Returns:
      The state of a stream without rows, for `stream_step`. It is a pytree of a fixed size.
    """
    return new_stream(model)


def stream_step(
    model: FieldModel,
    state: StreamState,
    rows: ArrayLike,
    known: ArrayLike | None = None,
    forget: ArrayLike = 0.0,
    evidence: ArrayLike | None = None,
) -> tuple[StreamState, Array]:
    """Takes rows into a stream, and labels them from themselves and all earlier ones.

    It can be the body of a `lax.scan`.

    Args:
      model: the one that opened the stream.
      state: from `open_stream` or the last step.
      rows: [rows, features] in the units of training.
      known: [rows] class numbers to hold fixed and learn from, and -1 elsewhere.
      forget: each new row multiplies the weight of all before it by 1 - `forget`.
      evidence: [rows, classes] log probabilities, if the model was fitted to your own.

    Returns:
      The next state, and the class numbers [rows].

    Raises:
      ValueError: if `evidence` is given to a model that was fitted without, or the reverse.
    """
    if (evidence is None) != bool(model.evidence):
        raise ValueError(
            "A stream takes `evidence` if, and only if, its model was fitted to yours."
        )
    new = with_known_column(_given_rows(model, rows, None, known, evidence))
    state, posterior = advance_stream(model, state, new._replace(links=new.weights), forget=forget)
    return state, argmax(posterior.log_probabilities[-len(new.x) :] + model.log_class_weights)


@pytree
class AdaptedField:
    """What `adapt_field` returns.

    Attributes:
      log_posterior: [rows, classes] log probabilities.
      log_likelihood: [rows, classes] of each row, under the style that the other rows show.
      log_mix: [rows, classes] what the prior of the class mix adds to the evidence.
      offsets: [classes, features] how far the field moves each class, in the prior's basis.
    """

    log_posterior: Array
    log_likelihood: Array
    log_mix: Array
    offsets: Array


@jax.jit
@full_precision
def adapt_field(
    prior: StylePrior,
    x: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    anchor: ArrayLike | None = None,
    known: ArrayLike | None = None,
    temper: ArrayLike = 0.5,
    slack: ArrayLike = jnp.inf,
    independence: ArrayLike = 1.0,
    earlier: tuple[Array, Array] | None = None,
) -> tuple[AdaptedField, Info]:
    """Runs inference once on one field, for those who bring their own evidence and want no blend.

    From 256 classes on, each row moves among the 48 that the evidence, or the prior, ranks first.

    Args:
      prior: from `fit_style_prior`.
      x: [rows, features], scaled as the prior's training rows were.
      weights: [rows], with 0 for padding. By default, all are 1.
      anchor: the evidence: [rows, classes] log probabilities from any classifier of single rows.
        By default, every row has the training mix.
      known: [rows] class numbers to hold fixed, and -1 elsewhere.
      temper: the weight of the style's log likelihood beside the evidence.
      slack: 0 holds the class counts to `prior.mix`, more loosens that, and infinity frees them.
      independence: [rows] 1 / k for each of k near copies of a row.
      earlier: counts [classes] and sums [classes, features] of this field's earlier rows.

    Returns:
      The result, with `log_posterior` [rows, classes], and an `Info`. Its objective is the
      variational bound for each row, without the prior of the class mix.

    Examples:
      >>> import fieldjax
      >>> x, y, speaker = fieldjax.load_vowels()
      >>> old = speaker < 8
      >>> prior = fieldjax.fit_style_prior(x[old], y[old], speaker[old], n_classes=11, n_fields=8)
      >>> found, info = fieldjax.adapt_field(prior, x[speaker == 8], slack=0.0)
      >>> found.log_posterior.shape
      (66, 11)
    """
    x = as_float(x)
    chex.assert_rank(x, 2)
    weights, classes = row_weights(x, weights), len(prior.mix)
    z = prior.embed(jnp.where(weights[:, None] > 0, x, 0))
    known = jnp.full(len(x), -1) if known is None else jnp.asarray(known)
    evidence = jnp.log(prior.mix) if anchor is None else jnp.asarray(anchor)
    evidence = jnp.broadcast_to(evidence, (len(x), classes)).astype(z.dtype)
    evidence = with_known(jnp.where(weights[:, None] > 0, evidence, 0), known)
    ranking = with_known(prior.marginal(z), known) if anchor is None else evidence
    among = choose_candidates(ranking, shortlist_size(classes))
    counts, sums = earlier or (jnp.zeros(classes, z.dtype), jnp.zeros_like(prior.means, z.dtype))
    field = Field(
        z=z,
        evidence=among.narrow(evidence),
        weights=weights,
        votes=weights * independence,
        known=known,
        links=jnp.zeros_like(weights),
        earlier_counts=counts,
        earlier_means=prior.embed(sums / (counts[:, None] + 1e-12)),
        among=among,
    )
    mix = AnyMix(
        free=FreeMix(prior.mix, prior.concentration),
        fixed=FixedMix(prior.mix, jnp.asarray(slack), rounds=12),
    )
    problem = Problem(
        field=field if earlier else without_a_past(field),
        style=prior,
        style_weight=jnp.asarray(temper),
        label_priors=(mix,),
        config=_UNHURRIED,
    )
    state = infer(problem)
    found = AdaptedField(
        log_posterior=among.widen(state.log_posterior, gap=25),
        log_likelihood=among.widen(state.log_likelihood, gap=250),
        log_mix=among.widen(state.log_mix, gap=0),
        offsets=prior.offsets(problem.field, state.labels)[0],
    )
    return found, solver_info(problem, state)
