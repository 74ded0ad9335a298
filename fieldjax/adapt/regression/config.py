"""What `fit_field_regression` can be told."""

import dataclasses

from fieldjax.adapt.columns import ColumnConfig
from fieldjax.adapt.evidence import Learner
from fieldjax.adapt.regression.adaptation_fit import AdaptationConfig
from fieldjax.adapt.regression.effects_fit import EffectsConfig
from fieldjax.adapt.regression.learners.process import (
    KernelRegressionLearner,
    LinearRegressionLearner,
)
from fieldjax.adapt.regression.learners.trees import BoostingLearner, TreeRegressionLearner
from fieldjax.adapt.regression.pooling import PoolConfig

# Trees never leave the range of the targets, so they are the safest where few fields can tell.
_LEARNERS = (
    (KernelRegressionLearner(), 0.25),
    (KernelRegressionLearner(within_fields=False), 0.25),
    (LinearRegressionLearner(), 0.1),
    (TreeRegressionLearner(), 3.0),
    (BoostingLearner(), 3.0),
)


@dataclasses.dataclass(frozen=True)
class RegressionConfig:
    """The settings of `fit_field_regression`. All else is chosen on held-out training fields.

    Attributes:
      ordered: whether each field's rows come in time order.
      learners: the regressors of single rows, each with a weight above 0 that held-out fields then
        revise. A learner maps a `Sample` to a pytree with one output, or to None.
      columns, pools, adaptation, effects: the numbers of those parts.
    """

    ordered: bool = False
    learners: tuple[tuple[Learner, float], ...] = _LEARNERS
    columns: ColumnConfig = dataclasses.field(default_factory=ColumnConfig)
    pools: PoolConfig = dataclasses.field(default_factory=PoolConfig)
    adaptation: AdaptationConfig = dataclasses.field(default_factory=AdaptationConfig)
    effects: EffectsConfig = dataclasses.field(default_factory=EffectsConfig)
