"""What can be asked of a classified field. Each output is a pytree of arrays by row."""

from typing import NamedTuple

from jax import Array

from fieldjax.adapt._explanation import Explanation
from fieldjax.adapt._model import Classification, FieldModel
from fieldjax.adapt._style import StylePrior, log_likelihood, posterior
from fieldjax.core._arrays import xp
from fieldjax.core._numerics import argmax


class Classified(NamedTuple):
    """One field."""

    x: Array  # embedded
    columns: Array | None  # the embedding's scores, for `cleaned`
    votes: Array  # the rows' weights, shared out among near copies
    answer: Classification
    explanation: Explanation
    fixed_mix: Array  # the probability that the field has it

    @property
    def members(self) -> Array:
        return xp.exp(self.answer.log_probabilities) * self.votes[:, None]


def labels(model: FieldModel, field: Classified) -> Array:
    return argmax(field.answer.log_probabilities + model.log_class_weights)


def log_probabilities(model: FieldModel, field: Classified) -> Array:
    """Before class weights."""
    return field.answer.log_probabilities


def assessed(model: FieldModel, field: Classified) -> tuple[Array, Array]:
    """`log_probabilities`, and each row's strangeness."""
    return field.answer.log_probabilities, field.explanation.strangeness


def doubts(model: FieldModel, field: Classified) -> tuple[Array, Array]:
    """The probability of each row's likeliest class, and the row's strangeness."""
    return xp.exp(field.answer.log_probabilities.max(1)), field.explanation.strangeness


def _offsets(prior: StylePrior, field: Classified) -> tuple[Array, Array]:
    """The posterior mean and variance of δ."""
    counts = field.members.sum(0)
    residuals = field.members.T @ (field.x @ prior.basis) - counts[:, None] * prior.means
    return posterior(prior.factors, prior.spread, counts, residuals)


def diagnostics(model: FieldModel, field: Classified) -> dict[str, Array]:
    """`style_size` is how far the classes lie from their means, over what the prior expects."""
    prior, counts, info = model.adapter.prior(), field.members.sum(0), field.explanation.info
    offsets, variances = _offsets(prior, field)
    expected = counts @ (prior.factors**2).sum(1) * prior.spread.sum()
    size = xp.sqrt(counts @ (offsets**2 + variances).sum(1) / (expected + 1e-12))
    about = {"steps": info.steps, "status": info.status, "style_size": size}
    about |= {"changed": field.answer.changed, "training_mix": field.fixed_mix}
    return {name: xp.broadcast_to(value, len(field.x)) for name, value in about.items()}


def cleaned(model: FieldModel, field: Classified) -> Array:
    """The field's `columns` without its style, by a smooth map.

    Each class's offset in these columns is smoothed over classes as the prior says. A row loses a
    blend of the offsets that depends on its position alone, so neighbours move together.
    """
    assert field.columns is not None
    prior, counts = model.adapter.prior(), field.members.sum(0)
    offsets, variances = _offsets(prior, field)
    nearness = log_likelihood(field.x @ prior.basis, prior.means + offsets, variances)
    residuals = field.members.T @ field.columns - counts[:, None] * model.class_means
    moves, _ = posterior(prior.factors, prior.spread.mean(keepdims=True), counts, residuals)
    return field.columns - xp.softmax(nearness + xp.log(counts + 1e-3)) @ moves
