"""The records of `FieldRegressor`, its model and its streams. They came with format 3."""

from fieldjax.adapt.regression.adaptation import Adaptation, Opinions
from fieldjax.adapt.regression.effects import Effects, Lessons
from fieldjax.adapt.regression.memory import RegressionMemory
from fieldjax.adapt.regression.model import RegressionModel
from fieldjax.adapt.regression.stream import Flow, Window
from fieldjax.adapt.regression.target import Target
from fieldjax.storage._schema import FIELD_ESTIMATOR, Entry, fields

SCHEMA = {
    "field_regressor": Entry(
        "FieldRegressor",
        FIELD_ESTIMATOR
        | fields(
            "base check_leakage ordered time_column random_state adapts_ validation_ target_range_",
            fitted_base="_fitted_base",
            level_ids="_level_ids",
            level_names="_level_names",
        ),
    ),
    "regression_model": Entry(
        RegressionModel,
        fields(
            "embedding target views evidence adaptation effects surprises standardising "
            "usual_style kinship validation levels sources plan ordered"
        ),
    ),
    "target": Entry(Target, fields("centre scale tails span")),
    "regression_adaptation": Entry(
        Adaptation, fields("usual_spread usual_variances target_direction gate weights")
    ),
    "effects": Entry(Effects, fields("offset slope slopes local frequencies noise")),
    # Profiles and streams
    "regression_memory": Entry(RegressionMemory, fields("size count moments opinions lessons")),
    "opinions": Entry(Opinions, fields("plain viewed within plain_square")),
    "lessons": Entry(Lessons, fields("basis misses levels ones")),
    "regression_stream": Entry(
        "RegressionStream",
        fields("rows_seen")
        | {
            name: f"_{name}" for name in ("estimator", "forget", "lag", "flow", "latest", "waiting")
        },
    ),
    "flow": Entry(Flow, fields("window memory times profile")),
    "window": Entry(Window, fields("x seen weights known evidence links")),
}
