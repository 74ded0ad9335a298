"""How a field moves its classes.

A style model says how likely each row is in each class, given the soft labels of the field's other
rows. It is learned by a function from a `Sample`, in every view and with each fold held out.
"""

from typing import NamedTuple, Protocol

from jax import Array

from fieldjax.adapt.field import Field, Sample

TAILS = 20.0  # degrees of freedom of the noise, so that stray rows move no class


class StyleFit(NamedTuple):
    """The first two are [rows, classes]."""

    log_likelihood: Array  # up to a constant
    misfit: Array  # the squared distance from the moved class. It is near 1 for a typical member.
    log_new: Array | None = None  # [rows]: the log likelihood in the class of `field.strays`


class StyleModel(Protocol):
    """A pytree of arrays, whose shapes follow from the numbers of classes and features."""

    def embed(self, x: Array) -> Array:
        """The rows in the model's own coordinates, which become `field.z`. The map is affine."""

    def fit(self, field: Field, labels: Array) -> StyleFit:
        """Given soft `labels` [rows, classes]. Those of a row in doubt add up to under 1."""


class StyleLearner(Protocol):
    def __call__(self, sample: Sample) -> StyleModel: ...
