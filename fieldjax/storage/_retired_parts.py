"""A view, terms and statistics that models of versions 1 and 2 use, and that no fit chooses now.

They plug into the model as a user's own parts would, so a saved model keeps its answers.
"""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from fieldjax.adapt.blend import Explanation, last, terms
from fieldjax.adapt.blend.statistics import likeness
from fieldjax.adapt.columns.views import Shown
from fieldjax.adapt.neighbours import in_blocks, shares_of
from fieldjax.core._linalg import eigh
from fieldjax.core._pytree import Leaf, pytree


@pytree
class Aligned:
    """The whole covariance matched to that within a training field, whose root is `colour`."""

    covariance: Leaf
    colour: Leaf
    log_det: Leaf

    def __call__(self, field: Shown, rows: Array) -> tuple[Array, Array]:
        x, features = field.x - field.moments.mean, len(self.covariance)
        own = shares_of(field.weights) * x.T @ x
        shrunk = (field.size * own + features * self.covariance) / (field.size + features)
        floor = 0.05 * jnp.diagonal(self.covariance).mean() + 1e-12
        values, vectors = eigh(lax.stop_gradient(shrunk) + floor * jnp.eye(features, dtype=x.dtype))
        matrix = vectors * lax.rsqrt(values) @ vectors.T @ self.colour
        return (rows - field.moments.mean) @ matrix, self.log_det - jnp.log(values).sum() / 2


def _log_det(field: Explanation, view: int) -> Array:
    view = min(view, len(field.views.maps))
    return (
        field.views.maps[view - 1](field.shown, field.x)[1]
        if view
        else jnp.zeros_like(field.shown.size)
    )


def _gain(view: int, field: Explanation) -> Array:
    """How much better that view's run explains the raw rows than the free one does."""
    found, styles = field.found, field.runs.styles
    by_row = (jnp.exp(found.log_posterior) * (found.log_likelihood - found.log_posterior)).sum(2)
    fit = by_row @ shares_of(field.shown.weights)
    jacobian = _log_det(field, view) + styles.log_det[view] - styles.log_det[0]
    return jnp.arcsinh(last(fit, 1 + view) - fit[0] + jacobian)


def _free_likeness(field: Explanation) -> Array:
    counts = field.among.counts(field.shown.weights, jnp.exp(field.found.log_posterior[0]))
    return likeness(shares_of(counts + field.earlier_counts), field.mix)


def _diversity(field: Explanation) -> Array:
    p = field.signs.probabilities[0]
    return jnp.log(jnp.maximum(-p @ jnp.log(p + 1e-12) - field.signs.entropy[0], 0) + 0.01)


def _narrowness(field: Explanation) -> Array:
    return _log_det(field, 1) / field.x.shape[1]


def _marginal(field: Explanation) -> Array:
    """The style model's likelihood, before anything is known of the style."""
    return field.among.narrow(field.geometry.marginal(field.geometry.embed(field.x)))


def _neighbours(runs: slice, field: Explanation) -> Array:
    """Shepard's mean of the other rows' labels in these runs. It is not taken over shortlists."""
    found = field.found.log_posterior
    labels = jnp.exp(found[runs] if len(found) > 1 else found).mean(0)
    if labels.shape[1] < len(field.mix):
        return jnp.zeros_like(labels)

    def mean(squares: Array, weights: Array, values: Array) -> Array:
        near = jnp.where(jnp.eye(len(squares), dtype=bool), 0, (1 / (squares + 1)) ** 4)
        sums = near @ (weights[:, None] * jnp.pad(values, [(0, 0), (0, 1)], constant_values=1))
        return sums[:, :-1] / (sums[:, -1:] + 1e-15)

    x = field.x / jnp.sqrt(field.views.copy_distance)
    return _log_smoothed(in_blocks(mean, x, field.shown.weights, labels))


def _log_smoothed(p: Array) -> Array:
    return jnp.log(p + 0.02 / p.shape[-1])


FUNCTIONS: dict[str, Callable[[Explanation], Array]] = {
    "marginal": _marginal,
    "mean probability": lambda f: f.among.lookup(_log_smoothed(f.signs.probabilities[0])),
    "scaled likeness": lambda field: likeness(field.signs.probabilities[1], field.mix),
    "scaled mix": lambda field: last(field.found.log_mix, 2),
    "fixed neighbours": functools.partial(_neighbours, slice(1, None)),
    "free neighbours": functools.partial(_neighbours, slice(1)),
    "training mix": lambda field: -terms.rarity(field),
    "aligned evidence": lambda field: field.evidence[2],
    "scaled posterior": lambda field: terms.posterior(field, 2),
    "aligned posterior": lambda field: terms.posterior(field, 3),
    "raw gain": functools.partial(_gain, 0),
    "scaled gain": functools.partial(_gain, 1),
    "aligned gain": functools.partial(_gain, 2),
    "free likeness": _free_likeness,
    "purity": lambda field: (field.signs.probabilities[0] ** 2).sum(),
    "diversity": _diversity,
    "narrowness": _narrowness,
    "excess width": lambda field: jnp.maximum(-_narrowness(field) - 0.25, 0),
}
