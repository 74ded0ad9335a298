"""Predicts labelled rows with models that never saw their fields."""

import copy
import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from fieldjax.checks import UnfamiliarFieldError
from fieldjax.core._devices import spans_hosts
from fieldjax.core._progress import progress
from fieldjax.evaluation import _rivals
from fieldjax.evaluation._evaluation import Evaluation, conclude
from fieldjax.evaluation._rows import Rows, read_rows
from fieldjax.evaluation._study import (
    ADAPTED,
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
from fieldjax.sklearn._validation import check_coverage, warn
from fieldjax.tables._columns import describe_gaps


@dataclasses.dataclass
class _Answers:
    """What one fitted model, and its rivals, say about some rows."""

    rows: np.ndarray
    labels: dict[str, np.ndarray]
    fell_back: bool = False
    one_class: bool = False  # whether the model gives all rows of a field one label
    unfamiliar: list[Any] = dataclasses.field(default_factory=list)  # the ids of such fields
    sets: pd.DataFrame | None = None  # whether each is `covered`, and its `size`
    cleaned: pd.DataFrame | None = None


def evaluate(
    model: Any,
    X: Any,
    y: Any,
    groups: Any = None,
    *,
    folds: int = 5,
    hold_out: Any = None,
    coverage: float = 0.9,
    thorough: bool = False,
) -> Evaluation:
    """Cross-validates over whole fields, and says whether adapting to them helps.

    Fields that share rows stay in one fold. One that `predict` would refuse as unfamiliar is
    scored all the same. The result names both kinds.

    Args:
      model: a field estimator, which is compared with itself on single rows and with boosted
        trees, or any other estimator, which is only scored. It is cloned for each fold.
      X, y, groups: as `fit` takes them. Without groups, a model that does not adapt is scored
        on held-out rows of each class.
      folds: how many ways to hold out, at most.
      hold_out: of several columns of `groups`, the name or position of the one whose values are
        held out whole. It is the first, unless this asks for, say, new sessions of known people.
      coverage: of the prediction sets or intervals, for a model that has them.
      thorough: also tries z-scoring each field, and keeps what the report's pictures show of
        `transform` and of a kernel model. It takes about twice as long.
    """
    check_coverage(coverage)
    if spans_hosts():
        raise ValueError("evaluate runs on one host. Call it in use_devices(jax.local_devices()).")
    rows = read_rows(model, X, y, groups)
    if _adapts(model):
        if rows.fields is None:
            raise ValueError("evaluate holds out whole fields: pass groups=, or set field_column.")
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
    if thorough and rows.fields:
        z = _rivals.z_scored(rows.features, rows.fields.of_row)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r".* cells are missing")  # told once, below
        answers = [
            _one_fold(model, rows, split, coverage, thorough, z)
            for split in progress(splits, "Folds", delay=0)
        ]
    if gaps := describe_gaps(np.where(rows.features.isna(), np.nan, 0), rows.features):
        warn(f"{gaps} They count as unknown.")
    study = _study(model, rows, units, answers, len(splits), coverage)
    if thorough and isinstance(model, KernelCSC | SpinGlassMRF):
        whole = clone(model).fit(rows.features, rows.labels[:])
        study = dataclasses.replace(study, kernels=_kernels(whole, rows))
    return conclude(study, rows.labels.values)


def score(
    model: Any,
    X: Any,
    y: Any,
    groups: Any = None,
    *,
    coverage: float = 0.9,
    thorough: bool = False,
) -> Evaluation:
    """As `evaluate`, for a fitted model on labelled rows that it was not trained on.

    Nothing is trained, so the model's only rival is itself on single rows. A model with a
    `field_column` always reads its fields, and has none.
    """
    check_is_fitted(model)
    check_coverage(coverage)
    rows = read_rows(model, X, y, groups, getattr(model, "classes_", ()))
    if rows.targets is None:
        _check_strangers(model, rows)
    everything = np.arange(len(rows.table))
    answers = _answer(model, rows, rows.table, everything, coverage, thorough)
    if ADAPTED in answers.labels and rows.field_column is None:
        answers.labels[PLAIN] = _one_by_one(model, rows.table)
    study = _study(model, rows, resampled_units(rows), [answers], 0, coverage)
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


def _adapts(model: Any) -> bool:
    return hasattr(model, "field_column")


def _too_much_for_trees(rows: Rows) -> bool:
    work = len(rows.labels.names) * rows.table.shape[1]
    return rows.targets is None and work > _rivals.MOST_TREE_WORK


def _check_classes(rows: Rows, splits: list[Split]) -> None:
    y = rows.labels.of_row
    for train, test in splits:
        if len(np.unique(y[train])) < 2:
            raise ValueError("A fold has one class left to train on. Each needs several fields.")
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
    model: Any, rows: Rows, split: Split, coverage: float, thorough: bool, z: pd.DataFrame | None
) -> _Answers:
    train, test = split
    table, x = rows.without(rows.field_column), rows.features
    y, groups = rows.y(train), rows.groups(train)
    model = _for_fold(model, set(rows.labels.values.tolist()) - set(y.tolist()))
    if _adapts(model):  # with the index, by which a refusal names a row
        model.fit(table.iloc[train], pd.Series(y, table.index[train]), groups)
    else:
        model.fit(table.iloc[train], y)
    answers = _answer(model, rows, table, test, coverage, thorough)
    rival = model if rows.time is None else _rivals.without_order(model)

    def on_single_rows(x: pd.DataFrame) -> np.ndarray:
        return _rivals.fit_for_single_rows(rival, x.iloc[train], y, groups).predict(x.iloc[test])

    with warnings.catch_warnings(action="ignore"):  # about models that are not the user's
        if isinstance(model, FieldClassifier | FieldRegressor):  # its own model of single rows
            answers.labels[PLAIN] = _one_by_one(model, table.iloc[test])
        elif _adapts(model):
            answers.labels[PLAIN] = on_single_rows(x)
        if rows.time is not None and rows.fields:
            rival.fit(x.iloc[train], y, groups)
            answers.labels[UNORDERED] = rival.predict(x.iloc[test], rows.groups(test))
        if z is not None:
            answers.labels[Z_SCORED] = on_single_rows(z)
        if _adapts(model) and rows.targets is not None:
            answers.labels[TREES] = _rivals.boosted_regression(x.iloc[train], y, x.iloc[test])
        elif _adapts(model) and not _too_much_for_trees(rows):
            weight = getattr(model, "class_weight", None)
            answers.labels[TREES] = _rivals.boosted_trees(x.iloc[train], y, x.iloc[test], weight)
    return answers


def _answer(
    model: Any, rows: Rows, table: pd.DataFrame, test: np.ndarray, coverage: float, thorough: bool
) -> _Answers:
    """The fitted model's own answers for the `test` rows of `table`."""
    new = table.iloc[test]
    if not (_adapts(model) and rows.fields):
        return _Answers(test, {PLAIN: model.predict(new)})
    groups, unfamiliar = rows.groups(test), []
    try:
        labels, sets = _labels_and_sets(_when_unfamiliar(model, "raise"), new, groups, coverage)
    except UnfamiliarFieldError as error:
        if model.on_unfamiliar == "raise":
            raise
        unfamiliar, (labels, sets) = error.fields, _labels_and_sets(model, new, groups, coverage)
    answers = _Answers(test, {ADAPTED: labels}, unfamiliar=unfamiliar)
    answers.fell_back = not getattr(model, "adapts_", True)
    if rows.targets is not None:
        (low, high), true = sets.T, rows.targets[test]
        answers.sets = pd.DataFrame({"covered": (low <= true) & (true <= high), "size": high - low})
        return answers
    answers.one_class = isinstance(model, FieldClassifier) and model.model_.adapter.one_class
    if sets is not None:
        true = pd.Index(model.classes_, object).get_indexer(rows.labels[test].astype(object))
        covered = sets[np.arange(len(test)), true] & (true >= 0)
        answers.sets = pd.DataFrame({"covered": covered, "size": sets.sum(1)})
    if thorough:
        with warnings.catch_warnings(action="ignore"):  # predict has said it all
            cleaned = pd.DataFrame(model.transform(new, groups))
        answers.cleaned = cleaned.set_axis(rows.features.columns, axis=1)
    return answers


def _when_unfamiliar(model: Any, action: str) -> Any:
    model = copy.copy(model)
    model.on_unfamiliar = action
    return model


def _labels_and_sets(model: Any, x: Any, groups: Any, coverage: float) -> tuple[np.ndarray, Any]:
    if isinstance(model, FieldRegressor):
        return model._assess(x, groups, coverage=coverage)
    if not isinstance(model, FieldClassifier):
        return model.predict(x, groups), None
    try:
        found = model._assess(x, groups, coverage=coverage)
    except ValueError as error:
        labels = model.predict(x, groups)  # if the rows pass this, it is the model that lacks sets
        warn(f"Prediction sets are left out: {error}")
        return labels, None
    return model.classes_[found.probabilities.argmax(1)], found.sets


def _one_by_one(model: Any, table: pd.DataFrame) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):  # that there are no groups
        return _when_unfamiliar(model, "predict").predict(table)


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
    model: Any, rows: Rows, units: Units, parts: list[_Answers], folds: int, coverage: float
) -> Study:
    """Puts the answers back in the order of the rows."""
    back = np.argsort(np.concatenate([part.rows for part in parts]))

    def joined(tables: list[pd.DataFrame | None]) -> pd.DataFrame | None:
        return None if any(t is None for t in tables) else pd.concat(tables).iloc[back]

    as_numbers = rows.labels.numbers if rows.targets is None else np.ravel
    predictions = {
        method: np.concatenate([as_numbers(part.labels[method]) for part in parts])[back]
        for method in TITLES
        if method in parts[0].labels
    }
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
