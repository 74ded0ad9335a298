"""The measurements of `experiments.suite`. Each yields (figure, values) for one fold."""

import dataclasses
import functools
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fieldjax
from experiments._common import OUT_DIR, QUICK, SEED
from experiments.benchmarks._suite_peers import predictions
from fieldjax.sklearn import FieldClassifier

Figures = Iterator[tuple[str, Any]]


def cache_folder() -> Path:
    """Where each part's figures and each fold's model are kept."""
    folder = Path(OUT_DIR.value) / "suite" / f"seed{SEED.value}"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@dataclasses.dataclass(frozen=True)
class Rows:
    x: np.ndarray
    y: np.ndarray
    field: np.ndarray

    def each_field(self) -> Iterator[np.ndarray]:
        return (np.flatnonzero(self.field == field) for field in np.unique(self.field))

    def fit(self, **settings: Any) -> FieldClassifier:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            model = FieldClassifier(random_state=SEED.value, **settings)
            return model.fit(self.x, self.y, self.field)

    def default_model(self, file: Path) -> FieldClassifier:
        """The model of these rows, which `file` keeps between runs."""
        if not file.exists():
            fieldjax.save(self.fit(), file)
        return fieldjax.load(file)


@dataclasses.dataclass
class Fold:
    """Training rows, and test rows for each regime, which are shuffled unless it is "ordered"."""

    train: Rows
    tests: dict[str, Rows]
    random: np.random.Generator
    model_file: Path
    number: int

    @functools.cached_property
    def model(self) -> FieldClassifier:
        return self.train.default_model(self.model_file)

    def wrong(self, model: Any, regime: str = "whole") -> np.ndarray:
        test = self.tests[regime]
        return model.predict(test.x, test.field) != test.y

    def single_rows_wrong(self) -> np.ndarray:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return self.model.predict(self.tests["whole"].x) != self.tests["whole"].y


def default(fold: Fold) -> Figures:
    fold.model_file.unlink(missing_ok=True)  # fitting counts toward the time
    start, whole = time.perf_counter(), fold.tests["whole"]
    probabilities = fold.model.predict_proba(whole.x, whole.field)
    yield "seconds", [time.perf_counter() - start]
    yield "whole", fold.model.classes_[probabilities.argmax(1)] != whole.y
    yield "confidence", probabilities.max(1)
    yield "single rows", fold.single_rows_wrong()
    for regime in fold.tests:
        if regime not in ("whole", "ordered"):
            yield regime, fold.wrong(fold.model, regime)


def declared(fold: Fold) -> Figures:
    yield "whole", fold.wrong(fold.train.fit(class_mix="as_trained"))


def ordered(fold: Fold) -> Figures:
    model, test = fold.train.fit(ordered=True), fold.tests["ordered"]
    yield "whole", fold.wrong(model, "ordered")
    yield "shuffled", fold.wrong(model)
    for rows in test.each_field():
        opened = model.stream()
        labels = [opened.predict(test.x[rows[k : k + 32]]) for k in range(0, len(rows), 32)]
        yield "stream", np.concatenate(labels) != test.y[rows]


def peers(fold: Fold) -> Figures:
    tests = {regime: (test.x, test.field) for regime, test in fold.tests.items()}
    train, trees, last = fold.train, 10 if QUICK.value else 200, time.perf_counter()
    for name, regime, labels in predictions(train.x, train.y, train.field, tests, trees):
        if regime == "whole":  # it comes first, so it carries the time of fitting
            yield "seconds", [time.perf_counter() - last]
        yield f"{regime}/{name}", labels != fold.tests[regime].y
        last = time.perf_counter()


def known(fold: Fold) -> Figures:
    test = fold.tests["whole"]
    given = np.zeros(len(test.y), bool)
    for rows in test.each_field():
        given[fold.random.choice(rows, max(round(len(rows) / 10), 1), replace=False)] = True
    labels = fold.model.predict(test.x, test.field, known=np.where(given, test.y, np.array(None)))
    yield "with", (labels != test.y)[~given]
    yield "without", fold.wrong(fold.model)[~given]


def stream(fold: Fold) -> Figures:
    test, batch, single = fold.tests["whole"], fold.wrong(fold.model), fold.single_rows_wrong()
    for rows in test.each_field():
        opened, late = fold.model.stream(), slice(len(rows) // 2, None)
        labels = [opened.predict(test.x[rows[k : k + 8]]) for k in range(0, len(rows), 8)]
        yield "stream", (np.concatenate(labels) != test.y[rows])[late]
        yield "batch", batch[rows][late]
        yield "single rows", single[rows][late]


def transform(fold: Fold) -> Figures:
    train, test = fold.train, fold.tests["whole"]
    cleaned = [fold.model.transform(part.x.astype(float), part.field) for part in (train, test)]
    cells = np.unique(np.column_stack([test.field, test.y]), axis=0, return_inverse=True)[1]
    unit = StandardScaler().fit(train.x).scale_
    for name, (old, new) in {"raw": (train.x, test.x), "cleaned": cleaned}.items():
        logistic = make_pipeline(StandardScaler(), LogisticRegression(max_iter=200))
        with warnings.catch_warnings(action="ignore"):
            yield name, logistic.fit(old, train.y).predict(new) != test.y
        parts = (new[cells == cell] / unit for cell in np.unique(cells))
        yield f"{name} scatter", [sum(len(part) * part.var(0).sum() for part in parts)]


PARTS: dict[str, Callable[[Fold], Figures]] = {
    part.__name__: part for part in (default, declared, ordered, known, stream, transform, peers)
}
