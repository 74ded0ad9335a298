"""Learning (a, b, ρ) for the paper's rules, on a leave-one-out loss."""

import dataclasses
import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.scipy.special import logit
from jax.typing import ArrayLike

from fieldjax.core._numerics import argmax, map_chunks
from fieldjax.core._sizes import chunk_rows
from fieldjax.core._status import Info, Status
from fieldjax.kernel._kernel import Kernel, abs_power, signed_power
from fieldjax.kernel._optimiser import minimise
from fieldjax.kernel._rules import (
    UniformModel,
    first_pass,
    masked_prototypes,
    shortlist,
    shortlisted_logits,
    uniform_model,
)

_RIVALS = 8  # classes that a held-out row is scored against, its own included
_BATCH_TERMS = 2**22  # rows × rivals × slots × features in one step
_LEAST_BATCH, _MOST_BATCH = 8, 64  # rows
_SHARED_RATE, _CLASS_RATE = 0.15, 0.02  # of Adam, in each stage
_CLASS_SPREAD = 0.1  # standard deviation of a class's free parameters around the shared ones
_FIRST_LOG_RHO, _FIRST_LOG_GAIN = 2, -1  # ρ in its own unit, and the inverse temperature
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
    rows = chunk_rows(2 * classes.shape[1] * model.prototypes[0].size)
    return model.temper * map_chunks(score, (indices, classes), rows)


def _neighbours(model: UniformModel, indices: Array) -> tuple[Array, Array]:
    """By the first pass: the distance to each class, and the slot of the nearest other row."""
    flat = model.prototypes.reshape(model.mask.size, -1)

    def search(indices: Array) -> tuple[Array, Array]:
        d = first_pass(flat[indices], model).reshape(len(indices), -1)
        d = jnp.where(indices[:, None] == jnp.arange(len(flat)), jnp.inf, d)
        return d.reshape(len(indices), *model.mask.shape).min(2), argmax(-d)

    return map_chunks(search, indices, chunk_rows(len(flat) / 4))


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


@dataclasses.dataclass(frozen=True)
class _LeaveOneOut:
    """The prototypes, as rows to leave out in turn. An index counts flat slots."""

    start: UniformModel  # under the kernel that learning starts from
    class_distances: Array  # [indices, classes] under that kernel, with a row's own class nearest
    pairs: Array  # [2, pairs, d]: neighbours, which set the unit of ρ
    cues: tuple[int, ...]

    @classmethod
    def of(
        cls, key: Array, prototypes: Array, mask: Array, cues: tuple[int, ...]
    ) -> "_LeaveOneOut":
        flat, one = prototypes.reshape(mask.size, -1), jnp.ones((), prototypes.dtype)
        # Counts and other non-negative features start from their square roots.
        a = jnp.where((flat >= 0).all(), 0.5 * one, one)
        start = UniformModel(prototypes, mask, Kernel(a, one, one), None, None, one)
        every = jnp.arange(mask.size)
        distances, neighbour = _neighbours(start, every)
        # A row sets the scale with its neighbour, or with any row if that neighbour is a copy.
        first, other = _sample(key, mask, (2, _PAIRS))
        is_copy = (flat[first] == flat[neighbour[first]]).all(1)
        pairs = flat[jnp.stack([first, jnp.where(is_copy, other, neighbour[first])])]
        return cls(start, distances.at[every, every // mask.shape[1]].set(-2), pairs, cues)

    @property
    def testable(self) -> Array:
        """Which slots hold a row that leaves some of its class behind."""
        return (self.start.mask & (self.start.mask.sum(1, keepdims=True) > 1)).ravel()

    def labels(self, indices: Array) -> Array:
        return indices // self.start.mask.shape[1]

    def batches(self, key: Array, shape: tuple[int, ...]) -> Array:
        """Random indices, [*shape, batch]."""
        n_classes, slots, d = self.start.prototypes.shape
        batch = max(_BATCH_TERMS // (min(_RIVALS, n_classes) * slots * d), _LEAST_BATCH)
        return _sample(key, self.testable, (*shape, min(batch, _MOST_BATCH, n_classes * slots)))

    def model(self, free: Array, log_gain: Array, reference: Array | None = None) -> UniformModel:
        """The model of `_kernel`'s unbounded numbers: one set for all classes, or one for each."""
        prototypes, mask = self.start.prototypes, self.start.mask
        kernels, scales = jax.tree.map(
            lambda v: jnp.broadcast_to(v, (len(mask), *v.shape[1:])),
            jax.vmap(lambda free: _kernel(free, self.pairs, self.cues))(jnp.atleast_2d(free)),
        )
        return UniformModel(prototypes, mask, kernels, scales, reference, jnp.exp(log_gain))

    def losses(self, model: UniformModel, indices: Array) -> Array:
        """The cross-entropy of each row among its nearest classes."""
        rivals = min(_RIVALS, len(model.mask))
        classes = shortlist(self.class_distances[indices], rivals, model.reference)
        log_p = jax.nn.log_softmax(_held_out_logits(model, indices, classes))
        hit = jnp.where(classes == self.labels(indices)[:, None], log_p, 0).sum(1)
        # Any label may be wrong, which bounds the say of an outlier.
        floor = -jnp.log(model.mask.sum().astype(hit.dtype) * len(model.mask))
        return jnp.where(self.testable[indices], -jnp.logaddexp(hit, floor), 0)


def _learn_shared(
    task: _LeaveOneOut, batches: Array, optimizer: optax.GradientTransformation | None
) -> tuple[tuple[Array, Array], Array]:
    """The arguments of `task.model` for one kernel under eq. 8, and the losses of `batches`."""

    def loss(params: tuple[Array, Array], step: Array) -> tuple[Array, Array]:
        losses = task.losses(task.model(*params), batches[step])
        return losses.mean(), losses

    powers = jnp.array([task.start.kernels.a, task.start.kernels.b])
    free = logit((powers - _LOW) / (jnp.array(_HIGH, powers.dtype) - _LOW))
    free = jnp.append(free, jnp.array([_FIRST_LOG_RHO] + [0] * len(task.cues), free.dtype))
    start = free, jnp.array(_FIRST_LOG_GAIN, free.dtype)
    return minimise(loss, start, len(batches), _SHARED_RATE, optimizer)


def _clearest_class(labels: Array, losses: Array, n_classes: int) -> Array:
    """The reference class: its rows are labelled only where every other class scores below 0."""
    total = jnp.bincount(labels.ravel(), losses.ravel(), length=n_classes)
    return jnp.argmin((total + 1) / (jnp.bincount(labels.ravel(), length=n_classes) + 1))


def _learn_by_class(
    task: _LeaveOneOut,
    batches: Array,
    shared: tuple[Array, Array],
    reference: Array,
    optimizer: optax.GradientTransformation | None,
) -> tuple[UniformModel, Array]:
    """A kernel for each class under eq. 18, pulled toward the shared one, and each step's loss."""
    (centre, log_gain), mask = shared, task.start.mask

    def model(offsets: Array, log_gain: Array) -> UniformModel:
        return task.model(centre + offsets, log_gain, reference)

    def loss(params: tuple[Array, Array], step: Array) -> tuple[Array, Array]:
        mean = task.losses(model(*params), batches[step]).mean()
        pull = (params[0] ** 2).sum() / (2 * _CLASS_SPREAD**2 * mask.sum().astype(mean.dtype))
        return mean + pull, mean

    start = jnp.zeros((len(mask), len(centre)), centre.dtype), log_gain
    params, losses = minimise(loss, start, len(batches), _CLASS_RATE, optimizer)
    return model(*params), losses


@functools.partial(jax.jit, static_argnames=("shared", "cues", "steps", "optimizer"))
def learn_kernels(
    key: Array,
    prototypes: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    shared: bool = False,
    reference: ArrayLike | None = None,
    cues: tuple[int, ...] = (),
    steps: int = 100,
    optimizer: optax.GradientTransformation | None = None,
) -> tuple[UniformModel, Info]:
    """Learns (a, b, ρ) for each class, by minimising `leave_one_out_loss`.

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
        steps: How many steps to take in each of the two stages.
        optimizer: Any optax optimiser, for both stages. It acts on unbounded forms of a, b and ρ.
            By default, Adam with a rate that falls to zero from 0.15, and then from 0.02.

    Returns:
        A model, whose `kernels`, `reference`, `scales` and `temper` go to `csc_predict`, and an
        `Info`. Its objective is the held-out loss over the last half of the last stage.

    Examples:
        >>> import fieldjax, optax
        >>> noise = jax.random.normal(jax.random.key(0), (3, 10, 2))
        >>> prototypes = 4.0 * jnp.arange(3)[:, None, None] + noise
        >>> model, info = learn_kernels(jax.random.key(1), prototypes, optimizer=optax.lion(1e-2))
        >>> kernels, reference = model.kernels, model.reference
        >>> labels, _ = fieldjax.csc_predict(prototypes[2], prototypes, kernels, reference)
        >>> labels.tolist() == 10 * [2]
        True
    """
    prototypes, mask = masked_prototypes(prototypes, mask)
    n_classes, _, d = prototypes.shape
    chex.assert_equal(sum(cues or [d]), d)
    pair_key, batch_key = jax.random.split(key)
    task = _LeaveOneOut.of(pair_key, prototypes, mask, cues)
    first, second = task.batches(batch_key, (2, steps))
    late = slice(steps // 2, None)

    params, losses = _learn_shared(task, first, optimizer)
    if shared:
        model = task.model(*params)
    else:
        if reference is None:
            reference = _clearest_class(task.labels(first[late]), losses[late], n_classes)
        model, losses = _learn_by_class(task, second, params, jnp.asarray(reference), optimizer)

    objective = losses[late].mean()
    finite = jnp.isfinite(objective) & jnp.isfinite(jnp.log(model.kernels.rho)).all()
    status = jnp.where(finite, Status.OK, Status.NOT_FINITE)
    return model, Info(jnp.asarray(steps if shared else 2 * steps), objective, status)


@jax.jit
def leave_one_out_loss(
    kernels: Kernel,
    prototypes: ArrayLike,
    reference: ArrayLike | None,
    mask: ArrayLike | None = None,
    scales: Array | None = None,
    temper: ArrayLike = 1.0,
) -> Array:
    """The mean cross-entropy of the prototypes, when each is classified by all the others.

    `learn_kernels` minimises this, on batches of prototypes. Each is scored against its 8 nearest
    classes, and its loss is bounded, so that a wrong label cannot dominate.

    Args:
        kernels: (a, b, ρ), each a scalar or [classes].
        prototypes: The training rows of each class, [classes, slots, d].
        reference: The index of the reference class of eq. 18, or None for the rule of eq. 8.
        mask: Which slots hold a row, [classes, slots]. By default, all.
        scales: A factor on each column of x^a for each class, [classes, d]. By default, 1.
        temper: An inverse temperature, as in `csc_predict`. `learn_kernels` learns it too.

    Returns:
        A scalar, which can be differentiated with respect to the kernels and the prototypes.
    """
    model = uniform_model(prototypes, kernels, reference, mask, scales, temper)
    task = _LeaveOneOut.of(jax.random.key(0), model.prototypes, model.mask, cues=())
    losses = task.losses(model, jnp.arange(model.mask.size))
    return losses.sum() / jnp.maximum(task.testable.sum(), 1)


@functools.partial(jax.jit, static_argnames="rows")
def winners_ranks(key: Array, model: UniformModel, rows: int) -> Array:
    """For `rows` held-out prototypes: how long a shortlist must be to hold the exact winner."""
    indices = _sample(key, model.mask, (rows,))
    order = shortlist(_neighbours(model, indices)[0], len(model.mask), model.reference)
    return 1 + argmax(_held_out_logits(model, indices, order))
