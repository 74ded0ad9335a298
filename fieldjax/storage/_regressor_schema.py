"""The records of `FieldRegressor`, its model and its streams. They came with format 3."""

from fieldjax.regress._adaptation import Adaptation
from fieldjax.regress._effects import Effects, EffectStats
from fieldjax.regress._pipeline import RegressionModel
from fieldjax.regress._stats import TargetStats
from fieldjax.regress._target import Target
from fieldjax.storage._schema import FIELD_ESTIMATOR, STREAM, Entry, fields

SCHEMA = {
    "field_regressor": Entry(
        "FieldRegressor",
        FIELD_ESTIMATOR
        | fields(
            "base check_leakage bounds ordered time_column random_state adapts_ validation_ "
            "target_range_",
            fitted_base="_fitted_base",
            class_effects="_class_effects",
            target_edges="_edges",
            training_mean="_training_mean",
            level_ids="_level_ids",
            level_names="_level_names",
        ),
    ),
    "regression_model": Entry(
        RegressionModel,
        fields(
            "embedding target views evidence adaptation effects standardising usual_style "
            "validation levels sources plan ordered",
            surprises="residual_quantiles",
            kinship="within_source_correlation",
        ),
    ),
    "target": Entry(Target, fields("centre scale tails span bounds keeps_sign")),
    "regression_adaptation": Entry(
        Adaptation, fields("usual_spread usual_variances target_direction gate weights")
    ),
    "effects": Entry(Effects, fields("offset slope slopes local frequencies noise")),
    # Profiles and streams
    "regression_memory": Entry(
        TargetStats, fields("size count moments negatives", opinions="scores", lessons="effects")
    ),
    "lessons": Entry(EffectStats, fields("basis levels ones", misses="residuals")),
    "regression_stream": Entry("RegressionStream", STREAM),
}
