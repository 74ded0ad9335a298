"""Histograms of an image's Gaussian derivatives and of its colours.

Counts add up, so an image is cut into tiles of one size and the tiles are counted in batches.
Images of every size then share one compilation.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from fieldjax.core._devices import fetched
from fieldjax.core._numerics import as_float, full_precision
from fieldjax.core._sizes import chunk_rows

DERIVATIVE_BINS = 16
DERIVATIVE_RANGE = 32.0  # grey levels per σ pixels, either way
COLOUR_BINS = 6
SCALES = (1.0, 2.0, 4.0)
CUE_NAMES = (*(f"dxdy{sigma:g}" for sigma in SCALES), "colour")
CUES = (*(DERIVATIVE_BINS**2 for _ in SCALES), COLOUR_BINS**3)

_LUMA = (0.299, 0.587, 0.114)
_TILE = 64
_TILE_WIDTH = DERIVATIVE_BINS * _TILE**2  # numbers in a temporary of each tile


def derivative_histogram(image: ArrayLike, sigma: float = 1.0) -> Array:
    """The joint histogram of an image's Gaussian derivatives Dx and Dy.

    Each axis has 16 bins over ±32 grey levels per `sigma` pixels, and steeper slopes count in the
    outer bins. A pixel is shared linearly between the nearest bins.

    Args:
        image: Grey levels in 0..255, [height, width].
        sigma: The Gaussian's width in pixels, from 0.5 to 32. A number, not a traced value.

    Returns:
        Shares of the pixels, [256], which sum to 1. Dx is the slower axis.

    >>> derivative_histogram(np.zeros((20, 30))).reshape(16, 16)[7:9, 7:9].tolist()
    [[0.25, 0.25], [0.25, 0.25]]
    """
    if not 0.5 <= sigma <= 32:
        raise ValueError(f"sigma must be from 0.5 to 32, not {sigma}.")
    count = functools.partial(_derivative_counts, sigma=float(sigma))
    return _histogram(_checked(image, channels=()), count, _radius(sigma))


def colour_histogram(image: ArrayLike) -> Array:
    """The joint histogram of red, green and blue, with 6 bins each, shared linearly.

    Args:
        image: Levels in 0..255, [height, width, 3].

    Returns:
        Shares of the pixels, [216], which sum to 1. Red is the slowest axis.
    """
    return _histogram(_checked(image, channels=(3,)), _colour_counts, margin=0)


def image_features(images: Iterable[ArrayLike]) -> np.ndarray:
    """All the cues of each image: DxDy at σ = 1, 2 and 4, then colour.

    Args:
        images: Arrays in 0..255 of any sizes, each [height, width, 3], or [height, width] if
            grey. They are read one at a time.

    Returns:
        [n, 984], for `KernelCSC(cues=(256, 256, 256, 216))`.
    """
    margin = _radius(max(SCALES))
    tiles = (
        (index, tile, inside)
        for index, image in enumerate(images)
        for tile, inside in zip(*_tiles(_as_colour(np.asarray(image)), margin), strict=True)
    )

    def count(batch: list[Any]) -> tuple[np.ndarray, Array]:
        owners, *arrays = map(np.stack, zip(*batch, strict=True))
        return owners, _cue_counts(*map(_filled, arrays))

    counts: dict[int, np.ndarray] = {}
    for owners, found in fetched(map(count, _batches(tiles))):
        for owner, row in zip(owners, found, strict=False):
            counts[owner] = counts.get(owner, np.float64(0)) + row
    rows = np.reshape(list(counts.values()), (-1, sum(CUES)))
    return (rows / rows[:, : CUES[0]].sum(1, keepdims=True)).astype(np.float32)


def _checked(image: Any, channels: tuple[int, ...]) -> Any:
    """`image` as a NumPy array, unless it is being traced."""
    if not isinstance(image, jax.core.Tracer):
        image = np.asarray(image)
        if not np.isfinite(image).all():
            raise ValueError("The image has a pixel that is NaN or infinite.")
    if image.ndim < 2 or image.shape[2:] != channels or not image.size:
        expected = ", ".join(["height", "width", *map(str, channels)])
        raise ValueError(f"Expected an image of shape [{expected}], not {list(image.shape)}.")
    return image


def _as_colour(image: np.ndarray) -> np.ndarray:
    return _checked(np.dstack([image] * 3) if image.ndim == 2 else image, channels=(3,))


def _histogram(image: Any, count: Callable[[Any, Any], Array], margin: int) -> Array:
    tiles, inside = _tiles(image, margin)
    pixels = math.prod(image.shape[:2])
    if isinstance(image, jax.core.Tracer):
        return count(jnp.stack(tiles), np.stack(inside)).sum(0) / pixels
    batches = zip(_batches(tiles), _batches(inside), strict=True)
    results = (count(*(_filled(np.stack(part)) for part in batch)) for batch in batches)
    counts = sum(found.sum(0, dtype=float) for found in fetched(results))
    return jnp.asarray(counts / pixels, jnp.float32)


def _tiles(image: Any, margin: int) -> tuple[list[Any], list[np.ndarray]]:
    """Square tiles with `margin` pixels around them, and masks of the image's own pixels."""
    height, width = image.shape[:2]
    spare = [(margin, margin + -length % _TILE) for length in (height, width)]
    pad = jnp.pad if isinstance(image, jax.core.Tracer) else np.pad
    padded = pad(image, spare + [(0, 0)] * (image.ndim - 2), mode="edge")
    corners = list(itertools.product(range(0, height, _TILE), range(0, width, _TILE)))
    side, offset = _TILE + 2 * margin, np.arange(_TILE)
    return (
        [padded[top : top + side, left : left + side] for top, left in corners],
        [np.outer(top + offset < height, left + offset < width) for top, left in corners],
    )


def _batches(items: Iterable[Any]) -> Iterator[list[Any]]:
    items = iter(items)
    return iter(lambda: list(itertools.islice(items, chunk_rows(_TILE_WIDTH))), [])


def _filled(batch: np.ndarray) -> np.ndarray:
    full = np.zeros((chunk_rows(_TILE_WIDTH), *batch.shape[1:]), np.float32)
    full[: len(batch)] = batch
    return full


def _radius(sigma: float) -> int:
    return math.ceil(3 * sigma)


def _filters(sigma: float, margin: int) -> tuple[np.ndarray, np.ndarray]:
    """Banded matrices [tile, tile + margins] that blur, and that give σ times the slope."""
    offset = np.arange(_TILE + 2 * margin) - margin - np.arange(_TILE)[:, None]
    gaussian = np.exp(-0.5 * (offset / sigma) ** 2) * (np.abs(offset) <= _radius(sigma))
    slope = sigma * offset * gaussian / (offset**2 * gaussian).sum(1, keepdims=True)
    return (gaussian / gaussian.sum(1, keepdims=True)).astype("f4"), slope.astype("f4")


def _memberships(values: Array, low: float, high: float, bins: int) -> Array:
    """The share of each pixel of [tiles, side, side] in each bin, [tiles, bins, pixels]."""
    position = jnp.clip((values - low) * (bins / (high - low)) - 0.5, 0, bins - 1)
    centres = jnp.arange(bins, dtype=values.dtype)[:, None]
    return jnp.maximum(1 - jnp.abs(position.reshape(len(values), 1, -1) - centres), 0)


def _joint_counts(first: Array, second: Array, inside: Array) -> Array:
    second = second * inside.reshape(len(inside), 1, -1)
    return jnp.einsum("tip,tjp->tij", first, second).reshape(len(inside), -1)


@functools.partial(jax.jit, static_argnames="sigma")
@full_precision
def _derivative_counts(tiles: Array, inside: Array, sigma: float) -> Array:
    blur, slope = _filters(sigma, margin=(tiles.shape[1] - _TILE) // 2)
    grey = as_float(tiles)
    dx, dy = (
        _memberships(derivative, -DERIVATIVE_RANGE, DERIVATIVE_RANGE, DERIVATIVE_BINS)
        for derivative in (blur @ (grey @ slope.T), slope @ (grey @ blur.T))
    )
    return _joint_counts(dx, dy, inside)


@jax.jit
@full_precision
def _colour_counts(tiles: Array, inside: Array) -> Array:
    channels = jnp.unstack(as_float(tiles), axis=-1)
    red, green, blue = (_memberships(channel, 0, 256, COLOUR_BINS) for channel in channels)
    red_green = (red[:, :, None] * green[:, None]).reshape(len(tiles), COLOUR_BINS**2, -1)
    return _joint_counts(red_green, blue, inside)


@jax.jit
def _cue_counts(tiles: Array, inside: Array) -> Array:
    margin = (tiles.shape[1] - _TILE) // 2
    grey = sum(share * tiles[..., channel] for channel, share in enumerate(_LUMA))
    derivatives = [_derivative_counts(grey, inside, sigma) for sigma in SCALES]
    colour = _colour_counts(tiles[:, margin:-margin, margin:-margin], inside)
    return jnp.concatenate([*derivatives, colour], 1)
