"""What one row suggests by itself.

A kind of evidence is a learner, which maps a `Sample` to a classifier. Each kind is fitted in every
view and with each fold held out, and the kinds are pooled by how they did on the held-out rows.
"""

from typing import Any, Protocol

from jax import Array

from fieldjax.adapt.field import Sample
from fieldjax.core._pytree import Leaf, pytree

LEAST_EVIDENCE = -8.0  # of a log probability that the user brings: log 0 would defy all adaptation


class Classifier(Protocol):
    """A pytree of arrays."""

    def __call__(self, x: Array, context: Array) -> Array:
        """Scores [rows, classes], on any scale, of rows in the view that it was fitted to."""


class Learner(Protocol):
    def __call__(self, sample: Sample) -> Classifier | None:
        """A classifier of the sample, or None where this kind does not apply."""


@pytree
class Pool:
    """A log-linear pool of the classifiers of one view."""

    classifiers: tuple[Classifier, ...]
    weights: Leaf  # [classifiers]
    bias: Leaf  # [classes]

    def logits(self, scores: list[Any]) -> Any:
        """From each classifier's scores."""
        return sum(w * s for w, s in zip(self.weights, scores, strict=True)) + self.bias
