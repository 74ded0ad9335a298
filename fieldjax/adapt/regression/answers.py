"""Regresses a table of many fields from the host, and reads intervals and suggestions off them."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from fieldjax.adapt.answers.batches import NewRows, Part, embedded, in_parts, memory_of
from fieldjax.adapt.hashes import row_hashes
from fieldjax.adapt.moments import group_sums
from fieldjax.adapt.regression.adaptation import Adaptation
from fieldjax.adapt.regression.drift import revisited
from fieldjax.adapt.regression.effects import Effects
from fieldjax.adapt.regression.memory import RegressionMemory
from fieldjax.adapt.regression.model import Answer, Found, RegressionModel, Rows, explain
from fieldjax.adapt.stages import over_fields, pooled_scores, run, unpadded, views_of
from fieldjax.core._batches import Fields, place, take

_CANDIDATES = 512  # rows of a field, among which some are suggested
Pick = Callable[[Found], tuple[Any, Any]]  # what to fetch of a batch, by row and by field


class Prepared(NamedTuple):
    """A `Part` of a table, ready for `explain_fields`."""

    part: Part
    rows: Rows
    viewed: np.ndarray
    memory: RegressionMemory | None


@over_fields
def _explained(
    parts: tuple[Adaptation, Effects], given: tuple[Rows, Array], weights: Array, memory: Any
) -> Found:
    return explain(*parts, unpadded(given[0], weights), weights, memory, given[1])


def _picked(pick: Pick, *batch: Any) -> tuple[Any, Any]:
    return pick(_explained(*batch))


# These stand at the top level since, on several devices, each new `Pick` is compiled.
def _answer(found: Found) -> tuple:
    return found.answer, ()


def _changes(found: Found) -> tuple:
    return (found.adapted.change, found.effect), found.adapted.narrow


def _wholeness(found: Found) -> tuple:
    return (), found.reading.trust * (1 - found.adapted.narrow)


def _doubts(found: Found) -> tuple:
    return found.doubts, ()


def explain_fields(
    adaptation: Adaptation,
    effects: Effects,
    rows: Rows,
    fields: Fields,
    memory: RegressionMemory | None = None,
    pick: Pick = _answer,
    own: int | None = None,
) -> tuple[Any, Any]:
    """What `pick` takes. Only the first rows, so many of them as are `own`, are remembered."""
    is_own = (np.arange(len(rows.x)) < (own or len(rows.x))).astype(np.float32)
    stage, width = functools.partial(_picked, pick), basis_size(effects)
    if rows.known is not None or memory is not None:  # even a short field then has a square matrix
        width *= 4
    return run(stage, (adaptation, effects), fields, (rows, is_own), width, memory)


def basis_size(effects: Effects) -> int:
    return 2 + len(effects.slopes) + 2 * effects.frequencies.shape[1]


def prepared(model: RegressionModel, table: NewRows, learns: bool = False) -> Iterator[Prepared]:
    """The table in parts. A model that `learns` takes lessons even if no target is known."""
    learns = learns or (table.fields is not None and bool(table.is_known.any()))
    for part in in_parts(table, model.ordered, basis_size(model.effects)):
        (x, seen), memory = embedded(model, table, part.index), memory_of(table, part)
        memory = memory and revisited(model, x, seen, part.fields, memory)
        viewed, weights, votes = views_of(model.views, x, seen, part.fields, memory)
        if table.evidence is None:
            by_view = enumerate(model.evidence)
            pooled = sum(pooled_scores(pool, viewed, view, 1) for view, pool in by_view)
        else:
            pooled = model.target.scores(table.evidence[part.index, None]).repeat(3, 1)
        known = model.target.scores(table.known[part.index]).astype("f4") if learns else None
        rows = Rows(x, weights, votes, np.asarray(pooled, np.float32), known, part.links)
        yield Prepared(part, rows, viewed, memory)


def for_each_row(
    model: RegressionModel,
    table: NewRows,
    pick: Pick,
    then: Callable[[Prepared, Any, Any], Any] = lambda _, by_row, __: by_row,
) -> Any:
    """What `then` makes of a part and what was picked, by row, in the caller's order."""
    result, parts = None, (model.adaptation, model.effects)
    for ready in prepared(model, table):
        part = ready.part
        by_row, by_field = explain_fields(*parts, ready.rows, part.fields, ready.memory, pick)
        by_field = take(by_field, part.fields.of_row)
        result = place(result, len(table.x), part.index[: part.own], then(ready, by_row, by_field))
    return result


def regress_fields(model: RegressionModel, table: NewRows) -> Answer:
    """In standard scores of the target."""
    return for_each_row(model, table, _answer)


def predictions(model: RegressionModel, answer: Answer, known: np.ndarray) -> np.ndarray:
    """In the target's units, with the `known` targets in their rows."""
    if not (is_finite := np.isfinite(answer.mean + answer.variance)).all():
        raise ValueError(f"Row {is_finite.argmin()} is too far from training to score in float32.")
    values = model.target.values(answer.mean.clip(*model.target.span))
    return np.where(np.isnan(known), values, known)


def intervals(
    model: RegressionModel, answer: Answer, known: np.ndarray, coverage: float
) -> np.ndarray:
    """[rows, 2]. They are infinite where too few rows were held out to show that `coverage`."""
    middle, target = predictions(model, answer, known), model.target
    reach = model.surprises[int((1 - coverage) * (len(model.surprises) - 1) + 1e-6)]
    reach = np.outer(reach * np.sqrt(answer.variance), [-1, 1]) if target.scale else np.zeros(2)
    ends = target.values(answer.mean.clip(*target.span)[:, None] + reach)
    return np.where(np.isnan(known)[:, None], ends, middle[:, None])


def diagnostics(model: RegressionModel, table: NewRows) -> dict[str, np.ndarray]:
    """By row. Changes are in the target's units."""

    def then(ready: Prepared, changes: tuple, narrow: np.ndarray) -> dict[str, np.ndarray]:
        rows, fields, target = ready.rows, ready.part.fields, model.target
        steps = np.cumsum([rows.pooled[:, 0], *changes], 0).clip(*target.span)
        change, offset = np.diff(target.values(steps), axis=0)
        styles = group_sums(rows.weights[:, None] * rows.x, fields.of_row, len(fields.ids))
        styles /= np.bincount(fields.of_row, rows.weights)[:, None]
        size = np.sqrt((styles**2).mean(1))[fields.of_row] / model.usual_style
        return {"style_size": size, "narrow": narrow, "change": abs(change), "offset": offset}

    return for_each_row(model, table, _changes, then) | {"known": table.is_known}


def cleaned(model: RegressionModel, table: NewRows) -> np.ndarray:
    """The embedding's scores, standardised within each field as far as its answers rest on that."""

    def then(ready: Prepared, _: tuple, whole: np.ndarray) -> np.ndarray:
        move = ready.viewed[:, len(model.views) - 1] - ready.rows.x
        return np.minimum(model.standardising * whole, 1)[:, None] * move

    embedding, moves = model.embedding, for_each_row(model, table, _wholeness, then)
    scores = embedding.filled_scores(table.x)
    scores[:, embedding.kept] += moves if embedding.axes is None else moves @ embedding.axes.T
    return scores


def suggestions(model: RegressionModel, table: NewRows, n: int) -> np.ndarray:
    """For each field in turn, the `n` unknown rows whose targets would teach it the most."""
    assert table.fields is not None
    doubts, chosen = for_each_row(model, table, _doubts), []
    for rows in table.fields.rows():
        rows = rows[~table.is_known[rows]]
        rows = rows[np.argsort(row_hashes(table.x[rows]))[: max(_CANDIDATES, n)]]
        chosen.append(rows[_most_telling(doubts[rows] / model.effects.noise, n)])
    return np.concatenate(chosen)


def _most_telling(doubts: np.ndarray, n: int) -> np.ndarray:
    """One at a time, the row that takes the most from the variances of all (A-optimal design)."""
    covariance, chosen = doubts.astype(float) @ doubts.T, np.zeros(min(n, len(doubts)), int)
    for k in range(len(chosen)):
        variances = np.diagonal(covariance) + 1
        worth = (covariance**2).sum(1) / variances
        worth[chosen[:k]] = -1
        chosen[k] = best = worth.argmax()
        covariance = covariance - np.outer(covariance[best], covariance[best]) / variances[best]
    return chosen
