"""The records of `FieldClassifier`, its model and its streams, and their version 1 forms."""

from fieldjax.io._schema import FIELD_ESTIMATOR, Entry, fields
from fieldjax.io._version_1 import renaming
from fieldjax.style._adapt import Adaptation
from fieldjax.style._anchor import Anchor, KernelRidge
from fieldjax.style._classify import StyleModel
from fieldjax.style._embedding import Embedding
from fieldjax.style._experts import Experts
from fieldjax.style._prior import StylePrior
from fieldjax.style._stream import StreamState
from fieldjax.style._trust import Trust
from fieldjax.style._views import Earlier, Reference

SCHEMA = {
    "field_classifier": Entry(
        "FieldClassifier",
        FIELD_ESTIMATOR
        | fields(
            "class_mix class_weight base ordered time_column random_state adapts_ validation_",
            class_means="_class_means",
        ),
    ),
    "field_stream": Entry(
        "FieldStream", fields("rows_seen", estimator="_estimator", forget="_forget", state="_state")
    ),
    "style_model": Entry(StyleModel, fields("embedding experts trust adapts log_class_weights")),
    "embedding": Entry(Embedding, fields("columns mean scale axes")),
    "experts": Entry(Experts, fields("reference anchors priors tempers mix slack")),
    "reference": Entry(Reference, fields("covariance colour log_det size copy_distance")),
    "anchor": Entry(Anchor, fields("metric model temperature")),
    "kernel_ridge": Entry(KernelRidge, fields("centres coefficients")),
    "trust": Entry(Trust, fields("single free held gate bias patience")),
    "style_prior": Entry(
        StylePrior, fields("basis log_det means spread factors blend mix concentration")
    ),
    "adaptation": Entry(Adaptation, fields("log_posterior log_likelihood log_mix offsets")),
    "stream_state": Entry(StreamState, fields("rows weights known members earlier")),
    "earlier_rows": Entry(Earlier, fields("counts sums products")),
}

# For each class of version 1, a function from its fields, already migrated, to a record.
MIGRATIONS = {
    "FieldClassifier": renaming("field_classifier", _class_means="class_means"),
    "FieldStream": renaming(
        "field_stream", _estimator="estimator", _forget="forget", _state="state"
    ),
    "StyleModel": renaming("style_model"),
    "Embedding": renaming("embedding"),
    "Experts": renaming("experts"),
    "Reference": renaming("reference"),
    "Anchor": renaming("anchor"),
    "KernelRidge": renaming("kernel_ridge"),
    "Trust": renaming("trust"),
    "StylePrior": renaming("style_prior"),
    "StreamState": renaming("stream_state"),
    "Earlier": renaming("earlier_rows"),
}
