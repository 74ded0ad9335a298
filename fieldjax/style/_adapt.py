"""Soft labels and style of one field, each inferred from the other."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from fieldjax.core._numerics import argmax, as_float, full_precision
from fieldjax.core._pytree import pytree
from fieldjax.core._status import Info, Status
from fieldjax.field._snt import row_weights
from fieldjax.style._candidates import MANY_CLASSES, AllClasses, Candidates, Shortlist
from fieldjax.style._prior import StylePrior, posterior

_TAILS = 20.0  # degrees of freedom of the noise, so that stray rows move no class
_RAMP, _MOST_STEPS, _SETTLED = 6, 24, 3e-3


@pytree
class Adaptation:
    """What `adapt_field` found. The first three are [rows, classes]."""

    log_posterior: Array
    log_likelihood: Array  # of each row, under the style that the other rows show
    log_mix: Array  # what the field's class mix adds to the anchor
    offsets: Array  # δ: [classes, features], in the prior's basis


class _State(NamedTuple):
    steps: Array
    labels: Array  # soft: [rows, candidates]
    typical: Array  # [rows]: Student's weights, which are small for stray rows
    bias: Array  # [classes]: Sinkhorn's
    moved: Array  # the share of labels that the last step moved
    bound: Array
    found: Adaptation


def classes_in(mix: Array) -> Array:
    """How many classes have a share. A declared mix may leave some out."""
    return (mix > 1e-8).sum().astype(mix.dtype)


def log_likelihood(z: Array, centres: Array, variances: Array) -> Array:
    """Student's t around centres that are uncertain by `variances`, as [rows, classes]."""
    return _student(*_distances(AllClasses(), z, centres, variances), z.shape[1])


def marginal_log_likelihood(prior: StylePrior, z: Array) -> Array:
    """`log_likelihood` where nothing is known of the style."""
    return log_likelihood(z, prior.means, jnp.outer((prior.factors**2).sum(1), prior.spread))


def _distances(
    among: Candidates, z: Array, centres: Array, variances: Array
) -> tuple[Array, Array]:
    log_det = among.lookup(jnp.log1p(variances).sum(1))
    return among.squares(z, centres, 1 / (1 + variances)), log_det


def _student(squares: Array, log_det: Array, features: int) -> Array:
    return -(log_det + (_TAILS + features) * jnp.log(1 + squares / _TAILS)) / 2


def _balance(
    among: Candidates,
    logits: Array,
    bias: Array,
    weights: Array,
    wanted: Array,
    earlier: Array,
    slack: Array,
) -> Array:
    """Sinkhorn steps on the classes' biases, toward the `wanted` counts. Slack loosens the hold."""
    p = jnp.maximum(jax.nn.softmax(logits + among.lookup(bias)), 1e-20)

    def step(_: int, change: Array) -> Array:
        scale = jnp.exp(change)
        counts = scale * among.counts(weights / among.mix(p, scale), p) + earlier
        return jnp.clip((bias + change + jnp.log(wanted / counts)) / (1 + slack) - bias, -15, 15)

    return bias + lax.fori_loop(0, 12, step, jnp.zeros_like(bias))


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
) -> tuple[Adaptation, Info]:
    """Labels one field under a style prior.

    From 256 classes on, each row moves among the 48 that the anchor, or the prior, ranks first.

    Args:
      prior: from `fit_style_prior`.
      x: [rows, features].
      weights: [rows]. Weight 0 is padding.
      anchor: [rows, classes] log probabilities from any classifier of single rows.
      known: [rows] class numbers to hold fixed, and -1 elsewhere.
      temper: the weight of the likelihood beside the anchor.
      slack: 0 holds the class counts to `prior.mix`, more loosens that, and infinity frees them.
      independence: [rows], 1 / k for each of k near copies of a row.
      earlier: counts [classes] and sums [classes, features] of this field's earlier rows.

    Returns:
      The `Adaptation`, and an `Info` whose objective is the evidence bound for each row, without
      the prior of the class mix.
    """
    x = as_float(x)
    chex.assert_rank(x, 2)
    (rows, features), classes = x.shape, len(prior.mix)
    weights = row_weights(x, weights)
    z, own = jnp.where(weights[:, None] > 0, x, 0) @ prior.basis, weights * independence
    known = jnp.full(rows, -1) if known is None else jnp.asarray(known)
    given = jax.nn.one_hot(known, classes, dtype=x.dtype)
    ranking = marginal_log_likelihood(prior, z) if anchor is None else jnp.asarray(anchor)
    anchor = jnp.log(prior.mix) if anchor is None else ranking
    anchor = jnp.where(known[:, None] < 0, anchor, 1e4 * (given - 1))
    among = Shortlist.of(ranking + 1e4 * given) if classes >= MANY_CLASSES else AllClasses()
    anchor, given = among.narrow(anchor), among.narrow(given)
    old_counts, old_sums = earlier or (jnp.zeros_like(prior.mix), jnp.zeros_like(prior.means))
    size = own.sum() + old_counts.sum()
    wanted = (weights.sum() + old_counts.sum()) * prior.mix + 1e-12
    # Few rows cannot show a mix.
    loosened = 3 * jnp.maximum(1 - size / classes_in(prior.mix), 0) ** 2 + slack

    def step(state: _State) -> _State:
        steps, r, typical, bias = state[:4]
        # Guessed labels count for little at first, so that the classes do not chase early errors.
        ramp = (size / classes + 1) ** (jnp.minimum(steps / _RAMP, 1) - 1)
        trust = typical * jnp.where(known < 0, ramp, 1)
        counts = among.counts(own * trust, r) + old_counts
        sums = among.sums(r * (own * trust)[:, None], z) + old_sums @ prior.basis
        residuals = sums - counts[:, None] * prior.means
        w, g = posterior(prior.factors, prior.spread, counts)
        offsets, variances = w @ (g * (w.T @ residuals)), w**2 @ g
        squares, log_det = _distances(among, z, prior.means + offsets, variances)

        # No row may vouch for itself: take each out of its own class again.
        place = argmax(r)
        best = among.classes(place)
        share = jnp.minimum(r.max(1) * trust, counts[best])
        rest = jnp.maximum(1 - variances[best] * share[:, None], 1e-3)
        without = variances[best] / rest
        apart = (((z - (prior.means + offsets)[best]) / rest) ** 2 / (1 + without)).sum(1)
        is_best = jnp.arange(r.shape[1]) == place[:, None]
        squares = jnp.where(is_best, apart[:, None], squares)
        log_det = jnp.where(is_best, jnp.log1p(without).sum(1)[:, None], log_det)
        likelihood = _student(squares, log_det, features)
        logits = anchor + temper * likelihood

        def held() -> tuple[Array, Array]:
            new = _balance(among, logits, bias, weights, wanted, old_counts + 1e-12, loosened)
            return new, jnp.broadcast_to(among.lookup(new), r.shape)

        def free() -> tuple[Array, Array]:
            # Known rows were picked for their class, so they say nothing about the others' mix.
            others = among.lookup(among.counts(own * (known < 0), r) + old_counts) - r
            shares = jnp.maximum(others, 0) / among.lookup(prior.mix)
            return bias, jnp.log(shares + prior.concentration)

        bias, log_mix = lax.cond(jnp.isfinite(slack), held, free)
        log_posterior = jax.nn.log_softmax(logits + log_mix)
        new = jnp.exp(log_posterior)
        moved = weights @ jnp.abs(new - r).sum(1) / (2 * weights.sum() + 1e-12)
        typical = (_TAILS + features) / (_TAILS + jnp.einsum("nc,nc->n", new, squares))
        bound = (
            weights @ jnp.einsum("nc,nc->n", new, logits - log_posterior) / (weights.sum() + 1e-12)
        )
        found = Adaptation(log_posterior, likelihood, log_mix, offsets)
        damped = jnp.where(steps > _RAMP, (r + 2 * new) / 3, new)
        return _State(steps + 1, damped, typical, bias, moved, bound, found)

    def going(state: _State) -> Array:
        return (state.steps <= _RAMP) | ((state.moved > _SETTLED) & (state.steps < _MOST_STEPS))

    zero, nothing = jnp.zeros_like(size), Adaptation(given, given, given, old_sums)
    start = _State(jnp.int32(0), given, jnp.ones_like(own), 0 * wanted, zero, zero, nothing)
    steps, *_, moved, bound, found = lax.while_loop(going, step, start)
    status = jnp.where(moved > _SETTLED, Status.STEP_LIMIT, Status.OK)
    status = jnp.where(jnp.isfinite(bound), status, Status.NOT_FINITE).astype(jnp.int32)
    by_row = map(
        among.widen, (found.log_posterior, found.log_likelihood, found.log_mix), (25, 250, 0)
    )
    log_posterior, likelihood, log_mix = by_row
    return Adaptation(log_posterior, likelihood, log_mix, found.offsets), Info(steps, bound, status)
