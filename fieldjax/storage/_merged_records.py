"""Records that today's format merges or extends. They are recognised by their fields."""

from typing import Any

import numpy as np

from fieldjax.classify._stats import RowMeasures
from fieldjax.core._archive import Record
from fieldjax.learners._tails import Tails
from fieldjax.regress._target import Target
from fieldjax.sources._streams import WINDOW

_Fields = dict[str, Any]  # of a record, themselves migrated


def migrate(record: Record) -> Any:
    old = record.fields
    match record.name:
        case "views" if "maps" in old:
            variance = old["maps"][0].fields["variance"] if old["maps"] else None
            return Record("views", {"variance": variance, "copy_distance": old["copy_distance"]})
        case "chain":
            inner = {f"inner_{k}": old["inner"].fields[k] for k in ("temperature", "weight")}
            usual = {"autocorrelation": old["autocorrelation"]}
            return Record("markov_chain", old["final"].fields | inner | usual)
        case "signs":
            return Record("row_measures", _row_measures(old))
        case "memory":
            same = {name: old[name] for name in ("counts", "sums", "moments")}
            more = {"measures": old["signs"], "informed": 0 * old["counts"].sum(-1)}
            return Record("class_stats", same | more)
        case "opinions":
            return np.stack([old[k] for k in ("plain", "viewed", "within", "plain_square")], -1)
        case "answers":
            log_p, signs = old["log_probabilities"], old["strangeness"]
            known = np.full(len(log_p), -1, np.int32)
            return {"log_probabilities": log_p, "novelty_signs": signs, "known": known}
        case "stream_state":
            rows = {name: old[name] for name in ("seen", "weights", "known", "links")}
            return _stream_window(rows | {"x": old["rows"], "evidence": old["given"]}, old)
        case "field_stream" if "feed" in old:
            return Record(record.name, _without("feed", old) | old["feed"].fields)
        case "regression_stream" if "flow" in old:
            return migrate(Record(record.name, _without("flow", old) | _regression_stream(old)))
        case "regression_stream" if "is_signed" not in old["latest"]:
            answers = {name: old[name] for name in ("latest", "waiting")}
            signed = {k: a | {"is_signed": a["known"] < 0} for k, a in answers.items()}
            return Record(record.name, old | signed)
        case "regression_memory" if "negatives" not in old:
            return Record(record.name, old | {"negatives": 0 * old["size"]})
        case "target" if "bounds" not in old:
            limits = {"bounds": np.array([-np.inf, np.inf]), "keeps_sign": np.False_}
            return Record(record.name, old | limits)
        case "field_regressor" if "bounds" not in old:  # only the estimator kept the least target
            old["model_"].fields["target"].fields["keeps_sign"] = old["target_range_"][0] >= 0
    return record


def _without(name: str, fields: _Fields) -> _Fields:
    return {key: value for key, value in fields.items() if key != name}


def _row_measures(signs: _Fields) -> _Fields:
    measures = vars(RowMeasures.without_runs(**_without("comparison", signs)))
    if (comparison := signs["comparison"]) is None:
        return measures
    renamed = {"weight": "inlier", "log_misfit": "free_log_misfit"}
    return measures | {renamed.get(name, name): a for name, a in comparison.fields.items()}


def _stream_window(rows: _Fields, old: _Fields) -> Record:
    """The rows have no scores, so the next call computes them."""
    state = {
        "rows": Record("field_rows", rows),
        "staleness": 0 * rows["weights"],
        "earlier": old["memory"],
        "profile": old.get("profile"),
    }
    return Record("stream_window", state)


def _regression_stream(old: _Fields) -> _Fields:
    """Its window had only the real rows, and had the targets in their own units."""
    model, flow = old["estimator"].fields["model_"].fields, old["flow"].fields
    embedding, target = model["embedding"].fields, model["target"].fields
    target = Target(**target | {"tails": target["tails"] and Tails(**target["tails"].fields)})
    features = len(embedding["kept"]) if embedding["axes"] is None else embedding["axes"].shape[1]
    rows = {name: np.zeros(WINDOW, "f4") for name in ("seen", "weights", "links")} | {
        "x": np.zeros((WINDOW, features), "f4"),
        "known": np.full(WINDOW, np.nan, "f4"),
    }
    if not model["evidence"]:
        rows["evidence"] = np.zeros((WINDOW, 1), "f4")
    for name, column in rows.items() if flow["window"] else ():
        values = flow["window"].fields[name]
        values = target.scores(values) if name in ("known", "evidence") else values
        column[-len(values) :] = values.reshape(-1, *column.shape[1:])
    answers = {
        name: dict(zip(("mean", "variance", "known"), old[name], strict=True))
        for name in ("latest", "waiting")
    }
    return answers | {"state": _stream_window(rows, flow), "times": flow["times"]}
