"""Learning (a, b, ρ) for the paper's rules, on a leave-one-out loss."""

import dataclasses
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logit
from jax.typing import ArrayLike

from fieldjax.core._numerics import argmax, as_float, map_chunks
from fieldjax.core._status import Info, Status
from fieldjax.kernel._descent import descend
from fieldjax.kernel._kernel import CHUNK_PAIRS, CHUNK_TERMS, Kernel, abs_power, signed_power
from fieldjax.kernel._rules import (
    UniformModel,
    first_pass,
    shortlist,
    shortlisted_logits,
)

RIVALS = 8  # classes that a held-out row is scored against, its own included
BATCH_TERMS = 2**22  # rows × rivals × slots × features in one step
CLASS_SPREAD = 0.1  # standard deviation of a class's free parameters around the shared ones
_LOW, _HIGH = 0.05, (1.5, 2.0)  # the range of a and of b
_PAIRS = 64  # of neighbours, which set the unit of ρ
_CUE_FREEDOM = 4  # weights over cues have further to go than a, b and ρ


def _without(model: UniformModel, index: Array) -> tuple[Array, UniformModel]:
    """The prototype in flat slot `index`, and the model that lacks it."""
    k, slot = jnp.divmod(index, model.mask.shape[1])
    mask = model.mask.at[k, slot].set(False)
    return model.prototypes[k, slot], dataclasses.replace(model, mask=mask)


def _held_out_logits(model: UniformModel, indices: Array, classes: Array) -> Array:
    """The logits of some prototypes among their `classes`, each with itself left out."""
    score = jax.vmap(lambda pair: shortlisted_logits(*_without(model, pair[0]), pair[1]))
    rows = max(CHUNK_TERMS // (classes.shape[1] * model.prototypes[0].size), 1)
    return model.temper * map_chunks(score, (indices, classes), rows)


def _neighbours(model: UniformModel, indices: Array) -> tuple[Array, Array]:
    """By the first pass: the distance to each class, and the slot of the nearest other row."""
    flat = model.prototypes.reshape(model.mask.size, -1)

    def search(indices: Array) -> tuple[Array, Array]:
        d = first_pass(flat[indices], model).reshape(len(indices), -1)
        d = jnp.where(indices[:, None] == jnp.arange(len(flat)), jnp.inf, d)
        return d.reshape(len(indices), *model.mask.shape).min(2), argmax(-d)

    return map_chunks(search, indices, max(CHUNK_PAIRS // len(flat), 1))


def _sample(key: Array, eligible: Array, shape: tuple[int, ...]) -> Array:
    return jax.random.choice(key, eligible.size, shape, p=eligible.ravel().astype(jnp.float32))


def _kernel(free: Array, pairs: Array, cues: tuple[int, ...]) -> tuple[Kernel, Array | None]:
    """A kernel and its column scales, from unbounded numbers for a, b, ρ and each cue.

    The useful range of ρ moves by orders of magnitude with (a, b), so it is learned relative to
    the distance within `pairs` of neighbours.
    """
    a, b = _LOW + (jnp.array(_HIGH, free.dtype) - _LOW) * jax.nn.sigmoid(free[:2])
    scale = jnp.exp(_CUE_FREEDOM * free[3:])[np.repeat(range(len(cues)), cues)] if cues else None
    u, v = signed_power(pairs, a)
    typical = abs_power(u - v if scale is None else scale * (u - v), b).sum(1).mean()
    return Kernel(a, b, jnp.exp(free[2]) / jnp.where(typical > 0, typical, 1)), scale


@jax.jit(static_argnames=("shared", "cues", "steps"))
def learn_kernels(
    key: Array,
    prototypes: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    shared: bool = False,
    reference: ArrayLike | None = None,
    cues: tuple[int, ...] = (),
    steps: int = 100,
) -> tuple[UniformModel, Info]:
    """Learns (a, b, ρ) for each class, by the cross-entropy of prototypes left out in turn.

    One kernel is learned first, under eq. 8. Then each class's kernel moves away from it under
    eq. 18, against a pull back. Each step scores a batch of prototypes against their nearest
    classes.

    Args:
        key: A random key, for the batches.
        prototypes: The training rows of each class, [classes, slots, d].
        mask: Which slots hold a row, [classes, slots]. By default, all.
        shared: Stop at the one kernel, which gives the SG-MRF.
        reference: The index of the reference class. By default, the class that the one kernel
            recognises best.
        cues: Widths of consecutive blocks of columns, for each of which a scale is learned too.
        steps: Steps of Adam in each of the two stages.

    Returns:
        A model, whose `kernels`, `reference` and `scales` go to `csc_scores`, and how the solver
        ended. Its objective is the held-out loss over the last half of the last stage.
    """
    prototypes = as_float(prototypes)
    chex.assert_rank(prototypes, 3)
    n_classes, slots, d = prototypes.shape
    mask = jnp.ones((n_classes, slots), bool) if mask is None else jnp.asarray(mask, bool)
    chex.assert_shape(mask, (n_classes, slots))
    chex.assert_equal(sum(cues or [d]), d)
    prototypes = jnp.where(mask[..., None], prototypes, 0)
    flat, one = prototypes.reshape(-1, d), jnp.ones((), prototypes.dtype)
    pair_key, batch_key = jax.random.split(key)

    # Counts and other non-negative features start from their square roots.
    a = jnp.where((flat >= 0).all(), 0.5 * one, one)
    start = UniformModel(prototypes, mask, Kernel(a, one, one), None, None, one)
    class_distances, neighbour = _neighbours(start, jnp.arange(len(flat)))
    label = jnp.arange(len(flat)) // slots
    class_distances = class_distances.at[jnp.arange(len(flat)), label].set(-2)  # listed first
    # A row sets the scale with its neighbour, or with any row if that neighbour is a copy.
    first, other = _sample(pair_key, mask, (2, _PAIRS))
    is_copy = (flat[first] == flat[neighbour[first]]).all(1)
    pairs = flat[jnp.stack([first, jnp.where(is_copy, other, neighbour[first])])]

    testable = (mask & (mask.sum(1, keepdims=True) > 1)).ravel()  # a lone row has no class left
    rivals = min(RIVALS, n_classes)
    batch = min(max(BATCH_TERMS // (rivals * slots * d), 8), 64, len(flat))
    batches = _sample(batch_key, testable, (2, steps, batch))

    def build(params: Any, reference: Array | None) -> UniformModel:
        free, log_temper = params
        kernels, scales = jax.tree.map(
            lambda v: jnp.broadcast_to(v, (n_classes, *v.shape[1:])),
            jax.vmap(lambda free: _kernel(free, pairs, cues))(jnp.atleast_2d(free)),
        )
        return UniformModel(prototypes, mask, kernels, scales, reference, jnp.exp(log_temper))

    def row_losses(model: UniformModel, indices: Array) -> Array:
        classes = shortlist(class_distances[indices], rivals, model.reference)
        log_p = jax.nn.log_softmax(_held_out_logits(model, indices, classes))
        hit = jnp.where(classes == label[indices, None], log_p, 0).sum(1)
        # Any label may be wrong, which bounds the say of an outlier.
        floor = -jnp.log(mask.sum() * one * n_classes)
        return jnp.where(testable[indices], -jnp.logaddexp(hit, floor), 0)

    def shared_loss(params: Any, step: Array) -> tuple[Array, Array]:
        losses = row_losses(build(params, None), batches[0, step])
        return losses.mean(), losses

    free = logit((jnp.stack([a, one]) - _LOW) / (jnp.array(_HIGH, a.dtype) - _LOW))
    free = jnp.append(free, jnp.array([2] + [0] * len(cues), a.dtype))
    params, losses = descend(shared_loss, (free, -one), steps, rate=0.15)
    model = build(params, None)

    if not shared:
        if reference is None:
            # Its rows are labelled only where every other class scores below 0: take a clear one.
            seen = label[batches[0, steps // 2 :]].ravel()
            recent = losses[steps // 2 :].ravel()
            total, count = (jnp.bincount(seen, w, length=n_classes) for w in (recent, recent**0))
            reference = jnp.argmin((total + 1) / (count + 1))
        null, (centre, log_temper) = jnp.asarray(reference), params

        def spread(params: Any) -> UniformModel:
            return build((centre + params[0], params[1]), null)

        def class_loss(params: Any, step: Array) -> tuple[Array, Array]:
            loss = row_losses(spread(params), batches[1, step]).mean()
            pull = (params[0] ** 2).sum() / (2 * CLASS_SPREAD**2 * mask.sum().astype(a.dtype))
            return loss + pull, loss

        offsets = jnp.zeros((n_classes, len(free)), a.dtype)
        params, losses = descend(class_loss, (offsets, log_temper), steps, rate=0.02)
        model = spread(params)

    objective = losses[steps // 2 :].mean()
    finite = jnp.isfinite(objective) & jnp.isfinite(jnp.log(model.kernels.rho)).all()
    status = jnp.where(finite, Status.OK, Status.NOT_FINITE)
    return model, Info(jnp.asarray(steps if shared else 2 * steps), objective, status)


@jax.jit(static_argnames="rows")
def winners_ranks(key: Array, model: UniformModel, rows: int) -> Array:
    """For `rows` held-out prototypes: how long a shortlist must be to hold the exact winner."""
    indices = _sample(key, model.mask, (rows,))
    order = shortlist(_neighbours(model, indices)[0], len(model.mask), model.reference)
    return 1 + argmax(_held_out_logits(model, indices, order))
