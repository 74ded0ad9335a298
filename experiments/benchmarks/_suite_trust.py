"""The parts of `experiments.suite` that measure prediction sets, suggestions and novelty."""

import warnings
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from experiments.benchmarks._suite_parts import Figures, Fold, Rows

SUGGESTED, RANDOM_DRAWS, LEFT_OUT = 5, 2, 3


def sets(fold: Fold) -> Figures:
    """At a coverage of 0.9. Each field counts once."""
    for regime in "whole", "skewed":
        test = fold.tests[regime]
        found = fold.model.predict_set(test.x, test.field)
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            alone = fold.model.predict_set(test.x)
        covered = (found & (test.y[:, None] == fold.model.classes_)).any(1)
        for rows in test.each_field():
            yield f"{regime} fields", [1.0]
            yield f"{regime} coverage", [covered[rows].mean()]
            yield f"{regime} size", [found[rows].sum(1).mean()]
            yield f"{regime} size alone", [alone[rows].sum(1).mean()]


def suggested(fold: Fold) -> Figures:
    """How many errors of the other rows five labels in each field remove."""
    test, before = fold.tests["whole"], fold.wrong(fold.model)

    def removed(rows: Any) -> float:
        known = np.where(np.isin(np.arange(len(test.y)), rows), test.y, np.nan)
        after = fold.model.predict(test.x, test.field, known) != test.y
        return float(np.delete(1 * before - after, rows).sum())

    yield "chosen", [removed(fold.model.suggest(test.x, test.field, n=SUGGESTED))]
    for _ in range(RANDOM_DRAWS):
        rows = [fold.random.permutation(rows)[:SUGGESTED] for rows in test.each_field()]
        yield "random", [removed(np.concatenate(rows)) / RANDOM_DRAWS]


def novelty(fold: Fold) -> Figures:
    """With random classes left out in turn. Each needs a fit, so only the first fold is used."""
    train, test = fold.train, fold.tests["whole"]
    if fold.number > 0 or len(np.unique(train.y)) < 3:
        return
    classes = fold.random.permutation(np.intersect1d(train.y, test.y))[:LEFT_OUT]
    for left_out in classes:
        model = Rows(*(a[train.y != left_out] for a in (train.x, train.y, train.field))).fit()
        new, p = test.y == left_out, model.predict_proba(test.x, test.field)
        yield "area", [roc_auc_score(new, model.novelty(test.x, test.field)) / len(classes)]
        yield "area of doubt", [roc_auc_score(new, -p.max(1)) / len(classes)]
        yield "others", (model.classes_[p.argmax(1)] != test.y)[~new]
        yield "others alone", model.predict(test.x[~new], test.field[~new]) != test.y[~new]


TRUST_PARTS = {part.__name__: part for part in (sets, suggested, novelty)}
