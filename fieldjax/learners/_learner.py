"""Base learners: models of single rows, which know nothing of styles.

Each learner is fitted in every view and with each fold held out. The learners of one view are then
pooled, with weights that reflect how they did on the held-out rows.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import jax
import numpy as np
from jax import Array

from fieldjax.core._batches import map_rows
from fieldjax.core._compiler import QuickJit
from fieldjax.core._numerics import full_precision
from fieldjax.core._pytree import Leaf, pytree
from fieldjax.core._sizes import padded_size
from fieldjax.learners._views import context_of

_SCORED_TOGETHER = 1024  # rows at least, so that small tables share one compiled program


@dataclasses.dataclass(frozen=True)
class Budget:
    """The sizes that one fit of a learner should stay within."""

    rows: int
    centres: int  # of a kernel machine
    trees: int


class Sample(NamedTuple):
    """The training rows that a `Learner`, or the fit of a `StyleModel`, receives.

    The arrays are NumPy's. The rows come in a random order that starts with one row of each class,
    so a learner that needs only some can take the first. A fold may lack a class.

    Attributes:
      x: [rows, features] in model space, in this sample's view.
      raw: [rows, features] the same rows in view 0.
      medians: [fields, features] each field's medians in view 0.
      y: [rows] class numbers. For a numeric target, the numbers of its bins.
      field: [rows] field numbers.
      weights: [rows] sample weights, with a mean near 1.
      independence: [rows] 1 / k for each of k near copies of a row.
      classes: the number of classes.
      fields: the number of fields.
      view: 0 for the raw view, and 1 for rows that are standardised within their field.
      table_rows: the number of rows in all folds together.
      budget: the most `rows`, `centres` and `trees` to use.
      seed: a seed for any random draws.
      target: [rows] the standardised numbers to regress on, or None in a classification.
      own: None on one host. Across hosts, the rows above are a sample that all hosts share, and
        this holds all rows of this host, with weight 0 in the held-out fold.
    """

    x: np.ndarray
    raw: np.ndarray
    medians: np.ndarray
    y: np.ndarray
    field: np.ndarray
    weights: np.ndarray
    independence: np.ndarray
    classes: int
    fields: int
    view: int
    table_rows: int
    budget: Budget
    seed: int
    target: np.ndarray | None = None
    own: "Sample | None" = None

    @property
    def context(self) -> np.ndarray:
        """[rows, 2 × features]: the raw rows, and then those less their field's medians."""
        return np.hstack([self.raw, self.raw - self.medians[self.field]])

    def padded(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Selects the first rows, in a size that all folds share, so that a fit compiles once.

        Args:
          most: the largest number of rows to select.

        Returns:
          Row numbers, and their weights, which are 0 in the padding.
        """
        index = np.arange(min(padded_size(self.table_rows, self.x.shape[1]), most))
        rows = index % len(self.y)
        return rows, self.weights[rows] * (index < len(self.y))


class Classifier(Protocol):
    """A fitted model of single rows. It must be a pytree of arrays that JAX can trace."""

    def __call__(self, x: Array, context: Array) -> Array:
        """Scores rows.

        Args:
          x: [rows, features] in the view that the model was fitted to.
          context: [rows, 2 × features], as `Sample.context`.

        Returns:
          Scores [rows, classes] on any scale. A regressor returns its predictions as [rows, 1].
        """


class Learner(Protocol):
    """Fits a `Classifier`. Any Python function with this signature will do."""

    def __call__(self, sample: Sample) -> Classifier | None:
        """Fits to one view of the training rows, on the host.

        Args:
          sample: the rows, with one fold held out or none.

        Returns:
          The fitted model, or None if this kind of model does not suit the sample.
        """


@pytree
class Pool:
    """A weighted sum of the scores of one view's fitted learners."""

    classifiers: tuple[Classifier, ...]
    weights: Leaf  # [classifiers], or [classifiers, 3] for the regressor's three pools
    bias: Leaf  # [classes]

    def __call__(self, viewed: Leaf, *, view: int, outputs: int) -> Leaf:
        """Pools the scores of rows that `Views.transform` has mapped."""
        scores = [score_rows(c, viewed, view=view, outputs=outputs) for c in self.classifiers]
        return self.combine(scores)

    def combine(self, scores: Sequence[Leaf]) -> Leaf:
        return sum(w * s for w, s in zip(self.weights, scores, strict=True)) + self.bias


def score_rows(classifier: Classifier, viewed: Leaf, *, view: int, outputs: int) -> Leaf:
    """The scores [rows, outputs] of rows that `Views.transform` has mapped.

    NumPy rows go in chunks through a program of their own, which all folds and views share.
    """
    rows = viewed[:, view], context_of(viewed)
    if not isinstance(viewed, np.ndarray):
        return classifier(*rows)
    score = functools.partial(_score_chunk.for_rows(len(viewed)), jax.device_put(classifier))
    return map_rows(score, rows, width=8 * max(viewed.shape[2], outputs), least=_SCORED_TOGETHER)


@QuickJit
@full_precision
def _score_chunk(classifier: Classifier, rows: tuple[Array, Array]) -> Array:
    return classifier(*rows)
