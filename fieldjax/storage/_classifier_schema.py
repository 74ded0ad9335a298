"""The records of `FieldClassifier`, its model and its streams."""

from typing import Any

from fieldjax.adapt._blend import Blend
from fieldjax.adapt._embedding import Embedding
from fieldjax.adapt._evidence import Evidence, KernelRidge, Linear, Quadratic
from fieldjax.adapt._forest import Forest
from fieldjax.adapt._gaps import Imputer
from fieldjax.adapt._hypotheses import Adapter
from fieldjax.adapt._inference import Adaptation
from fieldjax.adapt._markov import Chain
from fieldjax.adapt._model import FieldModel
from fieldjax.adapt._stream import Feed, StreamState
from fieldjax.adapt._style import StylePrior
from fieldjax.adapt._tails import Tails
from fieldjax.adapt._trust import Trust
from fieldjax.adapt._views import Earlier, Reference
from fieldjax.storage._model_file import Record
from fieldjax.storage._schema import FIELD_ESTIMATOR, Entry, fields

# The base classifiers that can be kept as arrays, and their modules.
PLAIN_BASES = {
    "ExtraTreesClassifier": "sklearn.ensemble",
    "RandomForestClassifier": "sklearn.ensemble",
    "DecisionTreeClassifier": "sklearn.tree",
    "LogisticRegression": "sklearn.linear_model",
}

SCHEMA = {
    "field_classifier": Entry(
        "FieldClassifier",
        FIELD_ESTIMATOR
        | fields(
            "class_mix class_weight base ordered time_column random_state adapts_ validation_",
            fitted_base="_fitted_base",
        ),
    ),
    "field_model": Entry(
        FieldModel,
        fields(
            "embedding reference evidence calibration adapter blend adapts log_class_weights "
            "class_means trust validation"
        ),
        unused=("episode_rows",),
    ),
    # Columns and views
    "embedding": Entry(Embedding, fields("width columns mean scale axes tails imputer")),
    "tails": Entry(Tails, fields("centre width mean scale")),
    "imputer": Entry(Imputer, fields("loadings noise")),
    "reference": Entry(Reference, fields("covariance colour log_det copy_distance views")),
    # Evidence
    "evidence": Entry(Evidence, fields("classifiers weights bias")),
    "kernel_ridge": Entry(KernelRidge, fields("metric centres coefficients")),
    "quadratic": Entry(Quadratic, fields("metric model")),
    "linear": Entry(Linear, fields("coefficients intercepts")),
    "forest": Entry(Forest, fields("roots columns thresholds children leaves shares")),
    # Inference
    "adapter": Entry(
        Adapter,
        fields("priors style_weights mix slack usual_size copy_distance chain smooth most_steps"),
    ),
    "style_prior": Entry(
        StylePrior, fields("basis log_det means spread factors blend mix concentration")
    ),
    "chain": Entry(Chain, fields("affinity temperature autocorrelation inner_weight final_weight")),
    "adaptation": Entry(Adaptation, fields("log_posterior log_likelihood log_mix offsets")),
    "blend": Entry(Blend, fields("single weights gates biases log_half_size terms statistics")),
    "trust": Entry(Trust, fields("adapted single scales unusualness")),
    # Streams
    "field_stream": Entry(
        "FieldStream",
        fields("rows_seen", estimator="_estimator", forget="_forget", lag="_lag", feed="_state"),
    ),
    "feed": Entry(Feed, fields("state times waiting")),
    "stream_state": Entry(StreamState, fields("rows weights known members earlier links evidence")),
    "earlier_rows": Entry(Earlier, fields("counts sums products")),
}


def base_record(base: Any) -> Any:
    """The argument `base` as its kind and settings, if it is one of `PLAIN_BASES`."""
    kind = type(base).__name__
    if kind in PLAIN_BASES and type(base).__module__.startswith(PLAIN_BASES[kind]):
        return Record("base", {"kind": kind, "settings": base.get_params(deep=False)})
    return base
