"""What can be asked of classified fields. Each output is a pytree of arrays by row."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fieldjax.adapt.answers.batches import Classified
from fieldjax.adapt.model import FieldModel
from fieldjax.adapt.stages import over_fields, run
from fieldjax.adapt.style.gaussian import StylePrior, log_likelihood, posterior
from fieldjax.core._batches import Fields


def assessed(model: FieldModel, found: Classified) -> tuple[np.ndarray, np.ndarray]:
    """The log probabilities before class weights, and each row's strangeness."""
    return found.answer.log_probabilities, found.answer.strangeness


def doubts(model: FieldModel, found: Classified) -> tuple[np.ndarray, np.ndarray]:
    """The probability of each row's likeliest class, and the row's strangeness."""
    return np.exp(found.answer.log_probabilities.max(1)), found.answer.strangeness


def diagnostics(model: FieldModel, found: Classified) -> dict[str, np.ndarray]:
    info, answer = found.verdict.info, found.answer
    size = style_sizes(model.adapter.geometry, found.fields, found.rows.x, found.members)
    by_field: dict[str, Any] = {"steps": info.steps, "status": info.status, "style_size": size}
    by_field["training_mix"] = found.verdict.fixed_mix
    changed = answer.log_probabilities.argmax(1) != answer.single_label
    return {name: a[found.fields.of_row] for name, a in by_field.items()} | {"changed": changed}


def cleaned(model: FieldModel, found: Classified) -> np.ndarray:
    """The embedding's scores of the rows, without their fields' styles."""
    rows = found.rows.x, found.members, model.embedding.filled_scores(found.given)
    return without_styles(model.adapter.geometry, model.class_means, found.fields, rows)


@over_fields
def _style_size(prior: StylePrior, rows: tuple[Array, Array], weights: Array) -> tuple:
    members = weights[:, None] * rows[1]
    offsets, variances = prior.given(members.sum(0), members.T @ prior.embed(rows[0]))
    expected = members.sum(0) @ (prior.factors**2).sum(1) * prior.spread.sum()
    return (), jnp.sqrt(members.sum(0) @ (offsets**2 + variances).sum(1) / (expected + 1e-12))


def style_sizes(
    prior: StylePrior, fields: Fields, x: np.ndarray, members: np.ndarray
) -> np.ndarray:
    """How far each field's classes lie from their means, over what the prior expects."""
    return run(_style_size, prior, fields, (x, members), max(prior.means.shape))[1]


@over_fields
def _without_style(shared: tuple[StylePrior, Array], rows: tuple, weights: Array) -> tuple:
    (prior, class_means), (x, members, columns) = shared, rows
    z, members = prior.embed(x), weights[:, None] * members
    counts = members.sum(0)
    offsets, variances = prior.given(counts, members.T @ z)
    nearness = log_likelihood(z, prior.means + offsets, variances)
    residuals = members.T @ columns - counts[:, None] * class_means
    moves, _ = posterior(prior.factors, prior.spread.mean(keepdims=True), counts, residuals)
    return columns - jax.nn.softmax(nearness + jnp.log(counts + 1e-3)) @ moves, ()


def without_styles(
    prior: StylePrior, class_means: np.ndarray, fields: Fields, rows: tuple
) -> np.ndarray:
    """The last of `rows` = (embedded rows, soft labels, columns), under one smooth map a field.

    Each class's offset in the columns is smoothed over classes as the prior says. A row loses a
    blend of the offsets that depends on its position alone, so neighbours move together.
    """
    return run(_without_style, (prior, class_means), fields, rows, max(class_means.shape))[0]
