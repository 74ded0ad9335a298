"""Classifies validation episodes as new fields will be classified, to choose the settings."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fieldjax.adapt._episodes import Episodes
from fieldjax.adapt._evidence_fit import EvidenceFitter
from fieldjax.adapt._explanation import Explanation
from fieldjax.adapt._folds import with_style_weights
from fieldjax.adapt._hypotheses import VIEWS, Adapter, Rows
from fieldjax.adapt._stages import explain_batch, views_of, width
from fieldjax.core._batches import Fields, in_threads, map_fields, place
from fieldjax.core._compile import lean_jit
from fieldjax.core._progress import progress

_RIVALS = 7  # classes kept beside the true one
_INDIFFERENCE = 0.1  # a setting with this share more errors than the best gets 1 / e of its weight


def soft_errors(logits: np.ndarray) -> np.ndarray:
    """With the true class first. Near ties count in part, which is steadier than counting whole."""
    return (1 - np.tanh((logits[..., 0] - logits[..., 1:].max(-1)) / 2)) / 2


def say_of(errors: np.ndarray, indifference: float = _INDIFFERENCE) -> np.ndarray:
    """Weights to average settings by, along the first axis: near ties share the say."""
    least = errors.min(0)
    weights = np.exp((least - errors) / (indifference * least + 1e-4))
    return weights / weights.sum(0)


class Validator:
    """Episodes, in each view and with their evidence."""

    def __init__(self, episodes: Episodes, evidence: EvidenceFitter) -> None:
        table, rows, self.episodes = evidence.table, episodes.rows, episodes
        self.y, self.weights = table.y[rows], table.weights[rows]
        self.folds = table.fold_of(episodes.sources)[episodes.fields.of_row]
        views = views_of(
            evidence.fitter.reference, table.x[rows], episodes.fields, episodes.longest
        )
        links, unknown = np.zeros(len(rows), np.float32), np.full(len(rows), -1, np.int32)
        if table.links is not None:
            links[1:] = table.links[rows[1:]] * (np.diff(rows) == 1)
        self.rows = Rows(views, evidence.held_out(views.rows, rows), unknown, links)

    def run(self, stage: Callable, adapters: list[Adapter], chosen: Any = True) -> tuple[Any, Any]:
        """A `stage` on the `chosen` rows, each episode under the adapter of its own fold.

        It maps an adapter, a batch of `Rows` with labels, and weights, to results by row and by
        field. Both kinds come back by row.
        """
        kept = np.flatnonzero(np.broadcast_to(chosen, self.y.shape))

        def one_fold(fold: int) -> tuple[np.ndarray, Any]:
            places = np.flatnonzero(self.folds[kept] == fold)
            rows, adapter = kept[places], adapters[fold]
            fields = Fields(*np.unique(self.episodes.fields.of_row[rows], return_inverse=True))
            some = jax.tree.map(lambda a: a[rows], (self.rows, self.y))
            run = functools.partial(stage, adapter)
            by_row, by_field = map_fields(run, fields, some, width(adapter), self.episodes.longest)
            return places, (by_row, jax.tree.map(lambda a: a[fields.of_row], by_field))

        found = None
        for part in in_threads(one_fold, np.unique(self.folds[kept])):
            found = place(found, len(kept), *part)
        return found  # type: ignore[return-value]

    def explain(self, adapters: list[Adapter], names: Any, chosen: Any = True) -> Explanation:
        """With the true class first, and statistics and sizes for each row."""
        (terms, strangeness), rest = self.run(
            functools.partial(_explained, names), adapters, chosen
        )
        if not np.isfinite(terms).all():
            raise ValueError("Training overflowed float32. Look for extreme values in x.")
        return rest._replace(terms=terms.swapaxes(0, 1), strangeness=strangeness)

    def style_weights(self, adapters: list[Adapter], names: Any, grid: tuple) -> np.ndarray:
        """For each run, the geometric mean of `grid`, weighted by how it does on whole fields."""
        whole, errors = self.episodes.of("whole"), []
        for weight in progress(grid, "Style weights"):
            tried = [with_style_weights(adapter, weight) for adapter in adapters]
            terms = dict(zip(names[0], self.explain(tried, names, whole).terms, strict=True))
            free = terms["evidence"] + terms["free likelihood"] + terms["free mix"]
            fixed = [terms[f"{view} posterior"] for view in VIEWS[: self.rows.evidence.shape[1]]]
            errors.append(np.average(soft_errors(np.stack([free, *fixed])), 1, self.weights[whole]))
        return np.exp(np.log(grid) @ say_of(np.array(errors)))


@lean_jit(small=2**15)
def _truth_first(terms: Array, y: Array) -> Array:
    """Terms [batch, rows, terms, classes] of each row's true class, and its strongest rivals."""
    classes = terms.shape[-1]
    strength = jnp.where(jax.nn.one_hot(y, classes, dtype=bool), jnp.inf, terms.sum(1))
    kept = jax.lax.top_k(strength, min(1 + _RIVALS, classes))[1]
    return jnp.take_along_axis(terms, kept[:, None], 3).swapaxes(1, 2)


def _explained(names: Any, adapter: Adapter, batch: tuple[Rows, Array], weights: Array) -> tuple:
    found: Any = explain_batch(adapter, names, batch[0], weights)
    by_row = _truth_first(found.terms, batch[1]), found.strangeness
    return by_row, found._replace(terms=None, strangeness=None)
