"""The stages of `model.py`, run from the host on whole tables in padded batches.

Each stage is a program of its own. So training and prediction share what they compile, and the
evidence, which costs the most, sees no padding.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array

from fieldjax.adapt.columns.views import Earlier, Views, context, show
from fieldjax.adapt.drift import revisited
from fieldjax.adapt.evidence import Classifier, Pool
from fieldjax.adapt.memory import Memory
from fieldjax.adapt.model import Adapter, Answer, Rows, Verdict, conclude, explain
from fieldjax.adapt.plan import BATCH_ROWS
from fieldjax.adapt.style.gaussian import StylePrior
from fieldjax.core._batches import Fields, map_fields, map_rows
from fieldjax.core._numerics import full_precision

_SCORED_TOGETHER = 1024  # rows
T = TypeVar("T")


def over_fields(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles `function(shared, *of one field)` for a batch of fields."""

    @jax.jit
    @functools.wraps(function)
    @full_precision
    def mapped(shared: Any, *batch: Any) -> Any:
        one = functools.partial(function, shared)
        if len(jax.tree.leaves(batch)[0]) > 1:
            return jax.vmap(one)(*batch)
        # A batch of one is spared the selects that batched conditions need.
        return jax.tree.map(lambda a: a[None], one(*jax.tree.map(lambda a: a[0], batch)))

    return mapped


def run(
    stage: Callable[..., Any], shared: Any, fields: Fields, rows: Any, width: int, *each: Any
) -> tuple[Any, Any]:
    stage = functools.partial(stage, jax.device_put(shared))
    return map_fields(stage, fields, rows, 4 * width, BATCH_ROWS, each)


@over_fields
def _viewed(views: Views, rows: tuple[Array, Array], real: Array, memory: Memory | None) -> tuple:
    x, seen = rows
    weights, votes = views.informative(x, real, seen)
    return (views.rows(show(x, weights, votes, memory), x), weights, votes), ()


def views_of(
    views: Views, x: np.ndarray, seen: np.ndarray, fields: Fields, memory: Earlier | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """All rows in each view of their own field, and their `Views.informative` weights and votes."""
    return run(_viewed, views, fields, (x, seen), x.shape[1], memory)[0]


def unpadded(rows: T, real: Array) -> T:
    """With weights and votes of 0 in the padding, which repeats a real row."""
    return rows._replace(weights=real * rows.weights, votes=real * rows.votes)  # type: ignore[attr-defined]


@over_fields
def _revisited(shared: tuple[StylePrior, Views], rows: tuple, real: Array, memory: Memory) -> tuple:
    (geometry, views), (x, seen) = shared, rows
    return (), revisited(geometry, x, views.informative(x, real, seen)[0], memory)


def revisit_fields(
    adapter: Adapter, x: np.ndarray, seen: np.ndarray, fields: Fields, memory: Memory
) -> Memory:
    shared, width = (adapter.geometry, adapter.views), max(adapter.geometry.means.shape)
    return run(_revisited, shared, fields, (x, seen), width, memory)[1]


@jax.jit
@full_precision
def _score(classifier: Classifier, rows: tuple[Array, Array]) -> Array:
    return classifier(*rows)


def scores_of(classifier: Classifier, rows: np.ndarray, view: int, outputs: int) -> np.ndarray:
    """A classifier's scores for `rows` [rows, views + 1, features]."""
    score = functools.partial(_score, jax.device_put(classifier))
    given, width = (rows[:, view], context(rows)), 8 * max(rows.shape[2], outputs)
    return map_rows(score, given, width, least=_SCORED_TOGETHER)


def pooled_scores(pool: Pool, rows: np.ndarray, view: int, outputs: int) -> np.ndarray:
    return pool.logits([scores_of(c, rows, view, outputs) for c in pool.classifiers])


@over_fields
def _explained(adapter: Adapter, rows: Rows, real: Array, memory: Memory | None) -> tuple:
    return explain(adapter, unpadded(rows, real), memory)


def _picked(pick: Callable[[Answer, Verdict], tuple], *batch: Any) -> tuple:
    return pick(*_explained(*batch))


def explain_fields(
    adapter: Adapter,
    rows: Rows,
    fields: Fields,
    pick: Callable[[Answer, Verdict], tuple],
    memory: Memory | None = None,
) -> tuple[Any, Any]:
    """What `pick` takes from each batch, by row and by field. The rest is never fetched.

    On several devices each new `pick` is compiled, so it must not be a lambda.
    """
    stage = functools.partial(_picked, pick)
    return run(stage, adapter, fields, rows, max(adapter.geometry.means.shape), memory)


@over_fields
def _concluded(adapter: Adapter, rows: tuple, real: Array, memory: Memory | None) -> tuple:
    return conclude(adapter, unpadded(rows[0], real), rows[1], memory), ()


def conclude_fields(
    adapter: Adapter, rows: Rows, fields: Fields, answer: Answer, memory: Memory | None = None
) -> np.ndarray:
    known = rows.known if (rows.known >= 0).any() else None
    if known is None and adapter.chain is None and adapter.label_prior is None:
        return answer.log_probabilities
    given = rows._replace(evidence=None, known=known, links=answer.links), answer.log_probabilities
    return run(_concluded, adapter, fields, given, max(adapter.geometry.means.shape), memory)[0]
