"""Classifies validation episodes as new fields will be classified, to choose the settings."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fieldjax.adapt._episodes import Episodes
from fieldjax.adapt._evidence import Evidence
from fieldjax.adapt._folds import FoldFitter, with_settings
from fieldjax.adapt._hypotheses import VIEWS, Adapter, Explanation, Rows
from fieldjax.adapt._learners import Learner
from fieldjax.adapt._pool import fit_pool
from fieldjax.adapt._stages import explain_batch, scores_of, views_of, width
from fieldjax.core._batches import Fields, in_threads, map_fields
from fieldjax.core._compile import lean_jit
from fieldjax.core._progress import progress

_RIVALS = 7  # classes kept beside the true one
_LEAST_SAY = 0.4  # of an equal share, below which a kind of evidence is not worth its time
_POOL_ROWS, _POOL_NUMBERS = 6144, 2**21  # of rows, and of their scores, that weigh the evidence
_TEMPERATURES = 1.0, 3.0, 9.0  # of the chain's evidence
_INDIFFERENCE = 0.1  # a setting with this share more errors than the best gets 1 / e of its weight
_ORDER_SHOWN = 0.75  # of a smallish held-out field's autocorrelation earns the chain full trust


@lean_jit
def _truth_first(terms: Array, y: Array) -> Array:
    """Terms [batch, rows, terms, classes] of each row's true class, and its strongest rivals."""
    classes = terms.shape[-1]
    strength = jnp.where(jax.nn.one_hot(y, classes, dtype=bool), jnp.inf, terms.sum(1))
    kept = jax.lax.top_k(strength, min(1 + _RIVALS, classes))[1]
    return jnp.take_along_axis(terms, kept[:, None], 3).swapaxes(1, 2)


def _explained(adapter: Adapter, names: Any, labelled: tuple[Rows, Array], weights: Array) -> tuple:
    found = explain_batch(adapter, names, labelled[0], weights)
    return (_truth_first(found.terms, labelled[1]), found.misfit), found._replace(
        terms=None, misfit=None
    )


def soft_errors(logits: np.ndarray) -> np.ndarray:
    """Errors with near ties counted in part, which is steadier than counting them whole."""
    return (1 - np.tanh((logits[..., 0] - logits[..., 1:].max(-1)) / 2)) / 2


def average_setting(values: tuple[float, ...], errors: np.ndarray) -> np.ndarray:
    """The geometric mean of `values`, each weighted by how near its errors come to the least."""
    least = errors.min(0)
    weights = np.exp((least - errors) / (_INDIFFERENCE * least + 1e-4))
    return np.exp(np.log(values) @ weights / weights.sum(0))


class Validator:
    """The episodes in each view, and the models of the folds."""

    def __init__(self, fitter: FoldFitter, episodes: Episodes, names: Any) -> None:
        self.fitter, self.episodes, self.names = fitter, episodes, names
        table, rows, fields = fitter.table, episodes.rows, episodes.fields
        self.y, self.weights, self.whole = table.y[rows], table.weights[rows], episodes.of("whole")
        self.longest = int(fields.sizes.max())
        self.views = views_of(fitter.reference, table.x[rows], fields, self.longest)
        self.evidence = np.zeros((*self.views.log_dets.shape, table.classes), np.float32)
        self.links = np.zeros(len(rows), np.float32)
        if table.links is not None:
            self.links[1:] = table.links[rows[1:]] * (np.diff(rows) == 1)
        held_out, most = table.held_out(), min(_POOL_ROWS, _POOL_NUMBERS // table.classes)
        self.sample = held_out[np.argsort(table.uniform(held_out, 1))[:most]]
        self.adapters = [fitter.adapter(k) for k in progress(range(table.folds), "Folds")]

    def choose_evidence(self, learners: tuple[Learner, ...], view: int) -> tuple[list, Evidence]:
        """The learners that earn their cost in this view, and their pool without classifiers."""
        table, rows, sample = self.fitter.table, self.episodes.rows, self.sample
        folds, fitted = np.unique(table.fold[np.append(rows, sample)]), {}
        for learner in learners:
            fit = functools.partial(self.fitter.classifier, learner, view)
            if None not in (classifiers := list(in_threads(fit, folds))):
                fitted[learner] = dict(zip(folds, classifiers, strict=True))
        if not fitted:
            raise ValueError("None of the config's learners gave a classifier.")

        def scores(learner: Learner, views: np.ndarray, rows: np.ndarray) -> np.ndarray:
            """Each row's, from the classifier of its own fold."""
            found = np.zeros((len(rows), table.classes), np.float32)
            for fold in np.unique(table.fold[rows]):
                own = table.fold[rows] == fold
                found[own] = scores_of(fitted[learner][fold], views[own], view, table.classes)
            return found

        held_out = {
            learner: scores(learner, self.fitter.rows[sample], sample) for learner in fitted
        }
        pool, say = self._pool(list(held_out.values()))
        kept = [k for k, share in zip(fitted, say, strict=True) if share >= _LEAST_SAY / len(say)]
        if len(kept) < len(fitted):
            pool, _ = self._pool([held_out[learner] for learner in kept])
        # In the raw view, a row is the same in every episode.
        _, first, back = np.unique(np.arange(len(rows)) if view else rows, True, True)
        views = self.views.rows[first]
        self.evidence[:, view] = pool.pool([scores(k, views, rows[first]) for k in kept])[back]
        return kept, pool

    def calibrate(self, evidence: np.ndarray) -> Evidence:
        """The pool of the user's own evidence, which then serves in every view."""
        pool, _ = self._pool([evidence[self.sample]])
        self.evidence[:] = pool.pool([evidence[self.episodes.rows]])[:, None]
        return pool

    def _pool(self, scores: list[np.ndarray]) -> tuple[Evidence, np.ndarray]:
        table, sample = self.fitter.table, self.sample
        labels = table.y[sample], table.weights[sample], table.mix
        *pool, say = fit_pool(scores, *labels, len(np.unique(table.field[sample])))
        return Evidence((), *pool), say

    def explain(self, chosen: np.ndarray, **settings: Any) -> Explanation:
        """The `chosen` episodes, with statistics and sizes for each of their rows."""
        episode, table = self.episodes.fields.of_row, self.fitter.table
        unknown = np.full(len(self.y), -1, np.int32)
        labelled = Rows(self.views, self.evidence, unknown, self.links), self.y
        folds, parts = table.fold_of(self.episodes.sources)[episode], []
        for fold, adapter in enumerate(self.adapters):
            if len(rows := np.flatnonzero(chosen & (folds == fold))):
                fields = Fields(*np.unique(episode[rows], return_inverse=True))
                run = functools.partial(_explained, with_settings(adapter, **settings), self.names)
                some = jax.tree.map(functools.partial(np.take, indices=rows, axis=0), labelled)
                (terms, misfit), rest = map_fields(run, fields, some, width(adapter), self.longest)
                by_row = jax.tree.map(
                    functools.partial(np.take, indices=fields.of_row, axis=0), rest
                )
                parts.append((rows, by_row._replace(terms=terms, misfit=misfit)))
        rows, found = jax.tree.map(lambda *a: np.concatenate(a), *parts)
        found = jax.tree.map(lambda a: a[np.argsort(rows)], found)
        return found._replace(terms=found.terms.swapaxes(0, 1))

    def _errors(self, **settings: Any) -> np.ndarray:
        """Of the free run and of each fixed one, on whole fields."""
        terms = dict(zip(self.names[0], self.explain(self.whole, **settings).terms, strict=True))
        free = terms["evidence"] + terms["free likelihood"] + terms["free mix"]
        logits = [free + terms.get("free messages", 0)]
        for view in VIEWS[: self.evidence.shape[1]]:
            logits.append(terms[f"{view} posterior"] + terms.get("fixed messages", 0))
        return np.average(soft_errors(np.stack(logits)), 1, self.weights[self.whole])

    def _autocorrelation(self) -> float:
        """How much of it earns the chain full trust."""
        p = jax.device_get(jax.nn.softmax(self.evidence[self.whole, 0]))
        starts = np.flatnonzero(np.diff(self.episodes.fields.of_row[self.whole])) + 1
        shown = []
        for part in np.split(p, starts):
            part = part - part.mean(0)
            shown.append((part[1:] * part[:-1]).sum() / ((part**2).sum() + 1e-9))
        return max(_ORDER_SHOWN * np.quantile(shown, 0.25), 0.1)

    def choose_settings(self, style_weights: tuple[float, ...]) -> dict[str, Any]:
        """The arguments of `with_settings`."""
        settings: dict[str, Any] = {}
        if ordered := self.fitter.table.links is not None:
            settings = {"temperature": _TEMPERATURES[1], "autocorrelation": self._autocorrelation()}
        errors = [
            self._errors(style_weights=w, **settings) for w in progress(style_weights, "Style")
        ]
        settings["style_weights"] = average_setting(style_weights, np.array(errors))
        if ordered:
            errors = [self._errors(**settings | {"temperature": t}).mean() for t in _TEMPERATURES]
            settings["temperature"] = average_setting(_TEMPERATURES, np.array(errors))
        return settings
