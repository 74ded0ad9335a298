"""One field's rows, and the two ways to run a stage of a pipeline on them.

A *stage* is a pure function of one field:

    stage(parameters, rows, earlier, **other arrays by row) -> (results by row, results by field)

A model's pipeline names its stages in order, and calls each through `run`. With `run_inline`, that
is an ordinary call, which JAX can trace. With `run_batched`, it maps the stage over all fields of a
table. Each stage is then a compiled program of its own, which training and prediction share.
"""

import functools
import operator
from collections.abc import Callable, Collection
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeVar

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from fieldjax.core._batches import Fields, map_fields
from fieldjax.core._compiler import FEW_ROWS, QuickJit
from fieldjax.core._numerics import as_float, full_precision, row_weights
from fieldjax.core._pytree import Leaf
from fieldjax.learners._embedding import Embedding
from fieldjax.learners._learner import Pool
from fieldjax.learners._views import Moments, Views
from fieldjax.sources._levels import Levels
from fieldjax.sources._order import consecutive_links
from fieldjax.sources._plan import BATCH_ROWS

T = TypeVar("T")
Stage = Callable[..., tuple[Any, Any]]
Run = Callable[..., tuple[Any, Any]]  # takes a stage, and then its arguments


class FieldRows(NamedTuple):
    """Arrays by row: of one field inside a stage, and of several on the host."""

    x: Leaf  # [rows, features] in model space
    seen: Leaf  # the share of each row's cells that were not missing
    weights: Leaf  # 0 for padding
    known: Leaf = None  # class numbers or -1; standardised targets or NaN. None if there are none.
    links: Leaf = None  # 1 where a row follows the one before in time
    evidence: Leaf | None = None  # [rows, outputs] from the user's own model
    # `view_rows` adds these two.
    distinct_weights: Leaf = None  # `weights`, but small for repeats and for nearly blank rows
    effective_weights: Leaf = None  # those, shared out among near copies
    scores: Leaf = None  # from the base learners

    def unlabelled(self) -> Self:
        """Only `x`, `seen` and `weights`, so that all callers of a stage share its program."""
        return type(self)(x=self.x, seen=self.seen, weights=self.weights)

    def masked(self, mask: Leaf) -> Self:
        """With all its weights multiplied by `mask` [rows]."""
        names = "weights", "distinct_weights", "effective_weights"
        weights = {name: getattr(self, name) for name in names}
        return self._replace(**jax.tree.map(lambda w: w * mask, weights))


def are_known(known: Leaf) -> Leaf:
    """Which of these class numbers or targets are given."""
    return known >= 0 if known.dtype.kind == "i" else known == known


class SufficientStats:
    """Sums over rows of a source that are no longer at hand. Each model defines which sums.

    They stand for a stream's older rows, for a profile, or for a person's other sessions. On the
    host, those of several fields are stacked along a first axis.
    """

    size: Leaf  # the number of independent rows

    def pool_moments(self, rows: FieldRows, moments: Moments) -> Moments:
        """The moments of these rows and of `rows` together, given the `moments` of `rows`."""
        raise NotImplementedError

    def __add__(self, other: Self) -> Self:
        def add(a: Any, b: Any) -> Any:  # a part that is None counts as zero
            return b if a is None else a if b is None else jax.tree.map(operator.add, a, b)

        return type(self)(**{name: add(a, getattr(other, name)) for name, a in vars(self).items()})

    def times(self, factor: Leaf) -> Self:
        """With one factor for all or, if these are stacked, one for each."""
        return jax.tree.map(lambda a: (a.T * factor).T, self)


class SourceModel(Protocol):
    """What tables, profiles and streams need of `FieldModel` and `RegressionModel`."""

    unknown: ClassVar[np.number]  # marks a row in `known` that has no label or target
    summary_extras: ClassVar[tuple[str, ...]]  # the optional results that `summarise` reads

    @property
    def embedding(self) -> Embedding: ...

    @property
    def views(self) -> Views: ...

    @property
    def evidence(self) -> tuple[Pool, ...]:
        """The base learners of each view, or none if the user brings the evidence."""

    @property
    def levels(self) -> Levels | None: ...

    @property
    def ordered(self) -> bool: ...

    @property
    def one_class(self) -> bool:
        """Whether all rows of a field have one label."""

    @property
    def n_outputs(self) -> int:
        """The number of classes, or 1 for a numeric target."""

    @property
    def width(self) -> int:
        """About how many numbers an array of a stage holds for each row."""

    @property
    def fingerprint(self) -> tuple[Leaf, ...]:
        """Arrays that tell it from another model of the same columns."""

    def answer(self, rows: FieldRows, earlier: Any = None, run: Run = ...) -> tuple[FieldRows, Any]:
        """The pipeline. Returns `rows` with their weights and scores, and the results by row."""

    def answer_alone(self, rows: FieldRows) -> Any:
        """The results of NumPy rows that belong to no field."""

    def base_scores(self, viewed: Leaf, evidence: Leaf | None) -> Leaf:
        """`FieldRows.scores`, from the rows in their views or from the user's `evidence`."""

    def empty_stats(self) -> Any:
        """The `SufficientStats` of no rows."""

    def summarise(self, rows: FieldRows, result: Any, run: Run = ...) -> Any:
        """The `SufficientStats` of rows that it has answered."""

    def fade(self, stats: Any, variance: Leaf, *, of_source: bool = False) -> Any:
        """Stacked `stats` of a field, as far as they hold for another field of its source.

        `variance` is that of the style between the two. With `of_source`, the stats already
        describe the source as a whole.
        """

    def discount(self, profile: Any, rows: FieldRows, run: Run = ...) -> Any:
        """A `profile`, as far as the new `rows` show that its source has not drifted."""


def run_inline(
    stage: Stage,
    parameters: Any,
    rows: FieldRows,
    earlier: SufficientStats | None = None,
    **by_row: Any,
) -> tuple[Any, Any]:
    """Runs a stage on one field."""
    return stage(parameters, rows, earlier, **by_row)


def run_batched(
    fields: Fields,
    width: int,
    extras: Collection[str],
    stage: Stage,
    parameters: Any,
    rows: FieldRows,
    earlier: SufficientStats | None = None,
    **by_row: Any,
) -> tuple[Any, Any]:
    """Runs a stage on all `fields` of a table, in padded batches. See `batched`."""
    return map_fields(
        functools.partial(_run_on_batch, stage, tuple(extras), jax.device_put(parameters)),
        fields,
        rows=(rows._replace(evidence=None), by_row),
        width=4 * width,
        least=BATCH_ROWS,
        each=(earlier,),
        keep=functools.partial(with_only, extras),
    )


def batched(fields: Fields, *, width: int, extras: Collection[str] = ()) -> Run:
    """A `run` for NumPy rows of these `fields`. Of optional results, it fetches only `extras`."""
    return functools.partial(run_batched, fields, width, extras)


def with_only(extras: Collection[str], result: T) -> T:
    """`result` without its optional parts, but for `extras`. Those are the ones with a default."""
    unwanted = set(getattr(result, "_field_defaults", ())) - set(extras)
    return result._replace(**dict.fromkeys(unwanted)) if unwanted else result  # type: ignore[attr-defined]


def _run_on_batch(
    stage: Stage, extras: tuple[str, ...], parameters: Any, arrays: Any, real: Array, earlier: Any
) -> tuple[Any, Any]:
    """Small batches share one program for all `extras`. Large ones compute only their own."""
    traced = extras if real.size > FEW_ROWS else None
    return _map_stage.for_rows(real.size)(stage, traced, parameters, arrays, real, earlier)


@functools.partial(QuickJit, static_argnums=(0, 1))
@full_precision
def _map_stage(
    stage: Stage,
    extras: tuple[str, ...] | None,
    parameters: Any,
    arrays: tuple[FieldRows, dict[str, Array]],
    real: Array,
    earlier: SufficientStats | None,
) -> tuple[Any, Any]:
    """Every array but the `parameters` has a first axis of fields."""

    def of_field(field: tuple[FieldRows, dict[str, Array], Array, Any]) -> tuple[Any, Any]:
        rows, by_row, real, earlier = field
        of_rows, whole = stage(parameters, rows.masked(real), earlier, **by_row)
        return of_rows if extras is None else with_only(extras, of_rows), whole

    fields = *arrays, real, earlier
    if len(real) == 1:
        return jax.tree.map(lambda a: a[None], of_field(jax.tree.map(lambda a: a[0], fields)))
    # Under `vmap`, both branches of a condition run. A long field keeps a CPU busy by itself.
    in_turn = real.shape[1] > BATCH_ROWS // 2 and jax.default_backend() == "cpu"
    return lax.map(of_field, fields) if in_turn else jax.vmap(of_field)(fields)


def field_moments(rows: FieldRows, earlier: SufficientStats | None) -> tuple[Moments, Array]:
    """The moments of a field's rows and its `earlier` ones, and how many are independent."""
    moments, size = Moments.of(rows.x, rows.distinct_weights), rows.effective_weights.sum()
    if earlier is None:
        return moments, size
    return earlier.pool_moments(rows, moments), size + earlier.size


def view_rows(
    views: Views, rows: FieldRows, earlier: SufficientStats | None = None, run: Run = run_inline
) -> tuple[FieldRows, Leaf]:
    """The first stage of both pipelines: `rows` with their weights, and the rows in each view."""
    (viewed, distinct, effective), _ = run(_view_field, views, rows.unlabelled(), earlier)
    return rows._replace(distinct_weights=distinct, effective_weights=effective), viewed


def _view_field(
    views: Views, rows: FieldRows, earlier: SufficientStats | None
) -> tuple[tuple[Array, Array, Array], None]:
    distinct, effective = views.weigh_rows(rows.x, rows.weights, rows.seen)
    rows = rows._replace(distinct_weights=distinct, effective_weights=effective)
    moments, size = field_moments(rows, earlier)
    return (views.transform(rows.x, moments, size), distinct, effective), None


def embed_field(embedding: Embedding, rows: ArrayLike, weights: ArrayLike | None) -> FieldRows:
    """The rows that a user gives a core function, in model space and in time order."""
    table = rows if isinstance(rows, Array) else np.asarray(rows)
    chex.assert_rank(table, 2)
    embedding.check_width(table.shape[1])
    x = as_float(embedding(table))
    return FieldRows(x=x, seen=embedding.seen(table), weights=row_weights(x, weights))


def with_clean_padding(rows: FieldRows, unknown: np.number) -> FieldRows:
    """`rows` from `embed_field`, with their links, and with harmless values in the padding."""
    real = rows.weights > 0
    x, evidence = jax.tree.map(lambda a: jnp.where(real[:, None], a, 0), (rows.x, rows.evidence))
    known = None if rows.known is None else jnp.where(real, rows.known, unknown)
    return rows._replace(x=x, evidence=evidence, known=known, links=consecutive_links(rows.weights))
