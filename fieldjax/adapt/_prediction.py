"""Classifies a table of many fields, by the stages of `classify_field`, in padded batches."""

import dataclasses
import functools
from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fieldjax.adapt._absent import without_columns
from fieldjax.adapt._evidence import KernelRidge, score, suits_numpy
from fieldjax.adapt._explanation import Explanation, explain
from fieldjax.adapt._hypotheses import Rows
from fieldjax.adapt._markov import links_of
from fieldjax.adapt._model import FieldModel, classify_rows, conclude, evidence_in_views
from fieldjax.adapt._neighbours import BLOCK
from fieldjax.adapt._outputs import Classified
from fieldjax.adapt._stages import view_batch, width
from fieldjax.adapt._table import row_hashes
from fieldjax.core._arrays import USED_ONCE, in_numpy, numpy_if, xp
from fieldjax.core._batches import Fields, map_fields, map_rows, place
from fieldjax.core._compile import lean_jit
from fieldjax.core._numerics import full_precision
from fieldjax.core._status import Status
from fieldjax.core._threads import one_blas_thread

_LONGEST = 2**15  # rows that show a style as well as any more would. A longer field goes in parts.
_SHARED_KNOWN = 256  # known rows that every part of a long field sees
# NumPy takes a job of so many features and scores in about a tenth of a second. Where no later call
# would repay a compilation, it takes so many rows in the time of one.
_SMALL, _ROWS_USED_ONCE = 2**15, 2**13

Output = Callable[[FieldModel, Classified], Any]


@dataclasses.dataclass(frozen=True)
class NewRows:
    """Rows to classify, in the caller's order and units."""

    x: np.ndarray
    fields: Fields | None
    known: np.ndarray
    time: np.ndarray | None = None
    evidence: np.ndarray | None = None


class _Batch(NamedTuple):
    """[fields, rows, ...]. What is None is left out of the program."""

    x: Any  # embedded
    known: Any
    links: Any
    evidence: Any
    columns: Any


def _evidence_batch(model: FieldModel, views: Array, given: Array | None, weights: Array) -> Array:
    """Of all the batch's rows as one table. Compiled kernels, being dear, skip its padded end."""
    count = xp.where(weights.ravel() > 0, xp.arange(weights.size) + 1, 0).max()

    def score_real(classifier: Any, rows: tuple[Array, Array]) -> Array:
        if in_numpy() or not isinstance(classifier, KernelRidge):
            return score(classifier, rows)
        size = min(classifier.tile_rows(), weights.size)

        def add(k: Array, scores: Array) -> Array:
            chunk = jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, k * size, size), rows)
            return lax.dynamic_update_slice_in_dim(scores, score(classifier, chunk), k * size, 0)

        zeros = jnp.zeros((weights.size, len(model.log_class_weights)), views.dtype)
        return lax.fori_loop(0, -(-count // size), add, zeros)

    rows, given = jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:]), (views, given))
    found = evidence_in_views(model, rows, given, score_real)
    return found.reshape(*weights.shape, *found.shape[1:])


@lean_jit(static_argnums=0)
@full_precision
def _classify_batch(output: Output, model: FieldModel, batch: _Batch, weights: Array) -> tuple:
    def one_field(found: Explanation, rows: _Batch, independence: Array, weights: Array) -> tuple:
        chain, basis = model.adapter.chain, model.adapter.prior().basis
        labelled = None if rows.known is None else (rows.x @ basis, rows.known)
        answer, fixed_mix = conclude(model.blend, model.adapts, chain, found, labelled, weights)
        parts = rows.x, rows.columns, weights * independence, answer, found, fixed_mix
        return output(model, Classified(*parts)), found.info.status

    views, _ = view_batch(model.reference, batch.x, weights)
    evidence = _evidence_batch(model, views.rows, batch.evidence, weights)
    known = xp.full(weights.shape, -1, "int32") if batch.known is None else batch.known
    explain_all = xp.over_fields(functools.partial(explain, model.blend.names), model.adapter)
    found = explain_all(Rows(views, evidence, known, batch.links), weights)
    return xp.vmap(one_field)(found, batch, views.independence, weights)


def _is_small(model: FieldModel, rows: int, longest: int = 1) -> bool:
    """Whether the job suits NumPy, which takes up to four times as long as a compiled program."""
    classes, features = model.adapter.priors.means.shape[1:]
    classifiers = (type(c) for pool in model.evidence for c in pool.classifiers)
    is_quick = rows <= _ROWS_USED_ONCE if USED_ONCE.get() else rows * (classes + features) <= _SMALL
    return is_quick and longest <= BLOCK and suits_numpy(classes, classifiers)


def _parts(table: NewRows, fields: Fields, ordered: bool) -> tuple[np.ndarray, np.ndarray]:
    """Row numbers, by field, and the part of its field that each is in.

    After all rows come some known ones again, for the other parts of their long fields.
    """
    within = np.arange(len(table.x)) if table.time is None else table.time
    # Rounding can tip a near tie, so rows without an order take that of their values.
    rows = np.lexsort((within if ordered else row_hashes(table.x), fields.of_row))
    field, counts = fields.of_row[rows], -(-fields.sizes // _LONGEST)
    rank = np.arange(len(rows)) - (np.cumsum(fields.sizes) - fields.sizes)[field]
    first = np.cumsum(counts) - counts
    part = first[field] + rank * counts[field] // fields.sizes[field]
    pairs = [(rows, part)]
    for long in np.flatnonzero(counts > 1):
        known = np.flatnonzero((field == long) & (table.known[rows] >= 0))
        known = known[:: len(known) // _SHARED_KNOWN + 1]
        for k in first[long] + np.arange(counts[long]):
            others = rows[known[part[known] != k]]
            pairs.append((others, np.full(len(others), k)))
    return np.concatenate([rows for rows, _ in pairs]), np.concatenate([k for _, k in pairs])


def _by_absence(absent: np.ndarray, field: np.ndarray) -> list[tuple[np.ndarray, Any]]:
    """Each set of absent columns, and the rows of the fields that lack just those."""
    if not absent.any():
        return [(absent[0], slice(None))]
    sets, of_field = np.unique(absent, axis=0, return_inverse=True)
    rows, ends = np.argsort(of_field[field], kind="stable"), np.cumsum(np.bincount(of_field[field]))
    return list(zip(sets, np.split(rows, ends[:-1]), strict=True))


@one_blas_thread()
def classify_fields(
    model: FieldModel, table: NewRows, output: Output, with_columns: bool = False
) -> tuple[Any, np.ndarray]:
    """The `output` for each row, in the caller's order, and each field's status.

    Without fields, each row is one of its own.
    """
    n, ordered = len(table.x), model.adapter.chain is not None
    fields = table.fields or Fields(np.arange(n), np.arange(n))
    rows, part = _parts(table, fields, ordered)
    links = np.zeros(len(rows), np.float32)
    if ordered:
        links[:n] = links_of(np.arange(n) if table.time is None else table.time[rows[:n]], part[:n])
    x, known = table.x[rows], table.known[rows] if (table.known >= 0).any() else None
    evidence = None if table.evidence is None else table.evidence[rows]
    columns = model.embedding.scores(x) if with_columns else None
    batch = _Batch(model.embedding(x), known, links, evidence, columns)
    result, statuses = None, np.zeros(len(rows), int)
    lacking = model.embedding.absent(table.x, fields.of_row)
    for absent, some in _by_absence(lacking, fields.of_row[rows]):
        parts, chosen = Fields(*np.unique(part[some], return_inverse=True)), itemgetter(some)
        with numpy_if(_is_small(model, len(parts.of_row), parts.sizes.max())):
            reduced = _on_device(without_columns(model, absent), len(parts.ids) > 1)
            run = functools.partial(_classify_batch, output, reduced)
            found, status = map_fields(
                run, parts, jax.tree.map(chosen, batch), width(model.adapter)
            )
        result = place(result, len(rows), chosen(np.arange(len(rows))), found)
        statuses[some] = status[parts.of_row]

    # Soft labels that still drift a little at the last step are no cause for a warning.
    failed = np.bincount(fields.of_row[rows], statuses == Status.NOT_FINITE) > 0
    back = np.empty(n, int)
    back[rows[:n]] = np.arange(n)
    return jax.tree.map(lambda a: a[back], result), failed * Status.NOT_FINITE


def _on_device(model: FieldModel, reused: bool = True) -> FieldModel:
    """Without the parts that only the host uses. A single call copies its arguments quicker."""
    unused: dict[str, Any] = dict.fromkeys(["embedding", "trust", "validation"])
    model = dataclasses.replace(model, **unused)
    return xp.device_put(model) if reused or in_numpy() else model


@lean_jit
def _single_rows(model: FieldModel, rows: tuple[Array, Array | None]) -> Array:
    (x, given), raw_only = rows, dataclasses.replace(model, evidence=model.evidence[:1])
    evidence = evidence_in_views(raw_only, x[:, None], given)
    return classify_rows(model.blend, model.adapter, (x, evidence[:, 0]))


@one_blas_thread()
def classify_single_rows(
    model: FieldModel, table: NewRows, then: Callable[[np.ndarray], Any]
) -> Any:
    """What `then` makes of the log probabilities of rows that go one by one."""
    rows = model.embedding(table.x), table.evidence
    with numpy_if(_is_small(model, len(table.x))):
        classify = functools.partial(_single_rows, _on_device(model))
        return map_rows(classify, rows, width(model.adapter), then)
