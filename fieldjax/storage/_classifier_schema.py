"""The records of `FieldClassifier`, its model and its streams."""

from typing import Any

from fieldjax.classify._adapter import Adapter, Runs
from fieldjax.classify._blend import Blend
from fieldjax.classify._functional import AdaptedField
from fieldjax.classify._inference import InferenceConfig
from fieldjax.classify._label_priors import AnyMix, FixedMix, FreeMix
from fieldjax.classify._markov import Markov
from fieldjax.classify._pipeline import FieldModel
from fieldjax.classify._quantiles import Quantiles
from fieldjax.classify._stats import ClassStats, RowMeasures
from fieldjax.classify._style import StylePrior
from fieldjax.core._archive import Record
from fieldjax.learners._embedding import Embedding
from fieldjax.learners._forest import Forest
from fieldjax.learners._gaps import Imputer
from fieldjax.learners._gaussian_process import Linear
from fieldjax.learners._kernel_machine import KernelMachine
from fieldjax.learners._learner import Budget, Pool
from fieldjax.learners._quadratic import Quadratic
from fieldjax.learners._tails import Tails
from fieldjax.learners._views import Moments, Views
from fieldjax.sources._fields import FieldRows
from fieldjax.sources._levels import Levels
from fieldjax.sources._plan import Plan
from fieldjax.sources._profiles import Profile
from fieldjax.sources._streams import StreamState
from fieldjax.storage._schema import FIELD_ESTIMATOR, STREAM, Entry, fields

# The bases that can be kept as arrays, and their modules.
PLAIN_BASES = {
    "ExtraTreesClassifier": "sklearn.ensemble",
    "RandomForestClassifier": "sklearn.ensemble",
    "DecisionTreeClassifier": "sklearn.tree",
    "LogisticRegression": "sklearn.linear_model",
    "ExtraTreesRegressor": "sklearn.ensemble",
    "RandomForestRegressor": "sklearn.ensemble",
    "DecisionTreeRegressor": "sklearn.tree",
    "LinearRegression": "sklearn.linear_model",
    "Ridge": "sklearn.linear_model",
}

SCHEMA = {
    "field_classifier": Entry(
        "FieldClassifier",
        FIELD_ESTIMATOR
        | fields(
            "class_mix class_weight base check_leakage ordered time_column random_state "
            "adapts_ validation_",
            fitted_base="_fitted_base",
            class_effects="_class_effects",
            evidence_was_logs="_evidence_was_logs",
            level_ids="_level_ids",
            level_names="_level_names",
        ),
    ),
    "field_model": Entry(
        FieldModel,
        fields(
            "embedding evidence calibration adapter log_class_weights class_means trust "
            "validation levels sources plan"
        ),
    ),
    "plan": Entry(
        Plan,
        fields(
            "rows features classes fields shortlists views folds validated_folds episode_rows "
            "remembers_sources for_fold final"
        ),
    ),
    "budget": Entry(Budget, fields("rows centres trees")),
    # Columns and views
    "embedding": Entry(
        Embedding, fields("width columns mean scale furthest tails kept imputer axes")
    ),
    "tails": Entry(Tails, fields("centre width mean scale")),
    "imputer": Entry(Imputer, fields("loadings noise")),
    "views": Entry(Views, fields("variance copy_distance")),
    # Evidence
    "evidence": Entry(Pool, fields("classifiers weights bias")),
    "kernel_machine": Entry(KernelMachine, fields("metric centres coefficients intercepts")),
    "quadratic": Entry(Quadratic, fields("metric model")),
    "linear": Entry(Linear, fields("coefficients intercepts")),
    "forest": Entry(Forest, fields("roots columns thresholds children leaves", shares="values")),
    # Style, label priors and inference
    "style_prior": Entry(
        StylePrior,
        fields("basis log_det means spread factors blend mix concentration least_classes"),
    ),
    "levels": Entry(Levels, fields("nested crossed shifts")),
    "free_mix": Entry(FreeMix, fields("mix concentration")),
    "fixed_mix": Entry(FixedMix, fields("mix slack rounds")),
    "any_mix": Entry(AnyMix, fields("free fixed")),
    "markov_chain": Entry(
        Markov, fields("affinity temperature weight inner_temperature inner_weight autocorrelation")
    ),
    "inference": Entry(
        InferenceConfig, fields("steps ramp damping large_field log_new_share stray_misfit settled")
    ),
    "runs": Entry(Runs, fields("styles views evidence_weights style_weights mixes config")),
    "adapter": Entry(
        Adapter,
        fields(
            "views runs blend mix usual_size usual_spread adapts locality chain label_prior "
            "one_class",
            geometry="style_prior",
        ),
    ),
    "adaptation": Entry(AdaptedField, fields("log_posterior log_likelihood log_mix offsets")),
    "blend": Entry(Blend, fields("single weights gates biases log_half_size")),
    "trust": Entry(Quantiles, fields("adapted single scales unusualness")),
    # Streams and profiles
    "profile": Entry(Profile, fields("model", memory="stats")),
    "field_stream": Entry("FieldStream", STREAM),
    "stream_window": Entry(StreamState, fields("rows staleness earlier profile")),
    "field_rows": Entry(
        FieldRows,
        fields("x seen weights known links evidence distinct_weights effective_weights scores"),
    ),
    "class_stats": Entry(ClassStats, fields("counts sums moments measures informed")),
    "moments": Entry(Moments, fields("mean square median")),
    "row_measures": Entry(
        RowMeasures,
        fields(
            "log_evidence probabilities log_misfit reach inlier fixed_mix_gain fixed_mix_entropy "
            "style_gain free_log_misfit"
        ),
    ),
}


def base_record(base: Any) -> Any:
    """The argument `base` as its kind and settings, if it is one of `PLAIN_BASES`."""
    kind = type(base).__name__
    if kind in PLAIN_BASES and type(base).__module__.startswith(PLAIN_BASES[kind]):
        return Record("base", {"kind": kind, "settings": base.get_params(deep=False)})
    return base
