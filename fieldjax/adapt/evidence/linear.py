"""A linear model as arrays, so that a `base` logistic regression can go in a model file."""

from jax import Array

from fieldjax.core._pytree import Leaf, pytree


@pytree
class Linear:
    coefficients: Leaf  # [features, outputs]
    intercepts: Leaf

    def __call__(self, x: Array, context: Array) -> Array:
        return x @ self.coefficients + self.intercepts
