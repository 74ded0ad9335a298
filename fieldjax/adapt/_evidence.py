"""What one row suggests by itself: classifiers of single rows, and their pool.

A classifier is a pytree that maps rows to scores [rows, classes]. It is called with the rows in
its own view, and with their `context`, which trees use.
"""

from collections.abc import Iterable
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from fieldjax.adapt._candidates import MANY_CLASSES
from fieldjax.adapt._neighbours import of_squares
from fieldjax.core._arrays import WithDerivative, xp
from fieldjax.core._compile import lean_jit
from fieldjax.core._numerics import full_precision, map_chunks
from fieldjax.core._pytree import Leaf, pytree
from fieldjax.core._sizes import chunk_rows, power_of_two
from fieldjax.field._mqdf import Mqdf

LEAST_EVIDENCE = -8.0  # of a log probability that the user brings: log 0 would defy all adaptation
_TILE_CENTRES = 1024  # so that a tile of the kernel stays in cache between its two products


@WithDerivative
def _matern(squares: Array) -> Array:
    distance = xp.sqrt(squares)
    return (1 + distance) * xp.exp(-distance)


# The square root has no derivative at 0, but the kernel has.
_matern.defjvps(lambda change, _, squares: -change * jnp.exp(-jnp.sqrt(squares)) / 2)


def matern(z: Array, centres: Array) -> Array:
    """Matérn 3/2. Its heavy tail still tells classes apart on rows that a style has moved."""
    return of_squares(_matern, z, centres)


@pytree
class KernelRidge:
    """Ridge regression of the centred class indicators, with one shared kernel."""

    metric: Leaf  # [features, features]
    centres: Leaf  # [centres, features]
    coefficients: Leaf  # [centres, classes]

    def __call__(self, x: Array, context: Array) -> Array:
        blocks = -(-len(self.centres) // _TILE_CENTRES)
        padding = [(0, -len(self.centres) % blocks), (0, 0)]
        parts = (xp.pad(a, padding) for a in (self.centres, self.coefficients))
        tiles = [a.reshape(blocks, -1, a.shape[1]) for a in parts]

        def scores(z: Array) -> Array:
            def add(total: Array, tile: list[Array]) -> tuple[Array, None]:
                return total + tile[1].T @ matern(tile[0], z), None

            return xp.scan(add, xp.zeros((tiles[1].shape[2], len(z)), z.dtype), tiles)[0].T

        return map_chunks(scores, x @ self.metric, self.tile_rows())

    @staticmethod
    def tile_rows() -> int:
        return power_of_two(chunk_rows(4 * _TILE_CENTRES, least=128))


@pytree
class Quadratic:
    """MQDF, for classes too many for a kernel."""

    metric: Leaf
    model: Mqdf

    def __call__(self, x: Array, context: Array) -> Array:
        return self.model.log_density(x @ self.metric)


@pytree
class Linear:
    """Logistic regression."""

    coefficients: Leaf  # [features, classes]
    intercepts: Leaf
    prior_say: ClassVar = 0.25  # beside the 1 of other kinds, as the style model is linear already

    def __call__(self, x: Array, context: Array) -> Array:
        return x @ self.coefficients + self.intercepts


@pytree
class Evidence:
    """A log-linear pool of the classifiers of one view."""

    classifiers: tuple[Any, ...]
    weights: Leaf  # [classifiers]
    bias: Leaf  # [classes]

    def pool(self, scores: list[Any]) -> Any:
        """Logits from each classifier's scores, in NumPy or in JAX."""
        return sum(w * s for w, s in zip(self.weights, scores, strict=True)) + self.bias


def suits_numpy(classes: int, kinds: Iterable[Any]) -> bool:
    """Shortlists need JAX, and so may a learner or a classifier that the user wrote."""
    return classes < MANY_CLASSES and all(
        str(getattr(k, "__module__", "")).startswith("fieldjax.") for k in kinds
    )


@full_precision
def score(classifier: Any, rows: tuple[Array, Array]) -> Array:
    return classifier(*rows)


compiled_score = lean_jit(score)
