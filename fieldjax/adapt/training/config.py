"""What `fit_field_model` can be told."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

import numpy as np

from fieldjax.adapt.blend import Blend
from fieldjax.adapt.blend.fit import BlendConfig
from fieldjax.adapt.blend.prior import PRIOR
from fieldjax.adapt.columns import ColumnConfig
from fieldjax.adapt.evidence import Learner
from fieldjax.adapt.evidence.kernel import KernelLearner
from fieldjax.adapt.evidence.quadratic import QuadraticLearner
from fieldjax.adapt.evidence.trees import TreeLearner
from fieldjax.adapt.inference import CERTAIN, InferenceConfig
from fieldjax.adapt.labels import LabelPrior
from fieldjax.adapt.style import StyleLearner
from fieldjax.adapt.style.gaussian_fit import GaussianStyleLearner

NAMED_MIXES = "auto", "as_trained", "one_class"


@dataclasses.dataclass(frozen=True)
class FieldConfig:
    """The settings of `fit_field_model`. All else is chosen on held-out training fields.

    Attributes:
      class_mix: "auto" lets each field decide between the training mix of classes and a free one.
        "as_trained" declares that every field has the training mix, and proportions another.
        "one_class" declares that all rows of a field have one label. "auto" concludes that where
        every training field has a single class.
      class_weights: a factor for each class's probability.
      ordered: whether each field's rows come in time order.
      learners: the kinds of evidence. Each maps a `Sample` to a classifier, or to None.
      style_weights: weights of the style's likelihood beside the evidence. Of several, held-out
        fields choose one. The default is one that suits the built-in evidence, and three for yours.
      style: maps a `Sample` to a `StyleModel`.
      label_prior: a `LabelPrior` that acts beside the class mix and time order.
      columns, inference, blend, blend_fit: the numbers of those parts.
    """

    class_mix: Literal["auto", "as_trained", "one_class"] | Sequence[float] = "auto"
    class_weights: Sequence[float] | None = None
    ordered: bool = False
    learners: tuple[Learner, ...] = (KernelLearner(), TreeLearner(), QuadraticLearner())
    style_weights: tuple[float, ...] | None = None
    style: StyleLearner = dataclasses.field(default_factory=GaussianStyleLearner)
    label_prior: LabelPrior | None = None
    columns: ColumnConfig = dataclasses.field(default_factory=ColumnConfig)
    inference: InferenceConfig = dataclasses.field(default_factory=InferenceConfig)
    blend: Blend = dataclasses.field(default_factory=lambda: PRIOR, repr=False)
    blend_fit: BlendConfig = dataclasses.field(default_factory=BlendConfig)

    def style_weights_for(self, own_evidence: bool) -> tuple[float, ...]:
        """The weaker the evidence, the more weight the style deserves."""
        return self.style_weights or ((0.4, 1.0, 2.0) if own_evidence else (0.4,))

    @property
    def named_mix(self) -> str | None:
        """`class_mix`, unless it is given as numbers."""
        return self.class_mix if isinstance(self.class_mix, str) else None

    def declared_mix(self, classes: int) -> np.ndarray | None:
        """`class_mix` as shares, if it is given as numbers."""
        if self.named_mix in NAMED_MIXES:
            return None
        expected = 'class_mix must be "auto", "as_trained", "one_class", or a proportion'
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
