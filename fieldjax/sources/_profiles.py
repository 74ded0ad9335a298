"""What is known of a source beside its rows at hand: from a profile, or from its other fields."""

import hashlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from fieldjax.core._batches import Fields, take
from fieldjax.core._groups import group_sums, numbered
from fieldjax.core._pytree import Leaf, pytree, static
from fieldjax.sources._fields import SourceModel, SufficientStats, batched
from fieldjax.sources._tables import NewTable, check_finite, split_table


@pytree
class Profile:
    """What one model has learned about one source. It holds sums over rows, and no rows.

    Make one with `FieldClassifier.profile`, `FieldRegressor.profile` or a stream's `profile`, and
    pass it back as `profiles=` or to `stream`. `save` and `load` take it.

    Attributes:
      stats: the sums.
      model: a digest of the model that made it. Any other model refuses it.
    """

    stats: Leaf
    model: str = static()


def model_digest(model: SourceModel) -> str:
    parts = model.embedding.mean, model.embedding.scale, *model.fingerprint
    return hashlib.sha256(b"".join(np.asarray(a).tobytes() for a in parts)).hexdigest()[:16]


def stack_profiles(
    model: SourceModel, profiles: Sequence[Profile], places: np.ndarray
) -> SufficientStats:
    """For each field, the profile at its place or none for -1, as it holds for a later visit."""
    digest = model_digest(model)
    for profile in profiles:
        if not isinstance(profile, Profile):
            kind = type(profile).__name__
            raise TypeError(f"A profile must come from model.profile, and not be a {kind}.")
        if profile.model != digest:
            raise ValueError("This profile was made by another model. Make it again with this one.")
    stats = [profile.stats for profile in profiles]
    nothing = jax.tree.map(np.zeros_like, stats[0])
    stacked = take(jax.tree.map(lambda *a: np.stack(a), *stats, nothing), places)
    # Where training had sessions, they show how far a source drifts.
    return model.fade(stacked, 0 if model.levels is None else model.levels.nested[1:].sum())


def summarise_table(model: SourceModel, table: NewTable, by: Fields) -> Any:
    """The stacked `SufficientStats` of each group of `by`, which need not be the table's fields."""
    total = None
    for part in split_table(model, table):
        assert part.fields is not None
        run = batched(part.fields, width=model.width, extras=model.summary_extras)
        own = np.arange(part.own)
        rows, result = take(model.answer(part.rows, part.earlier, run), own)
        check_finite(result[0], part.positions[own])
        # The pieces of a long field stay apart, so that no batch is larger than theirs.
        group = by.of_row[part.positions[own]]
        cells = Fields.numbered(numbered(np.c_[part.fields.of_row[own], group]))
        stats = model.summarise(rows, result, batched(cells, width=model.width))
        stats = sum_by_group(stats, group[cells.first], len(by.ids))
        total = stats if total is None else total + stats
    return total


def sum_by_group(stacked: Any, group: np.ndarray, count: int) -> Any:
    """Adds up stacked statistics within each of `count` groups."""

    def add(a: np.ndarray) -> np.ndarray:
        return group_sums(a.reshape(len(a), -1), group, count).reshape(count, *a.shape[1:])

    return jax.tree.map(add, stacked)


def with_siblings(
    model: SourceModel, table: NewTable, first_pass: Callable[[Any, NewTable], Any]
) -> NewTable:
    """`table`, where each field also knows the other fields of its outer groups.

    `first_pass(model, table)` gives what each field says about its source. That then counts for as
    much as the sizes of the levels between two fields allow.
    """
    fields, levels = table.fields, model.levels
    if fields is None or levels is None or len(fields.levels) != len(levels.nested):
        return table
    ids = np.stack([level.of_row[fields.first] for level in fields.levels], 1)
    nests = [numbered(ids[:, : k + 1]) for k in range(ids.shape[1])]
    if model.one_class or nests[0].max() + 1 == len(ids):  # siblings may have other labels
        return table
    own, profiles = first_pass(model, table), table.profiles
    within = [take(sum_by_group(own, nest, nest.max() + 1), nest) for nest in nests]
    for k, (outer, inner) in enumerate(itertools.pairwise(nests)):
        others = jax.tree.map(np.subtract, within[k], within[k + 1])
        count = np.bincount(outer)[outer] - np.bincount(inner)[inner]
        variance = levels.nested[k + 1 :].sum() * (1 + 1 / np.maximum(count, 1, dtype="f4"))
        others = model.fade(others, variance, of_source=True)
        profiles = others if profiles is None else profiles + others
    return replace(table, profiles=profiles)
