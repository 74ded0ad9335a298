"""Fits each kind of evidence with each fold held out, and weighs the kinds on the held-out rows."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np

from fieldjax.adapt._evidence import Evidence
from fieldjax.adapt._folds import FoldFitter
from fieldjax.adapt._learners import Learner
from fieldjax.adapt._pool import fit_pool
from fieldjax.adapt._stages import scores_of
from fieldjax.core._progress import progress
from fieldjax.core._threads import in_threads

_LEAST_SAY = 0.5  # of an equal share, below which a kind of evidence is not worth its time
_POOL_ROWS, _POOL_NUMBERS = 6144, 2**21  # of rows, and of their scores, that weigh the kinds
_UNVALIDATED_SHARPNESS = 5.0  # of kernel ridge's scores, where no row can be held out


class _View(NamedTuple):
    """The kinds of evidence that earn their time in one view."""

    pool: Evidence  # without classifiers
    by_fold: dict[Learner, dict[int, Any]]
    say: np.ndarray  # of each kind


class EvidenceFitter:
    """The evidence of every view, out of fold and then from all rows."""

    def __init__(self, fitter: FoldFitter, learners: tuple[Learner, ...]) -> None:
        self.fitter, self.table, held_out = fitter, fitter.table, fitter.table.held_out()
        most = min(_POOL_ROWS, _POOL_NUMBERS // self.table.classes)
        self.sample = held_out[np.argsort(self.table.uniform(held_out, 1))[:most]]
        self.folds = np.unique(self.table.fold[held_out])
        self.calibration: Evidence | None = None
        self.views: list[_View] = []
        if self.table.evidence is None:
            views = progress(range(fitter.reference.views), "Evidence")
            self.views = [self._choose(learners, view) for view in views]
        elif len(self.sample):
            self.calibration, _ = self._pool([(self.table.evidence[self.sample], 1)])

    def _choose(self, learners: tuple[Learner, ...], view: int) -> _View:
        if not len(self.sample):
            weights = np.array([_UNVALIDATED_SHARPNESS], "f4")
            pool = Evidence((), weights, np.zeros_like(self.table.mix))
            return _View(pool, {learners[0]: {}}, np.ones(1))
        fitted, scores = {}, {}
        for learner in learners:
            fit = functools.partial(self.fitter.classifier, learner, view)
            classifiers = list(in_threads(fit, self.folds))
            if all(classifier is not None for classifier in classifiers):
                fitted[learner] = by_fold = dict(zip(self.folds, classifiers, strict=True))
                found = self._scores(by_fold, view, self.fitter.rows[self.sample], self.sample)
                scores[learner] = found, getattr(classifiers[0], "prior_say", 1)
        if not fitted:
            raise ValueError("None of the config's learners gave a classifier.")
        pool, say = self._pool(list(scores.values()))
        kept = [k for k, share in zip(fitted, say, strict=True) if share >= _LEAST_SAY / len(say)]
        if len(kept) < len(fitted):
            pool, say = self._pool([scores[learner] for learner in kept])
        return _View(pool, {learner: fitted[learner] for learner in kept}, say)

    def _scores(self, by_fold: dict, view: int, views: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Each row's, from the classifier of its own fold."""
        found, folds = np.zeros((len(rows), self.table.classes), np.float32), self.table.fold[rows]

        def score(fold: int) -> None:
            own = folds == fold
            found[own] = scores_of(by_fold[fold], views[own], view, self.table.classes)

        list(in_threads(score, np.unique(folds)))
        return found

    def _pool(self, kinds: list[tuple[np.ndarray, float]]) -> tuple[Evidence, np.ndarray]:
        """From each kind's scores of the sample, and its prior say."""
        scores, priors = [s for s, _ in kinds], [prior for _, prior in kinds]
        table, sample = self.table, self.sample
        labels = table.y[sample], table.weights[sample], table.mix
        weights, bias, say = fit_pool(scores, priors, *labels, len(np.unique(table.field[sample])))
        return Evidence((), weights, bias), say

    def held_out(self, views: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Logits [rows, views, classes] of these rows of the table, given their `views`."""
        if self.calibration and self.table.evidence is not None:
            logits = self.calibration.pool([self.table.evidence[rows]])
            return np.stack([logits] * self.fitter.reference.views, 1)
        found = []
        for view, (pool, fitted, _) in enumerate(self.views):
            # In the raw view, a row is the same in every episode.
            _, first, back = np.unique(np.arange(len(rows)) if view else rows, True, True)
            scores = [self._scores(by, view, views[first], rows[first]) for by in fitted.values()]
            found.append(pool.pool(scores)[back])
        return np.stack(found, 1)

    def final(self) -> tuple[Evidence, ...]:
        """The pools, with classifiers of all rows."""
        jobs = [
            (learner, v, None, say)
            for v, view in enumerate(self.views)
            for learner, say in zip(view.by_fold, view.say, strict=True)
        ]
        fitted = in_threads(lambda job: self.fitter.classifier(*job), jobs)
        return tuple(
            dataclasses.replace(pool, classifiers=tuple(next(fitted) for _ in kept))
            for pool, kept, _ in self.views
        )
