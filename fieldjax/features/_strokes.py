"""Direction features of pen strokes, with pseudo-2D bi-moment normalisation (Liu and Zhou).

Arrays inside one character have x and y on their first axis, and the path on their last.
The constants were chosen on CASIA's writers 1101-1200.
"""

from collections.abc import Iterable, Iterator

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from fieldjax.core._devices import fetched
from fieldjax.core._numerics import as_float, full_precision
from fieldjax.core._progress import progress
from fieldjax.core._sizes import chunk_rows, padded_size
from fieldjax.features._characters import Characters, from_strokes

DIRECTIONS = GRID = 8
PIECES = 128  # the path is cut into so many equal pieces, each under a cell's width
LIFTED_INK = 0.5  # a move between strokes counts half, so that joined-up writing looks alike
OUTER_STRIP = 0.75  # the weight of an outer strip at the character's edge
REACH = 2.2  # the character's edge, in one-sided standard deviations from its centre
THINNEST = 0.1  # no strip counts as thinner than this share of the character
BLUR = 0.55  # in cells
POWER = 0.4  # makes the features nearly Gaussian

_POINT_WIDTH = 64  # numbers in the temporaries of each point
_TINY = 1e-12


def stroke_features(characters: Characters | Iterable[Iterable[ArrayLike]]) -> np.ndarray:
    """How much ink runs in each of 8 directions, in each cell of an 8 × 8 grid.

    Args:
        characters: What `read_pot` returns, or a list of characters, each a list of strokes of
            shape `[points, 2]`. Position and size do not matter.

    Returns:
        `[n, 512]` float32, ordered by direction, row and column, with a power transform applied.
        A character whose pen never moves gets zeros.

    >>> stroke_features([[[(0, 5), (10, 5)], [(5, 0), (5, 10)]]]).shape  # a cross
    (1, 512)
    """
    if not isinstance(characters, Characters):
        characters = from_strokes(characters)
    drawn = np.ones(len(characters.points) + 1, bool)
    drawn[characters.first_point] = False
    bounds = characters.first_point[characters.first_stroke]

    def of_batch(chosen: np.ndarray, size: int) -> Array:
        index = np.minimum(bounds[chosen, None] + np.arange(size), bounds[chosen + 1, None] - 1)
        points = characters.points[index].astype(float)
        points -= points[:, :1]  # before float32, which a far origin would defeat
        return _batch_features(points.astype(np.float32), drawn[index])

    features = np.zeros((len(characters), DIRECTIONS * GRID**2), np.float32)
    batches = list(_batches(np.diff(bounds)))
    results = fetched(of_batch(*batch) for batch in progress(batches, "Characters"))
    for (chosen, _), result in zip(batches, results, strict=True):
        features[chosen] = result
    return features


def _batches(lengths: np.ndarray) -> Iterator[tuple[np.ndarray, int]]:
    """Numbers of characters with ink, repeated to fill a batch, and their padded length."""
    distinct, which = np.unique(lengths, return_inverse=True)
    sizes = np.array([padded_size(max(length, PIECES)) for length in distinct], int)[which]
    for size in np.unique(sizes):
        members = np.flatnonzero((sizes == size) & (lengths > 0))
        count = chunk_rows(_POINT_WIDTH * size)
        for start in range(0, len(members), count):
            yield np.resize(members[start : start + count], count), size


@full_precision
def direction_features(points: ArrayLike, drawn: ArrayLike) -> Array:
    """The 512 features of one character. Repeat its last point to pad it.

    Args:
        points: `[n, 2]`, all its strokes in order.
        drawn: `[n]`, whether the pen was down on its way to each point.
    """
    points, drawn = as_float(points), jnp.asarray(drawn)
    chex.assert_shape(points, (len(drawn), 2))
    path, ink, as_written = _equal_pieces(points.T, drawn[1:])
    normal = _normalise(path, ink)

    # Directions as written and as normalised err differently: their mean beats either.
    step, normal_step = jnp.gradient(jnp.stack([path, normal]), axis=2)
    amounts = as_written * _length(normal_step) + ink * _decompose(normal_step)
    amounts /= _length(step) + 0.1 / PIECES  # where the pen turns back, the step is near zero

    cell = GRID * (0.5 + jnp.clip(normal, -0.5, 0.5))
    centres = jnp.arange(GRID, dtype=cell.dtype)[:, None] + 0.5
    column, row = jnp.exp(-0.5 * ((cell[:, None] - centres) / BLUR) ** 2)
    planes = ((amounts[:, None] * row).reshape(-1, PIECES) @ column.T).ravel()
    return (planes / (planes.mean() + _TINY)) ** POWER


_batch_features = jax.jit(jax.vmap(direction_features))


def _equal_pieces(path: Array, drawn: Array) -> tuple[Array, Array, Array]:
    """Scales the path to length 1 and cuts it evenly.

    Returns each piece's middle, its ink, and its ink in each direction.
    """
    path = path - path[:, :1]
    path = path / (jnp.abs(path).max() + jnp.finfo(path.dtype).tiny)
    step = jnp.diff(path) / (_length(jnp.diff(path)).sum() + _TINY)
    ink = jnp.where(drawn, 1, LIFTED_INK) * jnp.vstack([_length(step), _decompose(step)])

    # Running totals are linear between points, so interpolating them loses nothing at a corner.
    totals = jnp.cumsum(jnp.pad(jnp.vstack([_length(step), step, ink]), [(0, 0), (1, 0)]), 1)
    cuts = jnp.linspace(0, 1, PIECES + 1, dtype=path.dtype)
    at_cuts = jax.vmap(jnp.interp, (None, None, 0))(cuts, totals[0], totals[1:])
    ink = jnp.maximum(jnp.diff(at_cuts[2:]), 0)
    return (at_cuts[:2, 1:] + at_cuts[:2, :-1]) / 2, ink[0], ink[1:]


def _normalise(path: Array, ink: Array) -> Array:
    """Maps the character to about [-0.5, 0.5]², with its ink spread evenly.

    For x, the character is split into three soft strips along y, and each strip gets its own
    bi-moment map. A point blends the three by its weights in the strips. Likewise for y.
    """
    centre, below, above = _bimoments(path, ink)
    across = jnp.clip((path - centre) / (2 * jnp.where(path < centre, below, above)), -1, 1)[::-1]
    first, last = OUTER_STRIP * jnp.maximum(-across, 0), OUTER_STRIP * jnp.maximum(across, 0)
    strips = jnp.stack([first, 1 - first - last, last])

    size = below + above
    centre, *spreads = _bimoments(path, ink * strips)
    low, high = (REACH * jnp.hypot(s, THINNEST * size.max() / 2) for s in spreads)

    # The parabola through (-low, -0.5), (0, 0) and (high, 0.5). It would turn back, so the
    # character's edge, where every point beyond is gathered anyway, ends its curve.
    offset = path - centre
    inside = jnp.clip(offset, -low, high)
    curve = 0.5 * (low - high) / (low * high * (low + high))
    parabola = inside * (0.5 / high + curve * (inside - high))
    mapped = parabola + (offset - inside) * 0.5 / jnp.where(offset < 0, low, high)

    aspect = jnp.sqrt(jnp.sin(jnp.pi / 2 * size / size.max()))  # a thin character stays thinner
    return aspect * (strips * mapped).sum(0)


def _bimoments(position: Array, mass: Array) -> tuple[Array, Array, Array]:
    """The centre of the mass, and its standard deviations below and above that."""

    def mean(value: Array, weight: Array) -> Array:
        return (weight * value).sum(-1, keepdims=True) / (weight.sum(-1, keepdims=True) + _TINY)

    centre = mean(position, mass)
    squares, is_below = (position - centre) ** 2, position < centre
    below, above = (mean(squares, jnp.where(side, mass, 0)) for side in (is_below, ~is_below))
    return centre, jnp.sqrt(below + _TINY), jnp.sqrt(above + _TINY)


def _decompose(step: Array) -> Array:
    """Splits each step between its two nearest directions, as the sides of a parallelogram."""
    x, y = step
    # The cross product of each direction with the step, from -45 degrees to 360.
    angle = jnp.arange(-1, DIRECTIONS + 1, dtype=step.dtype)[:, None] * (2 * jnp.pi / DIRECTIONS)
    cross = jnp.cos(angle) * y - jnp.sin(angle) * x
    return jnp.maximum(jnp.minimum(cross[:-2], -cross[2:]), 0) * 2**0.5


def _length(step: Array) -> Array:
    return jnp.sqrt(step[0] ** 2 + step[1] ** 2)
