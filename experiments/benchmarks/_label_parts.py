"""The parts of `experiments.few_labels`. Each yields which rows a method gets wrong in one fold."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

import fieldjax
from experiments._common import SEED
from experiments.benchmarks._tables import Table
from fieldjax.sklearn import FieldClassifier

LABELS = 1, 3, 10  # for each class, but never more than half of its rows
RIVALS = "trees, added", "trees, alone", "logistic, added", "logistic, alone"
_REFITTED = 3  # fields of each fold, since the rivals need a fit for each
_ADDED_WEIGHT = 10  # of a known row, beside the training rows
_FEW, _FIRST, _DRAWS = 5, 20, 3
Wrong = Iterator[tuple[str, np.ndarray]]


class Trial:
    """The whole test fields of one fold, in the table's order."""

    def __init__(self, table: Table, fold: int, folder: Path) -> None:
        self.arrays, self.stem = table.arrays, folder / f"{table.name}.{fold}"
        self.is_old, self.is_new = table.arrays["fold"] != fold, table.arrays["fold"] == fold
        self.x, self.y, self.field = (self.arrays[k][self.is_new] for k in ("x", "y", "field"))
        self.random = np.random.default_rng([SEED.value, fold])

    def fitted(self, name: str, groups: np.ndarray) -> FieldClassifier:
        if not (path := Path(f"{self.stem}.{name}.fieldjax")).exists():
            old = (a[self.is_old] for a in (self.arrays["x"], self.arrays["y"], groups))
            fieldjax.save(FieldClassifier(random_state=SEED.value).fit(*old), path)
        return fieldjax.load(path).set_params(on_unfamiliar="predict")

    @functools.cached_property
    def model(self) -> FieldClassifier:
        return self.fitted("flat", self.arrays["field"])

    def ranks(self, *keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's random rank among those of its field with the same keys, and their number."""
        groups = pd.Series(self.random.random(len(self.y))).groupby([self.field, *keys])
        return groups.rank().to_numpy(int) - 1, groups.transform("size").to_numpy()

    def for_each_class(self, count: int) -> np.ndarray:
        rank, size = self.ranks(self.y)
        return rank < np.minimum(count, size // 2)

    def wrong(self, given: np.ndarray, labels: np.ndarray | None = None) -> np.ndarray:
        known = np.where(given, self.y if labels is None else labels, np.nan)
        known[~np.isin(known, self.model.classes_)] = np.nan
        return self.model.predict(self.x, self.field, known) != self.y

    @functools.cached_property
    def unlabelled(self) -> np.ndarray:
        return self.model.predict(self.x, self.field) != self.y

    def compare(self, name: str, given: np.ndarray, labels: np.ndarray | None = None) -> Wrong:
        yield name, self.wrong(given, labels)[~given]
        yield f"{name}, unlabelled", self.unlabelled[~given]


def _rival(name: str, x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Any:
    if len(np.unique(y)) < 2:
        return DummyClassifier().fit(x, y)
    trees = ExtraTreesClassifier(100, random_state=SEED.value)
    last = trees if name.startswith("trees") else LogisticRegression(max_iter=500)
    steps = [("gaps", SimpleImputer()), ("scales", StandardScaler()), ("last", last)]
    return Pipeline(steps).fit(x, y, last__sample_weight=weights)


def known(trial: Trial) -> Wrong:
    """Labels for each class, beside rivals that are fitted again for each field."""
    x, y = trial.arrays["x"][trial.is_old], trial.arrays["y"][trial.is_old]
    fields = trial.random.permutation(np.unique(trial.field))[:_REFITTED]
    for count in LABELS:
        given = trial.for_each_class(count)
        ours = trial.wrong(given)
        for own in (trial.field == field for field in fields):
            few, rest = own & given, own & ~given
            yield f"{count} known", ours[rest]
            for name in RIVALS:
                rows = trial.x[few], trial.y[few], np.ones(few.sum())
                if name.endswith("added") or not few.any():
                    weights = np.append(np.ones(len(y)), _ADDED_WEIGHT * rows[2])
                    rows = np.vstack([x, rows[0]]), np.append(y, rows[1]), weights
                labels = _rival(name, *rows).predict(trial.x[rest])
                yield f"{count} known, {name}", labels != trial.y[rest]


def stored(trial: Trial) -> Wrong:
    """Boosted trees learn from a third of the training fields, and we from the others."""
    x, y, field = (trial.arrays[name] for name in ("x", "y", "field"))
    ids = trial.random.permutation(np.unique(field[trial.is_old]))
    is_first = trial.is_old & np.isin(field, ids[: max(round(len(ids) / 3), 1)])
    ours = trial.is_old & ~is_first
    # Without a penalty, a rare class makes the trees diverge.
    trees = HistGradientBoostingClassifier(
        max_features=0.3, l2_regularization=1, early_stopping=False, random_state=SEED.value
    )
    trees.fit(np.nan_to_num(x[is_first]), y[is_first])
    outputs = pd.DataFrame(trees.predict_proba(np.nan_to_num(x)), columns=trees.classes_)
    yield "frozen trees", outputs.idxmax(axis=1).to_numpy()[trial.is_new] != trial.y

    classes = np.unique(y[ours])
    logs = np.log(outputs.reindex(columns=classes, fill_value=0).to_numpy() + 1e-30)
    model = FieldClassifier(on_unfamiliar="predict", random_state=SEED.value)
    model.fit(x[ours], y[ours], field[ours], evidence=logs[ours])
    yield (
        "their outputs, adapted",
        model.predict(trial.x, trial.field, evidence=logs[trial.is_new]) != trial.y,
    )
    model.fit(x[ours], y[ours], field[ours])
    yield "without them", model.predict(trial.x, trial.field) != trial.y


def awkward(trial: Trial) -> Wrong:
    """Labels of one class, three for each with one in ten wrong, and a recording's first."""
    chosen = pd.Series(trial.y).groupby(trial.field).transform(lambda y: trial.random.choice(y))
    yield from trial.compare(
        "one class", trial.for_each_class(_FEW) & (trial.y == chosen.to_numpy())
    )
    classes, is_slip = trial.y.max() + 1, trial.random.random(len(trial.y)) < 0.1
    slipped = (trial.y + is_slip * trial.random.integers(1, classes, len(trial.y))) % classes
    yield from trial.compare("some wrong", trial.for_each_class(3), slipped)
    if trial.arrays.get("ordered"):
        place = pd.Series(trial.field).groupby(trial.field).cumcount().to_numpy()
        yield from trial.compare("first rows", place < _FIRST)


def suggested(trial: Trial) -> Wrong:
    chosen = trial.model.suggest(trial.x, trial.field, n=_FEW)
    yield from trial.compare("suggested", np.isin(np.arange(len(trial.y)), chosen))
    for _ in range(_DRAWS):
        yield from trial.compare("random", trial.ranks()[0] < _FEW)


def profile(trial: Trial) -> Wrong:
    """Half of each field makes its profile, and the rest comes five rows at a time."""
    (rank, size), model = trial.ranks(), trial.model
    later = (rank >= size // 2) & (size > 1)
    visits = np.c_[trial.field, (rank - size // 2) // _FEW][later]
    visits, ids = np.unique(visits, axis=0, return_inverse=True)
    seen = {f: model.profile(trial.x[~later & (trial.field == f)]) for f in np.unique(visits[:, 0])}
    profiles = {visit: seen[field] for visit, field in enumerate(visits[:, 0])}
    yield "five rows", model.predict(trial.x[later], ids) != trial.y[later]
    yield "profile", model.predict(trial.x[later], ids, profiles=profiles) != trial.y[later]
    yield "whole field", trial.unlabelled[later]


def nested(trial: Trial) -> Wrong:
    """Where a table has an outer level: whole sessions, and five rows of each."""
    if "outer" not in trial.arrays:
        return
    levels = np.c_[trial.arrays["outer"], trial.arrays["field"]]
    models = {"flat": (trial.model, trial.field)}
    models["nested"] = trial.fitted("nested", levels), levels[trial.is_new]
    rank = trial.ranks()[0]
    for name, (model, groups) in models.items():
        yield f"{name}, whole", model.predict(trial.x, groups) != trial.y
        for short in (rank // _FEW == k for k in range(min(2 * _DRAWS, rank.max() // _FEW))):
            yield f"{name}, short", model.predict(trial.x[short], groups[short]) != trial.y[short]


def returning(trial: Trial) -> Wrong:
    """Where a table has an outer level: later sessions, with a profile from the first."""
    if "outer" not in trial.arrays:
        return
    outer, model, rank = trial.arrays["outer"][trial.is_new], trial.model, trial.ranks()[0]
    first = pd.Series(trial.field).groupby(outer).transform("min").to_numpy()
    seen = {field: model.profile(trial.x[trial.field == field]) for field in np.unique(first)}
    profiles = {field: seen[earlier] for field, earlier in zip(trial.field, first, strict=True)}
    shorts = (("short", rank // _FEW == k) for k in range(_DRAWS))
    for size, rows in ("whole", rank >= 0), *shorts:
        if (rows := rows & (trial.field != first)).any():
            x, y, field = trial.x[rows], trial.y[rows], trial.field[rows]
            yield f"later, {size}", model.predict(x, field) != y
            yield f"returning, {size}", model.predict(x, field, profiles=profiles) != y


PARTS = {
    part.__name__: part for part in (known, stored, awkward, suggested, profile, nested, returning)
}
