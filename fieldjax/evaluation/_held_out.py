"""Predicts labelled rows with models that never saw their fields."""

import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from fieldjax.core._devices import spans_hosts
from fieldjax.core._progress import progress
from fieldjax.evaluation import _rivals
from fieldjax.evaluation._answers import (
    Answer,
    Answers,
    adapts,
    ask,
    from_probabilities,
    one_by_one,
    own_answers,
    stored_for,
)
from fieldjax.evaluation._evaluation import Evaluation, conclude
from fieldjax.evaluation._probes import probe
from fieldjax.evaluation._rows import Rows, read_rows
from fieldjax.evaluation._study import (
    ADAPTED,
    COMMONEST,
    MEAN,
    PLAIN,
    TITLES,
    TREES,
    UNORDERED,
    Z_SCORED,
    Sets,
    Study,
    Units,
)
from fieldjax.evaluation._units import Split, hold_out_units, resampled_units
from fieldjax.sklearn import FieldClassifier, FieldRegressor, KernelCSC, SpinGlassMRF
from fieldjax.sklearn._inputs import ColumnLike, GroupsLike, Profiles, TableLike
from fieldjax.sklearn._validation import check_coverage, warn
from fieldjax.tables._columns import describe_gaps


def evaluate(
    model: Any,
    X: TableLike,
    y: ColumnLike,
    groups: GroupsLike = None,
    *,
    folds: int = 5,
    hold_out: Any = None,
    coverage: float = 0.9,
    thorough: bool = False,
    positive: Any = None,
    evidence: TableLike | None = None,
) -> Evaluation:
    """Cross-validates over whole fields, and says whether adapting to them helps.

    Fields that share rows stay in one fold. One that `predict` would refuse as unfamiliar is
    scored all the same. The result names both kinds.

    Args:
      model: a field estimator, which is compared with itself on single rows and with boosted
        trees, or any other estimator, which is only scored. It is cloned for each fold.
      X: as `fit` takes it, like `y` and `evidence`.
      groups: each row's field. Without groups, a model that does not adapt is scored on held-out
        rows of each class.
      folds: how many ways to hold out, at most.
      hold_out: of several columns of `groups`, the name or position of the one whose values are
        held out whole. It is the first, unless this asks for, say, new sessions of known people.
      coverage: of the prediction sets or intervals, for a model that has them.
      thorough: also tries z-scoring each field, measures the error with fewer rows and with known
        labels, and keeps what the report's pictures need. It takes about twice as long.
      positive: of two classes, the one whose recall is the sensitivity. By default, the later one.

    Returns:
      The `Evaluation`, whose keys the manual's page on evaluation lists.

    Raises:
      ValueError: if there are fewer than two fields, or a fold has only one class to train on.
    """
    check_coverage(coverage)
    if spans_hosts():
        raise ValueError("evaluate runs on one host. Call it in use_devices(jax.local_devices()).")
    rows = read_rows(clone(model), X, y, groups, evidence=evidence)
    positive = _positive_class(rows, positive)
    if adapts(model):
        if rows.fields is None:
            raise ValueError("evaluate holds out whole groups: pass groups=, or set field_column.")
        model = clone(model).set_params(field_column=None)  # so that it can also do without
        model.set_params(on_unfamiliar="predict")
        if rows.time_column is not None:
            model.set_params(time_column=rows.time_column)
        if _too_much_for_trees(rows):
            warn(
                "Boosted trees are left out: with so many classes and columns, they take too long."
            )
    units, splits = hold_out_units(rows, hold_out, folds)
    if rows.targets is None:
        _check_classes(rows, splits)
    z = None
    if thorough and rows.fields and evidence is None:
        z = _rivals.z_scored(rows.features, rows.fields.of_row)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r".* cells are missing")  # told once, below
        answers = [
            _one_fold(model, rows, split, coverage=coverage, thorough=thorough, z=z)
            for split in progress(splits, "Folds", delay=0)
        ]
    if gaps := describe_gaps(np.where(rows.features.isna(), np.nan, 0), rows.features):
        warn(f"{gaps} They count as unknown.")
    _add_baseline(rows, answers, [_usual_answer(rows, train) for train, _ in splits])
    study = _study(model, rows, units, answers, folds=len(splits), coverage=coverage)
    study = dataclasses.replace(study, positive=positive)
    if thorough and isinstance(model, KernelCSC | SpinGlassMRF):
        whole = clone(model).fit(rows.features, rows.labels[:])
        study = dataclasses.replace(study, kernels=_kernels(whole, rows))
    return conclude(study, rows.labels.values)


def score(
    model: Any,
    X: TableLike,
    y: ColumnLike,
    groups: GroupsLike = None,
    *,
    coverage: float = 0.9,
    thorough: bool = False,
    positive: Any = None,
    evidence: TableLike | None = None,
    profiles: Profiles | None = None,
) -> Evaluation:
    """Scores a fitted model on labelled rows that it was not trained on.

    Nothing is trained, so the model is compared only with itself on single rows, and with the
    trivial baseline. A model with a `field_column` always reads its fields, and has no single rows.

    Args:
      model: any fitted classifier or regressor.
      X: as in `evaluate`, like the other arguments.
      profiles: as in `FieldClassifier.predict`. Only the model with adaptation uses them.

    Returns:
      The `Evaluation`. A class that the model lacks counts as wrong.

    Raises:
      ValueError: if no label is a class of the model.
    """
    check_is_fitted(model)
    check_coverage(coverage)
    if profiles is not None and not hasattr(model, "profile"):
        raise ValueError(f"A {type(model).__name__} takes no profiles.")
    rows = read_rows(model, X, y, groups, classes=getattr(model, "classes_", ()), evidence=evidence)
    positive, every = _positive_class(rows, positive), np.arange(len(rows.table))
    if rows.targets is None:
        _check_strangers(model, rows)
    answers = own_answers(
        model, rows, rows.table, every, coverage=coverage, thorough=thorough, profiles=profiles
    )
    if ADAPTED in answers.by_method and rows.field_column is None:
        answers.by_method[PLAIN] = one_by_one(model, rows, rows.table, every)
    answers.probes = probe(model, rows, rows.table, answers, thorough=thorough and not profiles)
    _add_baseline(rows, [answers], [_trained_answer(model, rows)])
    study = _study(model, rows, resampled_units(rows), [answers], folds=0, coverage=coverage)
    study = dataclasses.replace(study, positive=positive)
    if isinstance(model, KernelCSC | SpinGlassMRF):
        study = dataclasses.replace(study, kernels=_kernels(model, rows))
    return conclude(study, rows.labels.values)


def _check_strangers(model: Any, rows: Rows) -> None:
    strangers = np.setdiff1d(rows.labels.of_row, rows.labels.numbers(model.classes_)).tolist()
    if len(strangers) == len(np.unique(rows.labels.of_row)):
        raise ValueError(
            f"None of these labels, such as {rows.labels.names[strangers[0]]!r}, is a class of the "
            f"model. Spell them as its classes are, which start {model.classes_[:5].tolist()}."
        )
    if strangers:
        warn(
            f"The model lacks {len(strangers)} of these rows' classes, such as "
            f"{rows.labels.names[strangers[0]]!r}. Their rows count as wrong."
        )


def _positive_class(rows: Rows, positive: Any) -> int:
    names = rows.labels.names
    if positive is None:
        return 1
    if rows.targets is not None or len(names) != 2:
        raise ValueError("positive= names one of exactly two classes, which this target lacks.")
    if str(positive) not in names:
        raise ValueError(
            f"positive= is {positive!r}. The classes are {names[0]!r} and {names[1]!r}."
        )
    return names.index(str(positive))


def _too_much_for_trees(rows: Rows) -> bool:
    work = len(rows.labels.names) * rows.table.shape[1]
    return rows.targets is None and work > _rivals.MOST_TREE_WORK


def _check_classes(rows: Rows, splits: list[Split]) -> None:
    y = rows.labels.of_row
    for train, test in splits:
        if len(np.unique(y[train])) < 2:
            raise ValueError("A fold has one class left to train on. Each needs several groups.")
        if unseen := [rows.labels.names[k] for k in np.setdiff1d(y[test], y[train])]:
            warn(f"Class {unseen[0]!r} occurs in one fold only, so all its rows count as wrong.")


def _for_fold(model: Any, absent: set[Any]) -> Any:
    """A fresh model, whose arguments name none of the classes that its fold lacks."""
    model = clone(model)
    for name in "class_mix", "class_weight":
        if isinstance(by_class := getattr(model, name, None), Mapping | pd.Series):
            model.set_params(**{name: {k: v for k, v in by_class.items() if k not in absent}})
    return model


def _one_fold(
    model: Any, rows: Rows, split: Split, *, coverage: float, thorough: bool, z: pd.DataFrame | None
) -> Answers:
    train, test = split
    table, x = rows.without(rows.field_column), rows.features
    y, groups = rows.y(train), rows.groups(train)
    model = _for_fold(model, set(rows.labels.values.tolist()) - set(y.tolist()))
    stored = rows.stored(train, pd.unique(y))
    if adapts(model):  # with the index, by which a refusal names a row
        model.fit(table.iloc[train], pd.Series(y, table.index[train]), groups, **stored)
    else:
        model.fit(table.iloc[train], y)
    answers = own_answers(model, rows, table, test, coverage=coverage, thorough=thorough)
    found, rival = answers.by_method, model if rows.time is None else _rivals.without_order(model)

    def on_single_rows(x: pd.DataFrame) -> Answer:
        return ask(_rivals.fit_for_single_rows(rival, x.iloc[train], y, groups), rows, x.iloc[test])

    with warnings.catch_warnings(action="ignore"):  # about models that are not the user's
        if isinstance(model, FieldClassifier | FieldRegressor):  # its own model of single rows
            found[PLAIN] = one_by_one(model, rows, table, test)
        elif adapts(model):
            found[PLAIN] = on_single_rows(x)
        if rows.time is not None and rows.fields:
            rival.fit(x.iloc[train], y, groups, **stored)
            options = stored_for(rival, rows, test) | {"groups": rows.groups(test)}
            found[UNORDERED] = ask(rival, rows, x.iloc[test], **options)
        if z is not None:
            found[Z_SCORED] = on_single_rows(z)
        if adapts(model) and rows.targets is not None:
            found[TREES] = Answer(_rivals.boosted_regression(x.iloc[train], y, x.iloc[test]))
        elif adapts(model) and not _too_much_for_trees(rows):
            weight = getattr(model, "class_weight", None)
            classes, p = _rivals.boosted_trees(x.iloc[train], y, x.iloc[test], weight)
            found[TREES] = from_probabilities(rows, classes, p)
    answers.probes = probe(model, rows, table, answers, thorough=thorough)
    return answers


def _usual_answer(rows: Rows, some: np.ndarray | slice) -> np.ndarray:
    """The share of each class among `some` rows, or their mean target."""
    if rows.targets is not None:
        return rows.targets[some].mean()
    counts = np.bincount(rows.labels.of_row[some], minlength=len(rows.labels.names))
    return counts / counts.sum()


def _trained_answer(model: Any, rows: Rows) -> np.ndarray:
    """`_usual_answer` of a fitted model's training rows. If it kept none, that of these rows."""
    if isinstance(model, FieldClassifier):
        shares = np.zeros(len(rows.labels.names))
        shares[rows.labels.numbers(model.classes_)] = model.model_.adapter.mix
        return shares / shares.sum()
    mean = getattr(model, "_training_mean", None)
    return _usual_answer(rows, slice(None)) if mean is None else mean


def _add_baseline(rows: Rows, parts: list[Answers], usual: list[np.ndarray]) -> None:
    """The trivial one, from the `usual` answer of each part's training rows.

    All folds share one commonest class. A fold's own is often that which its held-out groups lack,
    so it would flatter every other method.
    """
    shares = np.mean(usual, 0)
    for part, mean in zip(parts, usual, strict=True):
        count = len(part.rows)
        if rows.targets is None:
            p = np.broadcast_to(shares, (count, len(shares)))
            part.by_method[COMMONEST] = from_probabilities(rows, rows.labels.values, p)
        else:
            part.by_method[MEAN] = Answer(np.full(count, mean))


def _kernels(model: Any, rows: Rows) -> pd.DataFrame:
    numbers = rows.labels.numbers(model.classes_)
    learned = model.describe().set_axis([rows.labels.names[k] for k in numbers])
    return learned.iloc[np.argsort(numbers)]


def _field_names(model: Any, rows: Rows, ids: set[Any]) -> list[str]:
    """Of the fields that `model` knows by these `ids`."""
    if not (ids and rows.fields):
        return []
    known = rows.fields.values.tolist()
    if model.field_column is not None and len(rows.levels) > 1:
        known = [levels[-1] for levels in known]
    return [name for field, name in zip(known, rows.fields.names, strict=True) if field in ids]


def _study(
    model: Any, rows: Rows, units: Units, parts: list[Answers], *, folds: int, coverage: float
) -> Study:
    """Puts the answers back in the order of the rows."""
    back = np.argsort(np.concatenate([part.rows for part in parts]))

    def joined(tables: list[pd.DataFrame | None]) -> pd.DataFrame | None:
        return None if any(t is None for t in tables) else pd.concat(tables).iloc[back]

    predictions, probabilities = {}, {}
    for method in filter(parts[0].by_method.__contains__, TITLES):
        values, p = zip(*(part.by_method[method] for part in parts), strict=True)
        predictions[method] = np.concatenate(values)[back]
        if p[0] is not None:
            probabilities[method] = np.concatenate(p)[back]
    probes = {name: pd.concat([part.probes[name] for part in parts]) for name in parts[0].probes}
    changes = {name: found.mean().dropna() for name, found in probes.items() if not found.empty}
    sets = joined([part.sets for part in parts])
    study = Study(
        model=type(model).__name__,
        folds=folds,
        x=rows.features,
        classes=rows.labels.names if rows.targets is None else [],
        y=rows.labels.of_row if rows.targets is None else rows.targets,
        ids=rows.fields.names if rows.fields else [],
        field=rows.fields.of_row if rows.fields else np.zeros(len(back), int),
        predictions=predictions,
        probabilities=probabilities,
        ranges=None if rows.targets is None else rows.labels.of_row,
        importance=changes.pop("importance", None),
        curves={name: curve.sort_index() for name, curve in changes.items() if len(curve) > 1},
        units=units,
        fallbacks=sum(part.fell_back for part in parts),
        cleaned=joined([part.cleaned for part in parts]),
        sets=None if sets is None else Sets(coverage, *(sets[name].to_numpy() for name in sets)),
        time=rows.time,
        unfamiliar=_field_names(
            model, rows, {field for part in parts for field in part.unfamiliar}
        ),
    )
    if not all(part.one_class for part in parts):
        return study
    has_one_label = (pd.Series(study.y).groupby(study.field).nunique() == 1).all()
    return study.with_one_label_per_field() if has_one_label else study
