"""The map from a user's columns to model space: it removes units, gaps and excess width."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np

from fieldjax.core._hashes import row_hashes
from fieldjax.core._numerics import as_float, full_precision
from fieldjax.core._pytree import Leaf, pytree, static
from fieldjax.core._sizes import chunk_rows
from fieldjax.features._subspace import fit_pca
from fieldjax.learners._gaps import Imputer, fit_imputer
from fieldjax.learners._screening import distinct_columns, informative_columns
from fieldjax.learners._tails import Tails, fit_tails

MOST_DIMENSIONS = 160  # each step of inference costs their square, so more become principal axes
_SAMPLE = 8192  # rows: enough for a covariance of that many features
_FURTHEST = 100.0  # standard deviations: one wild value must not swamp its field


@pytree
class Embedding:
    """Standard scores of the columns that matter and, for a wide table, their principal axes.

    A NumPy array is prepared on the host, and centred in float64 so that an offset costs no digits.
    """

    width: int = static()  # of the table
    columns: Leaf  # the positions of those that vary
    mean: Leaf
    scale: Leaf
    furthest: Leaf  # the bound on a standard score
    tails: Tails | None
    kept: Leaf  # the places among `columns` of those that are neither noise nor a repeat
    imputer: Imputer | None  # without one, a gap takes its column's mean
    axes: Leaf | None

    @property
    def features(self) -> int:
        """The dimension of model space."""
        return len(self.kept) if self.axes is None else self.axes.shape[1]

    def describe(self) -> str:
        """A sentence, if the columns were reduced."""
        if self.axes is None:
            return ""
        return " The {:,} columns were reduced to {} principal axes.".format(*self.axes.shape)

    def check_width(self, width: int) -> None:
        if width != self.width:
            raise ValueError(f"The rows have {width} features, and training had {self.width}.")

    @full_precision
    def __call__(self, x: Leaf) -> Leaf:
        def embed(x: Leaf) -> Leaf:
            x = self._filled(self.scores(x)[:, self.kept])
            return x if self.axes is None else x @ self.axes

        if isinstance(x, np.ndarray) and isinstance(self.mean, np.ndarray):
            return np.concatenate([embed(part) for part in _row_chunks(x)])
        return embed(jnp.asarray(x))

    def seen(self, x: Leaf) -> Leaf:
        """The share of each row's cells that are not missing, among the columns that are used."""
        x = x if isinstance(x, np.ndarray) and isinstance(self.mean, np.ndarray) else jnp.asarray(x)
        return (x == x)[:, self.columns[self.kept]].mean(1, dtype="float32")

    def scores(self, x: Leaf) -> Leaf:
        """The standard scores of all `columns`, with their gaps."""
        scores = (x.take(self.columns, 1) - self.mean) / self.scale
        scores = scores.clip(-self.furthest, self.furthest)
        scores = scores.astype(np.float32) if isinstance(x, np.ndarray) else as_float(scores)
        return self.tails(scores) if self.tails else scores

    def filled_scores(self, x: np.ndarray) -> np.ndarray:
        def filled(scores: np.ndarray) -> np.ndarray:
            scores[:, self.kept] = self._filled(scores[:, self.kept])
            return np.nan_to_num(scores)

        return np.concatenate([filled(self.scores(part)) for part in _row_chunks(x)])

    def moved(self, x: np.ndarray, after: np.ndarray) -> np.ndarray:
        """A copy of `x`, moved in its own units so that it has other `filled_scores`."""
        moved, before = x.copy(), self.filled_scores(x)
        if self.tails:
            before, after = self.tails.inverse(before), self.tails.inverse(after)
        moved[:, self.columns] += (after - before) * self.scale
        return moved

    def _filled(self, scores: Leaf) -> Leaf:
        if self.imputer:
            return self.imputer(scores)
        return (np if isinstance(scores, np.ndarray) else jnp).nan_to_num(scores)


def _row_chunks(x: np.ndarray) -> list[np.ndarray]:
    """Splits a table, so that no float64 copy of all of it is made."""
    size = chunk_rows(8 * x.shape[1], least=256)
    return [x[start : start + size] for start in range(0, len(x), size)]


def fit_embedding(x: np.ndarray, y: np.ndarray, field: np.ndarray, *, screens: bool) -> Embedding:
    """Learns the embedding on the host. If it `screens`, it drops columns of plain noise."""
    embedding = _standardising(x)
    distinct = distinct_columns(embedding.scores(x[_random_rows(x, _SAMPLE)]))
    # Drawn again, so that a repeated column changes nothing. A wide table's sample has fewer rows.
    count = int(np.clip(_SAMPLE**2 // (4 * len(distinct)), _SAMPLE // 4, _SAMPLE))
    some = _random_rows(x[:, embedding.columns[distinct]], count)
    embedding = replace(embedding, tails=fit_tails(embedding.scores(x[some[: count // 4]])))
    scores = embedding.scores(x[some])[:, distinct]
    useful = np.ones(len(distinct), bool)
    if screens:
        useful = informative_columns(np.nan_to_num(scores), y[some], field[some])
    scores, axes = scores[:, useful], None
    if useful.sum() > MOST_DIMENSIONS:
        axes = np.asarray(fit_pca(np.nan_to_num(scores), min(MOST_DIMENSIONS, len(scores))).axes)
    return replace(embedding, kept=distinct[useful], axes=axes, imputer=fit_imputer(scores, axes))


def _random_rows(x: np.ndarray, count: int) -> np.ndarray:
    return np.argsort(row_hashes(x))[:count]


def _standardising(x: np.ndarray) -> Embedding:
    seen = ~np.isnan(x)
    counts = np.maximum(seen.sum(0), 1)
    mean = x.sum(0, float, where=seen) / counts
    scale = np.sqrt(sum(np.nansum((part - mean) ** 2, 0) for part in _row_chunks(x)) / counts)
    varies = (np.fmin.reduce(x) < np.fmax.reduce(x)) & (scale > 1e-14 * np.abs(mean))
    columns = np.flatnonzero(varies) if varies.any() else np.zeros(1, int)
    return Embedding(
        width=x.shape[1],
        columns=columns,
        mean=mean[columns],
        scale=np.where(varies, scale, 1)[columns],
        furthest=_FURTHEST,
        tails=None,
        kept=np.arange(len(columns)),
        imputer=None,
        axes=None,
    )
