"""A `FieldClassifier` up to version 3, whose blend was fitted without a new class in inference."""

from typing import Any

import numpy as np

from fieldjax.adapt.inference import CERTAIN, SURE
from fieldjax.core._archive import Record


def _work(evidence: np.ndarray, median: np.ndarray, *rest: np.ndarray) -> tuple:
    """The runs that answer and the fresh ones were kept apart, and had no odds of a new class."""
    *both, turn = rest
    pairs = zip(both[: len(both) // 2], both[len(both) // 2 :], strict=True)
    steps, labels, misfit, *others = map(np.concatenate, pairs)
    return evidence, median, steps, labels, misfit, np.full_like(misfit, -SURE), *others, turn


def _changes(name: str, old: dict[str, Any]) -> dict[str, Any]:
    """The odds of a new class are the first sign of strangeness. Here they count for nothing."""
    match name:
        case "inference":
            return {"large_field": 1, "log_new_share": -CERTAIN}
        case "trust":
            return {"scales": np.pad(old["scales"], (1, 0))}
        case "answers":
            return {"strangeness": np.pad(old["strangeness"], [(0, 0), (1, 0)])}
        case "stream_state":
            return {"work": _work(*old["work"]) if old["work"] else (), "profile": None}
        case "signs":
            return {"raw_log_misfit": old["log_misfit"]}
    return {}


def migrate(record: Record) -> Record:
    return Record(record.name, record.fields | _changes(record.name, record.fields))
