"""What `fit_field_model` can be told."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

import numpy as np

from fieldjax.adapt._inference import CERTAIN
from fieldjax.adapt._learners import Learner, kernel_evidence, linear_evidence


@dataclasses.dataclass(frozen=True)
class FieldConfig:
    """The settings of `fit_field_model`. All else is chosen on held-out training fields.

    Attributes:
      class_mix: "auto" lets each field decide between the training mix of classes and a free one.
        "as_trained" declares that every field has the training mix, and proportions another.
      class_weights: a factor for each class's probability.
      ordered: whether each field's rows come in time order.
      learners: the kinds of evidence. Each maps a sample of rows to a classifier, or to None.
      style_weights: the weights of the style's likelihood, beside the evidence, to average over.
    """

    class_mix: Literal["auto", "as_trained"] | Sequence[float] = "auto"
    class_weights: Sequence[float] | None = None
    ordered: bool = False
    learners: tuple[Learner, ...] = (kernel_evidence, linear_evidence)
    style_weights: tuple[float, ...] = (0.15, 0.4, 1.0)

    def declared_mix(self, classes: int) -> np.ndarray | None:
        """`class_mix` as shares, if it is given as numbers."""
        if isinstance(self.class_mix, str) and self.class_mix in ("auto", "as_trained"):
            return None
        expected = 'class_mix must be "auto", "as_trained", or a proportion'
        shares = _for_each_class(self.class_mix, classes, expected)
        return shares / shares.sum()

    def log_weights(self, classes: int) -> np.ndarray:
        """What is added to log probabilities. It rules out a class that the mix leaves out."""
        weights = np.ones(classes) if self.class_weights is None else self.class_weights
        weights = _for_each_class(weights, classes, "class_weights must hold a number")
        mix = self.declared_mix(classes)
        absent = 0 if mix is None else CERTAIN * (mix == 0)
        return (np.log(np.maximum(weights, 1e-300)) - absent).astype(np.float32)


def _for_each_class(given: object, classes: int, expected: str) -> np.ndarray:
    values = np.asarray(given)
    numeric = values.dtype.kind in "iuf" and values.shape == (classes,)
    if not (numeric and (values >= 0).all() and 0 < values.sum() < np.inf):
        raise ValueError(
            f"{expected} of at least 0 for each of the {classes} classes, not {given!r}."
        )
    return values.astype(float)
