"""A `FieldClassifier` up to version 3, whose blend was fitted without a new class in inference."""

from typing import Any

import numpy as np

from fieldjax.classify._field import CERTAIN
from fieldjax.core._archive import Record


def _changes(name: str, old: dict[str, Any]) -> dict[str, Any]:
    """The odds of a new class are the first sign of strangeness. Here they count for nothing."""
    match name:
        case "inference":
            return {"large_field": 1, "log_new_share": -CERTAIN}
        case "trust":
            return {"scales": np.pad(old["scales"], (1, 0))}
        case "answers":
            return {"strangeness": np.pad(old["strangeness"], [(0, 0), (1, 0)])}
        case "signs":
            return {"raw_log_misfit": old["log_misfit"]}
    return {}


def migrate(record: Record) -> Record:
    return Record(record.name, record.fields | _changes(record.name, record.fields))
