"""The settings of `fit_field_model`."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from fieldjax.classify._blend import Blend
from fieldjax.classify._blend_prior import PRIOR
from fieldjax.classify._field import CERTAIN
from fieldjax.classify._inference import InferenceConfig
from fieldjax.classify._label_priors import LabelPrior
from fieldjax.classify._style import StyleModel
from fieldjax.classify._style_fit import GaussianStyleLearner
from fieldjax.learners._kernel_machine import KernelLearner
from fieldjax.learners._learner import Learner, Sample
from fieldjax.learners._quadratic import fit_quadratic
from fieldjax.learners._trees import TreeLearner

_NAMED_MIXES = "auto", "as_trained", "one_class"


@dataclasses.dataclass(frozen=True)
class FieldConfig:
    """The settings of `fit_field_model`. All else is chosen on held-out training fields.

    Attributes:
      class_mix: with "auto" (the default), each field's rows decide between the training mix of
        classes and a free one. "as_trained" declares that every field has the training mix, and a
        sequence of proportions declares another. "one_class" declares that all rows of a field
        have one label, which "auto" concludes if every training field has a single class.
      class_weights: a factor for each class's probability. By default, all are 1.
      ordered: whether each field's rows come in time order.
      learners: the base classifiers, each a `Learner`. The default is a support vector machine and
        extra trees or, from 256 classes on, a quadratic discriminant.
      style_weights: weights to try for the style's log likelihood beside the evidence. Held-out
        fields choose one. The default is 0.4, or 0.4, 1 and 2 if you bring the evidence.
      style: a function from a `Sample` to a `StyleModel`. The default fits a `StylePrior`.
      label_prior: a `LabelPrior` that acts beside the class mix and time order.
      inference: the number of steps in a run of inference, and their damping.
      blend: the weights that the blend starts from, which were learned across many tables.
    """

    class_mix: Literal["auto", "as_trained", "one_class"] | Sequence[float] = "auto"
    class_weights: Sequence[float] | None = None
    ordered: bool = False
    learners: tuple[Learner, ...] = (KernelLearner(), TreeLearner(), fit_quadratic)
    style_weights: tuple[float, ...] | None = None
    style: Callable[[Sample], StyleModel] = dataclasses.field(default_factory=GaussianStyleLearner)
    label_prior: LabelPrior | None = None
    inference: InferenceConfig = dataclasses.field(default_factory=InferenceConfig)
    blend: Blend = dataclasses.field(default_factory=lambda: PRIOR, repr=False)

    def style_weights_for(self, own_evidence: bool) -> tuple[float, ...]:
        """Returns the weights to try. The weaker the evidence, the more the style deserves."""
        return self.style_weights or ((0.4, 1.0, 2.0) if own_evidence else (0.4,))

    @property
    def named_mix(self) -> str | None:
        """`class_mix`, or None if it is given as numbers."""
        return self.class_mix if isinstance(self.class_mix, str) else None

    def declared_mix(self, classes: int) -> np.ndarray | None:
        """Returns `class_mix` as shares [classes], or None if it is a name."""
        if self.named_mix in _NAMED_MIXES:
            return None
        expected = 'class_mix must be "auto", "as_trained", "one_class", or a proportion'
        shares = _for_each_class(self.class_mix, classes, expected)
        return shares / shares.sum()

    def log_weights(self, classes: int) -> np.ndarray:
        """Returns what is added to log probabilities. It rules out any class with no share."""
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
