"""What is known of a source beside its rows at hand: from a profile, or from its other sessions."""

import dataclasses
import hashlib
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fieldjax.adapt.answers.batches import NewRows, classified
from fieldjax.adapt.blend.inputs import signs_by_row
from fieldjax.adapt.drift import DRIFT, faded
from fieldjax.adapt.memory import Memory
from fieldjax.adapt.model import FieldModel, as_log_probabilities
from fieldjax.adapt.moments import group_sums
from fieldjax.adapt.stages import over_fields, run
from fieldjax.adapt.style.gaussian import StylePrior
from fieldjax.core._batches import Fields, take
from fieldjax.core._pytree import pytree, static


@pytree
class Profile:
    """What one model has learned about one source. It holds sums, and no rows."""

    memory: Any
    model: str = static()  # a digest, so that no other model takes it


def digest(model: Any) -> str:
    parts = model.embedding.mean, model.embedding.scale, *model.fingerprint
    return hashlib.sha256(b"".join(np.asarray(a).tobytes() for a in parts)).hexdigest()[:16]


def memory_in(profile: Any, model: Any) -> Any:
    if not isinstance(profile, Profile):
        raise TypeError(
            f"A profile must come from model.profile, and not be a {type(profile).__name__}."
        )
    if profile.model != digest(model):
        raise ValueError("This profile was made by another model. Make it again with this one.")
    return profile.memory


def stacked(memories: Sequence[Any], places: np.ndarray) -> Any:
    """For each field, the memory at its place, or an empty one for -1."""
    nothing = jax.tree.map(np.zeros_like, memories[0])
    return take(jax.tree.map(lambda *a: np.stack(a), *memories, nothing), places)


def from_profile(model: FieldModel, memory: Memory) -> Memory:
    """Where training had sessions, they show how far a source drifts."""
    between_sessions = 0 if model.levels is None else model.levels.nested[1:].sum()
    return faded(memory, DRIFT.least + between_sessions)


@over_fields
def _remembered(geometry: StylePrior, rows: tuple, weights: Array) -> tuple:
    x, votes, evidence, known, log_p, misfit, comparison, median = rows
    signs = signs_by_row(
        geometry, x, as_log_probabilities(evidence)[0], known, misfit.T, comparison
    )
    return (), Memory.of(x, weights * votes, jnp.exp(log_p), median, signs)


def remember(model: FieldModel, table: NewRows, fields: Fields) -> Memory:
    """Of each of these `fields`, which lie within those that `table` is classified by."""
    geometry, total = model.adapter.geometry, None
    for part, found in classified(model, table):
        rows, answer = found.rows, found.answer
        given = (
            rows.x,
            rows.votes * answer.belongs,
            rows.evidence,
            rows.known,
            answer.log_probabilities,
            answer.misfit,
            answer.comparison,
            found.median,
        )
        own = Fields.numbered(fields.of_row[part.index[: part.own]])
        some = run(
            _remembered, geometry, own, take(given, np.arange(part.own)), max(geometry.means.shape)
        )[1]
        some = added_up(some, own.ids, len(fields.ids))
        total = some if total is None else total + some
    assert total is not None
    return total


def added_up(memories: Any, group: np.ndarray, count: int) -> Any:
    def add(a: np.ndarray) -> np.ndarray:
        return group_sums(a.reshape(len(a), -1), group, count).reshape(count, *a.shape[1:])

    return jax.tree.map(add, memories)


def with_siblings(model: FieldModel, table: NewRows) -> NewRows:
    """`table`, where each field also remembers the others of its outer groups.

    A first pass takes each outermost group as one field. What it finds of the other sessions then
    counts for as much as the sizes of the levels allow.
    """
    fields, levels = table.fields, model.levels
    if fields is None or levels is None or len(fields.levels) != len(levels.nested):
        return table
    if model.adapter.one_class:  # its siblings may have other labels
        return table
    ids = np.stack([level.of_row[fields.first] for level in fields.levels], 1)
    nests = [
        np.unique(ids[:, : k + 1], axis=0, return_inverse=True)[1] for k in range(ids.shape[1])
    ]
    if nests[0].max() + 1 == len(fields.first):
        return table
    memory = (
        None
        if table.memory is None
        else take(table.memory, np.unique(nests[0], return_index=True)[1])
    )
    own = remember(
        model, dataclasses.replace(table, fields=fields.levels[0], memory=memory), fields
    )
    within = [take(added_up(own, nest, nest.max() + 1), nest) for nest in nests]
    memory = table.memory
    for k in range(len(nests) - 1):
        others = jax.tree.map(np.subtract, within[k], within[k + 1])
        count = np.bincount(nests[k])[nests[k]] - np.bincount(nests[k + 1])[nests[k + 1]]
        others = dataclasses.replace(others, counts=others.counts.clip(0))
        between = levels.nested[k + 1 :].sum() * (1 + 1 / np.maximum(count, 1, dtype="f4"))
        others = faded(others, DRIFT.least + between)
        memory = others if memory is None else memory + others
    return dataclasses.replace(table, memory=memory)
