"""Records up to version 4, whose blend was a mixture of experts, as those of version 5.

The first expert was for the fixed mix and the last for a free one. The weights that a table learned
for them carry over. The experts between them, and the gates, could erase a field's rare rows. The
prior's gates replace them.
"""

from collections import defaultdict
from typing import Any

import numpy as np

from fieldjax.classify._blend import HELD_OPEN, Terms
from fieldjax.classify._blend_prior import PRIOR
from fieldjax.core._archive import Record

# No held-out fields are left to fit the first gate to. So it moves from the prior as a fit would
# for a typical table, which changes few labels of whole fields and keeps steep ones safe.
_STEEPER, _OPENER = 2.0, 1.0
_USUAL_SPREAD = 0.8


def _by_name(functions: tuple[Record, ...], values: np.ndarray) -> dict[str, float]:
    named: dict[str, float] = defaultdict(float)
    for function, value in zip(functions, values, strict=True):
        named[function.fields["name"]] += value
    return named


def _fixed_weights(old: dict[str, float]) -> Terms:
    """A run's posterior was the sum of its evidence, its likelihood and its mix."""
    raw, scaled = old["raw posterior"], old["scaled posterior"]
    if raw + scaled:  # these runs take the share of the terms that are gone
        factor = 1 + (old["aligned posterior"] + old["fixed neighbours"]) / (raw + scaled)
        raw, scaled = factor * raw, factor * scaled
    return Terms(
        evidence=old["evidence"] + old["raw evidence"] + raw,
        standardised_evidence=old["scaled evidence"] + old["aligned evidence"] + scaled,
        rarity=old["rarity"] - old["training mix"],
        fixed_likelihood=old["fixed likelihood"] + raw,
        standardised_likelihood=old["scaled likelihood"] + scaled,
        fixed_mix=old["fixed mix"] + raw,
        standardised_mix=old["scaled mix"] + scaled,
    )


def _free_weights(old: dict[str, float]) -> Terms:
    """The evidence keeps enough weight, and the mix gets too little, to overturn a clear row."""
    return Terms(
        evidence=max(old["evidence"] + old["raw evidence"], Terms(*PRIOR.weights[1]).evidence),
        standardised_evidence=old["scaled evidence"],
        rarity=old["rarity"] - old["training mix"],
        free_mix=min(old["free mix"], 1),
        free_likelihood=old["free likelihood"],
    )


def _blend(old: dict[str, Any]) -> dict[str, Any]:
    new = vars(PRIOR) | {"single": np.asarray(old["single"][0])}
    fixed, free = (_by_name(old["terms"], old["weights"][expert]) for expert in (0, -1))
    new["weights"] = np.array([_fixed_weights(fixed), _free_weights(free)], np.float32)
    if not old["gates"].any():  # a declared mix held the gate open
        held = np.full(2, HELD_OPEN, np.float32)
        return new | {"gates": 0 * PRIOR.gates, "biases": held, "log_half_size": held[0, ...]}
    steeper = np.array([_STEEPER, 1], np.float32)
    biases = steeper * PRIOR.biases + np.array([_OPENER, 0], np.float32)
    return new | {"gates": steeper[:, None] * PRIOR.gates, "biases": biases}


def migrate(record: Record) -> Record:
    old = record.fields
    match record.name:
        case "blend":
            return Record("blend", _blend(old))
        case "adapter":
            return Record("adapter", old | {"usual_spread": np.float32(_USUAL_SPREAD)})
        case "regression_adaptation":  # without a direction, every move of a source counts as drift
            return Record(record.name, old | {"target_direction": 0 * old["usual_variances"]})
        case "signs":
            signs = {
                "log_evidence": old["log_evidence"],
                "probabilities": old["probabilities"][..., 0, :],
                "log_misfit": old["raw_log_misfit"],
                "reach": old["reach"],
                "comparison": None,
            }
            return Record("signs", signs)
        case "stream_state" | "window":
            return Record(record.name, old | {"seen": np.ones_like(old["weights"])})
    return record
