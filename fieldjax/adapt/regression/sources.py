"""What a regressor knows of a source beside its rows at hand: a profile, or its other sessions."""

import dataclasses

import jax
import numpy as np

from fieldjax.adapt.answers.batches import NewRows
from fieldjax.adapt.answers.profiles import added_up
from fieldjax.adapt.regression.answers import explain_fields, prepared
from fieldjax.adapt.regression.memory import RegressionMemory
from fieldjax.adapt.regression.model import Found, RegressionModel
from fieldjax.core._batches import take

_MOST_ROWS = 160  # that an earlier visit counts for, as a source drifts a little in any case


def _memory(found: Found) -> tuple:
    return (), found.memory


def remember(model: RegressionModel, table: NewRows, learns: bool = True) -> RegressionMemory:
    """Of each field, stacked. Unless it `learns`, there are lessons only if a target is known."""
    assert table.fields is not None
    total = None
    for part, rows, _, memory in prepared(model, table, learns):
        parts = model.adaptation, model.effects, rows, part.fields, memory
        _, some = explain_fields(*parts, _memory, part.own)
        some = added_up(
            some, table.fields.of_row[part.index[part.fields.first]], len(table.fields.ids)
        )
        total = some if total is None else total + some
    assert total is not None
    return total


def faded(model: RegressionModel, memory: RegressionMemory, kinship: float) -> RegressionMemory:
    """As far as it speaks of another field, whose effects have this correlation with its own."""
    between_sessions = 0 if model.levels is None else model.levels.nested[1:].sum()
    kept = 1 / (1 + memory.size * (1 / _MOST_ROWS + between_sessions))
    lessons = memory.lessons and memory.lessons.passed_on(kinship)
    return dataclasses.replace(memory.with_rows_times(np.float32(kept)), lessons=lessons)


def with_siblings(model: RegressionModel, table: NewRows) -> NewRows:
    """`table`, where each field also remembers the others of its outermost group."""
    fields = table.fields
    if fields is None or model.levels is None or len(fields.levels) != len(model.levels.nested):
        return table
    outer = fields.levels[0].of_row[fields.first]
    if (count := outer.max() + 1) == len(outer):
        return table
    # A lesson passes from a session to its source, and from there to the other sessions.
    own, to_source = remember(model, table, learns=False), float(model.kinship) ** 0.5
    if lessons := own.lessons:  # each session keeps its own level
        lessons = dataclasses.replace(lessons, levels=0 * lessons.ones, ones=0 * lessons.ones)
        own = dataclasses.replace(own, lessons=lessons.passed_on(to_source))
    others = jax.tree.map(np.subtract, take(added_up(own, outer, count), outer), own)
    others = faded(model, dataclasses.replace(others, size=others.size.clip(0)), to_source)
    return dataclasses.replace(table, memory=others + table.memory if table.memory else others)
