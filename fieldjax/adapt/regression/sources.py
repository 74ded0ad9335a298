"""What a regressor knows of a source beside its rows at hand: a profile, or its other sessions."""

import dataclasses

import jax
import numpy as np

from fieldjax.adapt.answers.batches import NewRows
from fieldjax.adapt.answers.profiles import added_up
from fieldjax.adapt.moments import group_means
from fieldjax.adapt.regression.answers import basis_size, explain_fields, prepared
from fieldjax.adapt.regression.memory import RegressionMemory
from fieldjax.adapt.regression.model import RegressionModel
from fieldjax.adapt.training.table import TrainingTable
from fieldjax.core._batches import Fields, take

_KINSHIP = 0.95  # between two visits, where training had no sessions to show it
_MOST_ROWS = 160  # that an earlier visit counts for, as a source drifts a little in any case
_MOST_NUMBERS = 2**22  # in the training sources' profiles together


def remember(model: RegressionModel, table: NewRows, learns: bool = True) -> RegressionMemory:
    """Of each field, stacked. Unless it `learns`, there are lessons only if a target is known."""
    assert table.fields is not None
    total = None
    for part, rows, _, memory in prepared(model, table, learns):
        parts = model.adaptation, model.effects, rows, part.fields, memory
        _, some = explain_fields(*parts, lambda found: ((), found.memory), part.own)
        first = np.unique(part.fields.of_row, return_index=True)[1]
        some = added_up(some, table.fields.of_row[part.index[first]], len(table.fields.ids))
        total = some if total is None else total + some
    assert total is not None
    return total


def remember_sources(model: RegressionModel, table: TrainingTable) -> RegressionMemory | None:
    """In the order of the sources' numbers. Their lessons are what the final model still misses."""
    given, sources = table.given, Fields.numbered(table.given.field[:, 0])
    if not 1 < len(sources.ids) <= _MOST_NUMBERS / basis_size(model.effects) ** 2:
        return None
    ids = given.field if model.levels else None
    return remember(
        model, NewRows(given.x, sources, given.y, given.time, given.evidence, None, ids)
    )


def kinship_of(misses: np.ndarray, rows: np.ndarray, table: TrainingTable) -> np.float32:
    """The correlation of the mean `misses` between two fields of one source."""
    fields = Fields.numbered(table.field[rows])
    offsets = group_means(misses[:, None], fields.of_row, len(fields.ids))[:, 0]
    source = table.source[rows][np.unique(fields.of_row, return_index=True)[1]]
    pairs = np.bincount(source) @ (np.bincount(source) - 1)
    if not pairs:
        return np.float32(_KINSHIP)
    products = (np.bincount(source, offsets) ** 2).sum() - offsets @ offsets
    return np.float32(np.clip(products / pairs / (np.mean(offsets**2) + 1e-12), 0, _KINSHIP))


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
    outer = fields.levels[0].of_row[np.unique(fields.of_row, return_index=True)[1]]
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
