"""Learns the sizes of the random effects from what the model misses in held-out fields."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fieldjax.adapt.blend.fit import descend
from fieldjax.adapt.regression.effects import Effects
from fieldjax.adapt.regression.learners.process import padded_columns
from fieldjax.adapt.regression.pooling import LEAST_ERROR
from fieldjax.core._batches import Fields
from fieldjax.core._linalg import inverse_root
from fieldjax.core._numerics import full_precision

_BLOCK, _BLOCKS = 16, 128  # rows of one field, about as many as users label, and how many such
_LEAST_NOISE = 0.03  # of the misses' size: no label is trusted as exact


@dataclasses.dataclass(frozen=True)
class EffectsConfig:
    waves: int = 48  # for the local bends. An exact kernel gained under 1% on 32.
    tails: float = 4.0  # of Student's t, so that one wild source does not set the others' sizes
    steps: int = 50
    step_size: float = 0.2
    caution: float = 0.4  # the cost of each squared move of a logarithm
    column_caution: float = 2.0  # likewise, for one column's slope against the others'


class Sizes(NamedTuple):
    """Logarithms, in units of the misses. Without fields to learn from, these first ones stay."""

    offset: Array | float = -0.7
    slope: Array | float = -1.5
    slopes: Array | float = -1.5
    local: Array | float = -1.0
    noise: Array | float = -0.4
    column_frequency: Array | float = 0.0
    score_frequency: Array | float = 0.0
    by_column: Array | float = 0.0


def _effects(sizes: Sizes, draws: Array, features: int | Array) -> Effects:
    size, unit = Sizes(*map(jnp.exp, sizes)), features**-0.5
    frequencies = jnp.vstack(
        [unit * size.column_frequency * draws[:-1], size.score_frequency * draws[-1:]]
    )
    slopes, noise = unit * size.slopes * size.by_column, size.noise + _LEAST_NOISE
    return Effects(size.offset, size.slope, slopes, size.local, frequencies, noise)


def fit_effects(
    rows: tuple[np.ndarray, ...], fields: Fields | None, seed: int, config: EffectsConfig
) -> Effects:
    """From held-out `rows` = (x, plain scores, misses, weights), in a random order."""
    x, plain, misses, weights = rows
    features, x = x.shape[1], padded_columns(x)
    unit = np.float32(np.sqrt(np.average(misses**2, weights=weights)) + LEAST_ERROR)
    random = np.random.default_rng(seed)  # Student's t is the spectrum of Matérn's kernel
    draws = random.standard_normal((x.shape[1] + 1, config.waves))
    draws = (draws / np.sqrt(random.chisquare(3, config.waves))).astype(np.float32)
    index, real = _blocks(fields) if fields else (np.zeros((1, 1), int), np.zeros((1, 1)))
    blocks = (a.astype(np.float32) for a in (x[index], plain[index], misses[index] / unit))
    counted = (weights[index] * real).astype(np.float32)
    found = jax.device_get(_likeliest((*blocks, counted), draws, np.float32(features), config))
    frequencies = np.delete(found.frequencies, np.s_[features:-1], 0)
    sizes = (unit * a for a in (found.offset, found.slope, found.slopes[:features], found.local))
    return Effects(*sizes, frequencies=frequencies, noise=unit * found.noise)  # type: ignore[misc]


def _blocks(fields: Fields) -> tuple[np.ndarray, np.ndarray]:
    """Row numbers [blocks, rows], and which are real. The fields take turns."""
    index, real = fields.padded(
        np.arange(len(fields.ids)), -(-fields.sizes.max() // _BLOCK) * _BLOCK
    )
    index, real = (
        a.reshape(len(a), -1, _BLOCK).swapaxes(0, 1).reshape(-1, _BLOCK) for a in (index, real)
    )
    kept = np.flatnonzero(real[:, 0])[:_BLOCKS]
    padding = [(0, _BLOCKS - len(kept)), (0, 0)]
    return np.pad(index[kept], padding), np.pad(real[kept], padding)


@functools.partial(jax.jit, static_argnames="config")
@full_precision
def _likeliest(blocks: tuple, draws: Array, features: Array, config: EffectsConfig) -> Effects:
    start = Sizes(by_column=jnp.zeros_like(draws[1:, 0]))
    start = jax.tree.map(lambda a: jnp.asarray(a, draws.dtype), start)

    def loss(sizes: Sizes) -> Array:
        effects = _effects(sizes, draws, features)

        def misfit(x: Array, plain: Array, misses: Array, weights: Array) -> Array:
            basis = effects.basis(x, plain) * jnp.sqrt(weights)[:, None]
            root = inverse_root(basis @ basis.T + jnp.diag(jnp.where(weights, effects.noise**2, 1)))
            whitened = jnp.sqrt(weights) * misses @ root
            rows, squares = (weights > 0).sum(dtype=weights.dtype), whitened @ whitened
            student = (config.tails + rows) * jnp.log1p(squares / config.tails) / 2
            return student - jnp.log(jnp.diagonal(root)).sum()

        moves = sum((a - b) ** 2 for a, b in zip(sizes[:-1], start[:-1], strict=True))
        prior = config.caution * moves + config.column_caution * jnp.sum(sizes.by_column**2)
        return jax.vmap(misfit)(*blocks).sum() + prior

    step_sizes = jax.tree.map(lambda _: config.step_size, start)
    return _effects(descend(loss, start, step_sizes, config.steps), draws, features)
