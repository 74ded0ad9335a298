"""The records of `FieldClassifier`, its model and its streams."""

from typing import Any

from fieldjax.adapt.answers.feed import Answers, Feed
from fieldjax.adapt.answers.profiles import Profile
from fieldjax.adapt.answers.stream import StreamState
from fieldjax.adapt.blend import Blend
from fieldjax.adapt.columns.embedding import Embedding
from fieldjax.adapt.columns.gaps import Imputer
from fieldjax.adapt.columns.tails import Tails
from fieldjax.adapt.columns.views import Standardised, Views
from fieldjax.adapt.evidence import Pool
from fieldjax.adapt.evidence.kernel import KernelMachine
from fieldjax.adapt.evidence.linear import Linear
from fieldjax.adapt.evidence.quadratic import Quadratic
from fieldjax.adapt.evidence.trees import Forest
from fieldjax.adapt.inference import InferenceConfig
from fieldjax.adapt.labels.markov import Chain, Markov
from fieldjax.adapt.labels.mix import AnyMix, FixedMix, FreeMix
from fieldjax.adapt.memory import Comparison, Memory, Moments, Signs
from fieldjax.adapt.model import Adapter, FieldModel
from fieldjax.adapt.one_run import Adaptation
from fieldjax.adapt.plan import Budget, Plan
from fieldjax.adapt.runs import Runs
from fieldjax.adapt.style.gaussian import StylePrior
from fieldjax.adapt.style.levels import Levels
from fieldjax.adapt.trust import Trust
from fieldjax.core._archive import Record
from fieldjax.storage._schema import FIELD_ESTIMATOR, Entry, fields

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
    "views": Entry(Views, fields("maps copy_distance")),
    "standardised_view": Entry(Standardised, fields("variance")),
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
    "markov": Entry(Markov, fields("affinity temperature weight")),
    "chain": Entry(Chain, fields("inner final autocorrelation")),
    "inference": Entry(
        InferenceConfig, fields("steps ramp damping large_field log_new_share stray_misfit settled")
    ),
    "runs": Entry(Runs, fields("styles views evidence_weights style_weights mixes config")),
    "adapter": Entry(
        Adapter,
        fields(
            "views runs blend geometry mix usual_size usual_spread adapts locality chain "
            "label_prior one_class"
        ),
    ),
    "adaptation": Entry(Adaptation, fields("log_posterior log_likelihood log_mix offsets")),
    "blend": Entry(Blend, fields("single weights gates biases log_half_size")),
    "trust": Entry(Trust, fields("adapted single scales unusualness")),
    # Streams and profiles
    "profile": Entry(Profile, fields("memory model")),
    "field_stream": Entry(
        "FieldStream",
        fields(
            "rows_seen",
            estimator="_estimator",
            forget="_forget",
            lag="_lag",
            feed="_state",
            latest="_latest",
        ),
    ),
    "feed": Entry(Feed, fields("state times waiting")),
    "answers": Entry(Answers, fields("log_probabilities strangeness")),
    "stream_state": Entry(
        StreamState, fields("rows seen weights known links given members memory profile work")
    ),
    "memory": Entry(Memory, fields("counts sums moments signs")),
    "moments": Entry(Moments, fields("mean square median")),
    "comparison": Entry(
        Comparison, fields("weight fixed_mix_gain fixed_mix_entropy style_gain log_misfit")
    ),
    "signs": Entry(
        Signs,
        fields("log_evidence probabilities log_misfit reach comparison"),
    ),
}


def base_record(base: Any) -> Any:
    """The argument `base` as its kind and settings, if it is one of `PLAIN_BASES`."""
    kind = type(base).__name__
    if kind in PLAIN_BASES and type(base).__module__.startswith(PLAIN_BASES[kind]):
        return Record("base", {"kind": kind, "settings": base.get_params(deep=False)})
    return base
