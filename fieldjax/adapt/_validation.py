"""Classifies validation episodes as new fields will be classified, to choose the settings."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from fieldjax.adapt._episodes import Episodes
from fieldjax.adapt._evidence_fit import EvidenceFitter
from fieldjax.adapt._explanation import Explanation, explain
from fieldjax.adapt._folds import with_style_weights
from fieldjax.adapt._hypotheses import VIEWS, Adapter, Rows
from fieldjax.adapt._stages import views_of, width
from fieldjax.core._arrays import xp
from fieldjax.core._batches import Fields, map_fields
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

        It maps a batch of adapters, `Rows`, labels and weights to results by row and by field.
        Both kinds come back by row.
        """
        kept = np.flatnonzero(np.broadcast_to(chosen, self.y.shape))
        fields = Fields(*np.unique(self.episodes.fields.of_row[kept], return_inverse=True))
        some = jax.tree.map(lambda a: a[kept], (self.folds, self.rows, self.y))
        stacked = xp.device_put(jax.tree.map(lambda *a: np.stack(a), *adapters))
        run = functools.partial(_in_folds, stage, stacked)
        by_row, by_field = map_fields(run, fields, some, width(adapters[0]), self.episodes.longest)
        return by_row, jax.tree.map(lambda a: a[fields.of_row], by_field)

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
        # The steps of the ramp, which inference always takes, are enough to rank the weights.
        adapters = [dataclasses.replace(a, most_steps=np.float32(0)) for a in adapters]
        for weight in progress(grid, "Style weights"):
            tried = [with_style_weights(adapter, weight) for adapter in adapters]
            terms = dict(zip(names[0], self.explain(tried, names, whole).terms, strict=True))
            free = terms["evidence"] + terms["free likelihood"] + terms["free mix"]
            fixed = [terms[f"{view} posterior"] for view in VIEWS[: self.rows.evidence.shape[1]]]
            errors.append(np.average(soft_errors(np.stack([free, *fixed])), 1, self.weights[whole]))
        return np.exp(np.log(grid) @ say_of(np.array(errors)))


_of_folds = lean_jit(lambda adapters, folds: jax.tree.map(lambda a: a[folds[:, 0]], adapters))


def _in_folds(stage: Callable, adapters: Adapter, batch: tuple, weights: Array) -> tuple:
    """So that one batch can hold episodes of all folds."""
    folds, rows, y = batch
    return stage(_of_folds(adapters, folds), rows, y, weights)


def _truth_first(terms: Array, y: Array) -> Array:
    """Terms [batch, rows, terms, classes] of each row's true class, and its strongest rivals."""
    classes = terms.shape[-1]
    strength = xp.where(xp.one_hot(y, classes, dtype=bool), xp.inf, terms.sum(1))
    kept = xp.top_k(strength, min(1 + _RIVALS, classes))[1]
    return xp.take_along_axis(terms, kept[:, None], 3).swapaxes(1, 2)


@lean_jit(static_argnums=0)
def _explained(names: Any, adapters: Adapter, rows: Rows, y: Array, weights: Array) -> tuple:
    found = xp.over_fields(functools.partial(explain, names))(adapters, rows, weights)
    by_row = _truth_first(found.terms, y), found.strangeness
    return by_row, found._replace(terms=None, strangeness=None)
