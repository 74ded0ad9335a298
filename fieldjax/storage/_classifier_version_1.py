"""A version 1 `FieldClassifier`, as a special case of version 2's.

It has one classifier in each view, two hypotheses, no order, and nothing for `Trust`.
"""

from typing import Any

import numpy as np

from fieldjax.core._archive import Record
from fieldjax.storage._version_1 import renaming

_VIEWS = "raw", "scaled", "aligned"


def _evidence(anchor: dict[str, Any]) -> Record:
    metric, model = anchor["metric"], anchor["model"]
    if model.name == "kernel_ridge":
        classifier = Record("kernel_ridge", model.fields | {"metric": metric})
    else:
        classifier = Record("quadratic", {"metric": metric, "model": model})
    weights, bias = np.array([1 / anchor["temperature"]], "f4"), np.zeros((), np.float32)
    return Record("evidence", {"classifiers": (classifier,), "weights": weights, "bias": bias})


def _blend(trust: dict[str, Any], views: tuple[str, ...]) -> Record:
    free = "evidence", "marginal", "training mix", "free likelihood", "free mix"
    fixed = tuple(f"{view} {part}" for part in ("posterior", "evidence") for view in views)
    statistics = "size", "free likeness", "evidence likeness", *(f"{v} gain" for v in views)
    weights = np.pad(trust["held"], (len(free), 0)), np.pad(trust["free"], (0, len(fixed)))
    return Record(
        "blend",
        {
            "single": trust["single"],
            "weights": np.stack(weights),
            "gates": trust["gate"][None],
            "biases": np.reshape(trust["bias"], 1),
            "log_half_size": trust["patience"],
            "terms": free + fixed,
            "statistics": statistics,
        },
    )


def _model(old: dict[str, Any], estimator: dict[str, Any]) -> Record:
    experts = old["experts"].fields
    reference, views = dict(experts["reference"].fields), len(experts["anchors"])
    adapter = {name: experts[name] for name in ("priors", "mix", "slack")} | {
        "style_weights": experts["tempers"],
        "usual_size": reference.pop("size"),
        "copy_distance": reference["copy_distance"],
        "chain": None,
        "stray_misfit": 1e4,  # every row counted in its field's class mix
    }
    width = estimator["n_features_in_"] - (estimator["_field_at"] is not None)
    embedding = old["embedding"].fields | {"width": width, "tails": None, "imputer": None}
    return Record(
        "field_model",
        {
            "embedding": Record("embedding", embedding),
            "reference": Record("reference", reference | {"views": views}),
            "evidence": tuple(experts["anchors"]),
            "calibration": None,
            "adapter": Record("adapter", adapter),
            "blend": _blend(old["trust"].fields, _VIEWS[:views]),
            "adapts": old["adapts"],
            "log_class_weights": old["log_class_weights"],
            "class_means": estimator["_class_means"],
            "trust": None,
            "validation": estimator["validation_"],
        },
    )


def _estimator(old: dict[str, Any]) -> Record:
    fields = old | {"model_": _model(old["model_"].fields, old)}
    del fields["_class_means"]
    return renaming("field_classifier")(fields)


def _stream(old: dict[str, Any]) -> Record:
    state = old["_state"].fields
    state = Record("stream_state", state | {"links": 0 * state["weights"], "evidence": None})
    feed = Record("feed", {"state": state, "times": None, "waiting": None})
    renamed = renaming("field_stream", _estimator="estimator", _forget="forget", _state="feed")
    return renamed(old | {"_state": feed, "lag": 0})


# For each class of version 1, a function from its fields, already migrated, to a record.
MIGRATIONS = {
    "FieldClassifier": _estimator,
    "FieldStream": _stream,
    "Anchor": _evidence,
    "KernelRidge": renaming("kernel_ridge"),
    "StylePrior": renaming("style_prior"),
    "Earlier": renaming("earlier_rows"),
} | {  # these are taken apart by the records around them
    name: renaming(name)
    for name in ("StyleModel", "Embedding", "Experts", "Reference", "Trust", "StreamState")
}
