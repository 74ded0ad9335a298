"""Records up to version 4, whose blend was a mixture of experts, as those of version 5.

The first expert was for the fixed mix, and the weights that a table learned for it carry over. The
others, and the gates that chose among them, could erase a field's rare rows. Today's prior replaces
them, with its first gate moved as far as the table had moved the old one.
"""

from collections import defaultdict
from typing import Any

import numpy as np

from fieldjax.adapt.blend import HELD_OPEN, Terms
from fieldjax.adapt.blend.prior import PRIOR
from fieldjax.adapt.memory import Comparison
from fieldjax.core._archive import Record

# The old statistics of a typical whole field, and the old prior's first gate for that field.
_TYPICAL = {"evidence likeness": -0.25, "free likeness": -0.25, "sharpening": 0.04, "sharing": 0.9}
_TYPICAL_GATE = 0.66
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
        fixed_likelihood=old["fixed likelihood"] + raw,
        standardised_likelihood=old["scaled likelihood"] + scaled,
        fixed_mix=old["fixed mix"] + raw,
        standardised_mix=old["scaled mix"] + scaled,
    )


def _blend(old: dict[str, Any]) -> dict[str, Any]:
    new = vars(PRIOR) | {"single": np.asarray(old["single"][0])}
    fixed = _fixed_weights(_by_name(old["terms"], old["weights"][0]))
    new["weights"] = np.array([fixed, PRIOR.weights[1]], np.float32)
    if not old["gates"].any():  # a declared mix held the gate open
        held = np.full(2, HELD_OPEN, np.float32)
        return new | {"gates": 0 * PRIOR.gates, "biases": held, "log_half_size": held[0, ...]}
    gate = _by_name(old["statistics"], old["gates"][0])
    typical = old["biases"][0] + sum(gate[name] * value for name, value in _TYPICAL.items())
    return new | {"biases": PRIOR.biases + np.array([typical - _TYPICAL_GATE, 0], np.float32)}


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
                "comparison": Record("comparison", vars(Comparison.none(0 * old["reach"]))),
            }
            return Record("signs", signs)
        case "stream_state" if old["work"]:
            *work, turn = old["work"]
            unseen = vars(Comparison.none(0 * old["weights"])).values()
            more = {"work": (*work, *unseen, turn), "seen": np.ones_like(old["weights"])}
            return Record(record.name, old | more)
        case "stream_state" | "window":
            return Record(record.name, old | {"seen": np.ones_like(old["weights"])})
    return record
