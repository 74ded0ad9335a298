"""Version 2's limits for the input check, and its bare base classifier, as today's records."""

from typing import Any

import numpy as np

from fieldjax.core._archive import Record


def migrate(record: Record) -> Record:
    """One record, whose own fields are migrated already."""
    if record.name == "training_profile":
        return Record("training_range", _training_range(record.fields))
    fields = dict(record.fields)
    if "profile" in fields and "field_position" in fields:
        fields["training_range"] = fields.pop("profile")
    if isinstance(base := fields.get("fitted_base"), Record):
        outputs = np.arange(len(fields["classes_"]))
        fields["fitted_base"] = {
            "classifier": base,
            "classes": outputs,
            "encoded": False,
            "means": None,
        }
    return Record(record.name, fields)


@np.errstate(all="ignore")
def _training_range(old: dict[str, Any]) -> dict[str, Any]:
    """Where the old limits leave one of today's open, it errs on the side of saying nothing."""

    def change(gain: float) -> float:
        """About the largest that gains so much likelihood, be it a shift or a shrinking."""
        return float(max(np.sqrt(2 * gain), np.expm1(min(gain, 4))))

    any_mix, broad_mix, whole = map(change, old["gain"])
    fewest_fields = max(np.sqrt(2 / (old["gain"][-1] - 0.04)), 2)  # it was at least 0.04 + 2 / F²
    chance = old["tie_chance"][0].clip(0.05)
    flat_rows = 1 + np.log(1e-4 / len(chance)) / np.log(chance)
    return {name: old[name] for name in ("measured", "columns", "mean", "scale", "low", "high")} | {
        "narrowest": np.minimum(old["narrowest"][0] / old["scale"], 0.01),
        "flat_rows": np.where(chance < 1, flat_rows.clip(5), np.inf),
        "commonest": np.full(len(chance), np.nan),
        "margin": float(1 + 8 / (fewest_fields - 1) ** 2),
        "whole_rows": 48.0,
        "whole_miss": 1.0,
        "whole_change": whole,
        "broad_change": max(broad_mix, any_mix / 2),
        "group_change": any_mix,
        "row_change": max(any_mix, float(np.sqrt(2 * old["row_gain"]))),
    }
