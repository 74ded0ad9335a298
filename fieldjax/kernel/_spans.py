"""Learning the kernel of each class of the weighted K-CSC, as far as held-out rows ask."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from fieldjax.core._numerics import full_precision
from fieldjax.core._pytree import pytree
from fieldjax.kernel._optimiser import minimise
from fieldjax.kernel._ridge import MIN_NOISE, mean_loss
from fieldjax.kernel._weighted import (
    ClassKernels,
    class_kernel,
    combine,
    inverse_factor,
    span_residuals,
)

FOLDS = 2
_SHARED_STEPS, _SHARED_RATE = 40, 0.25  # of Adam, while all classes share one kernel
_OWN_STEPS, _OWN_RATE = 20, 0.15  # and while they move apart
_FIRST_RHO, _FIRST_NOISE, _FIRST_RIDGE_GAIN = 0.3, 0.003, 4  # where learning starts
# How far a unit of each free parameter moves a logarithm. A class's width and gain shift all its
# logits at once, so they take small steps.
_PACE = {"cue": 2, "width": 1 / 4, "gain": 1 / 8, "noise": 2}


@pytree
class HeldOutRows:
    """Prototypes that are scored as if they were new rows."""

    indices: Array  # [n], among the prototypes
    labels: Array  # [n]
    fold: Array  # [n], or −1 for a row that does not count
    ridge: Array  # [n, classes]: the ridge term, with the row left out
    distances: Array  # [cues, classes, slots, n]: to the members of each class


def _whitening(within: Array, members: Array, kernels: ClassKernels) -> Array:
    grams = class_kernel(within, kernels.rho, members) * (members[:, None] >= 0)
    grams += (members < 0)[:, None] * jnp.eye(members.shape[1], dtype=grams.dtype)
    return jax.vmap(inverse_factor, (0, None))(grams, kernels.noise)


def held_out_logits(
    kernels: ClassKernels, rows: HeldOutRows, within: Array, members: Array
) -> Array:
    """The logits that each row would get from a model without it, [n, classes]."""
    whitening = _whitening(within, members, kernels)
    own = class_kernel(rows.distances, kernels.rho, members)
    residuals = span_residuals(whitening, own, kernels.noise)
    # A member's residual against the other members is 1 over its entry of (G + λI)⁻¹.
    is_member = members[rows.labels] == rows.indices[:, None]
    left_out = (is_member / (whitening**2).sum(1)[rows.labels]).sum(1)
    replaced = (jnp.arange(len(members))[:, None] == rows.labels) & is_member.any(1)
    return combine(rows.ridge, jnp.where(replaced, left_out, residuals), kernels)


@jax.jit
@full_precision
def learn_class_kernels(
    rows: HeldOutRows, within: Array, members: Array
) -> tuple[ClassKernels, Array]:
    """Learns the classes' kernels, and returns them with the whitening of each class's span.

    First all classes share one kernel. Then they move apart, by descent on the rows outside each
    fold in turn. The result is the mean of these paths at the step where the folds' own rows have
    the least loss, so the classes stay alike unless rows that were not fitted gain by it.

    Args:
        rows: The rows whose loss is minimised.
        within: Distances between the members of each class, [cues, classes, slots, slots].
        members: The prototypes that span each class, or −1, [classes, slots].
    """
    n_cues, n_classes = within.shape[:2]
    counted = rows.fold >= 0
    pairs = (members[:, None] >= 0) & (members[..., None] >= 0)
    typical = (within * pairs).mean((2, 3)).T + 1e-9

    def zeros(**shapes: tuple[int, ...]) -> dict[str, Array]:
        return {name: jnp.zeros(shape, within.dtype) for name, shape in shapes.items()}

    def build(shared: dict[str, Array], own: dict[str, Array]) -> ClassKernels:
        rho = _FIRST_RHO * jnp.exp(shared["width"] + shared["cue"])
        # A class's cues trade weight at a constant typical distance.
        tilt = jnp.exp(_PACE["cue"] * own["cue"])
        tilt /= jnp.average(tilt, 1, weights=rho * typical, keepdims=True)
        return ClassKernels(
            rho=rho * tilt * jnp.exp(_PACE["width"] * own["width"]),
            gain=jnp.exp(shared["gain"] + _PACE["gain"] * own["gain"]),
            noise=MIN_NOISE + _FIRST_NOISE * jnp.exp(_PACE["noise"] * shared["noise"]),
            ridge_gain=_FIRST_RIDGE_GAIN * jnp.exp(shared["ridge_gain"]),
        )

    def shared_loss(shared: dict[str, Array], _: Array) -> tuple[Array, None]:
        logits = held_out_logits(build(shared, alike), rows, within, members)
        prior = sum((shared[name] ** 2).sum() for name in ("width", "cue", "noise")) / 2
        return mean_loss(logits, rows.labels, counted) + prior / jnp.maximum(counted.sum(), 1), None

    def path(fold: Array) -> tuple[dict[str, Array], Array]:
        def loss(own: dict[str, Array], _: Array) -> tuple[Array, tuple]:
            logits = held_out_logits(build(shared, own), rows, within, members)
            fitted = counted & (rows.fold != fold)
            pull = sum((value**2).sum() for value in own.values()) / jnp.maximum(fitted.sum(), 1)
            check = mean_loss(logits, rows.labels, rows.fold == fold)
            return mean_loss(logits, rows.labels, fitted) + pull / 2, (own, check)

        return minimise(loss, alike, _OWN_STEPS, _OWN_RATE)[1]

    alike = zeros(width=(n_classes, 1), cue=(n_classes, n_cues), gain=(n_classes,))
    start = zeros(width=(), cue=(n_cues,), gain=(), noise=(), ridge_gain=())
    shared, _ = minimise(shared_loss, start, _SHARED_STEPS, _SHARED_RATE)
    paths, checks = lax.map(path, jnp.arange(FOLDS))
    best = jnp.argmin(jnp.nan_to_num(checks.sum(0), nan=jnp.inf))
    kernels = build(shared, jax.tree.map(lambda values: values[:, best].mean(0), paths))
    return kernels, _whitening(within, members, kernels)
