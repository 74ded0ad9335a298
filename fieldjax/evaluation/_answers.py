"""What one fitted model says about labelled rows that it never saw."""

import copy
import dataclasses
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fieldjax.checks import UnfamiliarFieldError
from fieldjax.evaluation._rows import Rows
from fieldjax.evaluation._study import ADAPTED, PLAIN, STORED
from fieldjax.sklearn import FieldClassifier, FieldRegressor
from fieldjax.sklearn._inputs import Profiles
from fieldjax.sklearn._validation import warn

_MOST_PROBABILITIES = 2**25  # rows × classes, of each method


class Answer(NamedTuple):
    """One method's, for some rows."""

    values: np.ndarray  # numbers among `Rows.labels`, or predicted targets
    probabilities: np.ndarray | None = None  # [rows, all classes of `Rows.labels`]


@dataclasses.dataclass
class Answers:
    """Those of one fitted model and its rivals."""

    rows: np.ndarray
    by_method: dict[str, Answer]
    fell_back: bool = False
    one_class: bool = False  # whether the model gives all rows of a field one label
    unfamiliar: list[Any] = dataclasses.field(default_factory=list)  # the ids of such fields
    sets: pd.DataFrame | None = None  # whether each is `covered`, and its `size`
    cleaned: pd.DataFrame | None = None
    # Rises in the loss of single rows: a column for each column of X, or for each point of a curve.
    probes: dict[str, pd.DataFrame] = dataclasses.field(default_factory=dict)


def adapts(model: Any) -> bool:
    return hasattr(model, "field_column")


def has_room_for_probabilities(rows: Rows) -> bool:
    return rows.targets is None and len(rows.table) * len(rows.labels.names) <= _MOST_PROBABILITIES


def as_values(rows: Rows, predicted: np.ndarray) -> np.ndarray:
    """`Answer.values`, from what `predict` returned."""
    return rows.labels.numbers(predicted) if rows.targets is None else np.ravel(predicted)


def from_probabilities(rows: Rows, classes: np.ndarray, p: np.ndarray) -> Answer:
    """A model may lack some of the rows' classes, and has its own order."""
    numbers, every = rows.labels.numbers(np.asarray(classes)), None
    if has_room_for_probabilities(rows):
        every = np.zeros((len(p), len(rows.labels.names)))
        every[:, numbers] = p / p.sum(1, keepdims=True, dtype=float)
    return Answer(numbers[p.argmax(1)], every)


def ask(model: Any, rows: Rows, x: pd.DataFrame, **options: Any) -> Answer:
    """The labels are those of `predict`, which need not be the likeliest."""
    if not (hasattr(model, "predict_proba") and has_room_for_probabilities(rows)):
        return Answer(as_values(rows, model.predict(x, **options)))
    answer = from_probabilities(rows, model.classes_, model.predict_proba(x, **options))
    if isinstance(model, FieldClassifier):
        return answer
    return answer._replace(values=as_values(rows, model.predict(x, **options)))


def stored_for(model: Any, rows: Rows, some: np.ndarray) -> dict[str, pd.DataFrame]:
    return rows.stored(some, getattr(model, "classes_", None))


def when_unfamiliar(model: Any, action: str) -> Any:
    model = copy.copy(model)
    if adapts(model):
        model.on_unfamiliar = action
    return model


def one_by_one(model: Any, rows: Rows, table: pd.DataFrame, test: np.ndarray) -> Answer:
    with warnings.catch_warnings(action="ignore"):  # that there are no groups
        lenient = when_unfamiliar(model, "predict")
        return ask(lenient, rows, table.iloc[test], **stored_for(model, rows, test))


def own_answers(
    model: Any,
    rows: Rows,
    table: pd.DataFrame,
    test: np.ndarray,
    *,
    coverage: float,
    thorough: bool,
    profiles: Profiles | None = None,
) -> Answers:
    """The fitted model's, for the `test` rows of `table`."""
    new, options = table.iloc[test], stored_for(model, rows, test)
    answers = Answers(test, {STORED: _as_stored(rows, test)} if options else {})
    options |= {} if profiles is None else {"profiles": profiles}
    if not (adapts(model) and rows.fields):
        answers.by_method[PLAIN] = ask(model, rows, new, **options)
        return answers

    options["groups"] = rows.groups(test)
    try:
        answer, sets = _with_sets(when_unfamiliar(model, "raise"), rows, new, coverage, options)
    except UnfamiliarFieldError as error:
        if model.on_unfamiliar == "raise":
            raise
        answers.unfamiliar = error.fields
        answer, sets = _with_sets(model, rows, new, coverage, options)
    answers.by_method[ADAPTED], answers.fell_back = answer, not getattr(model, "adapts_", True)
    if rows.targets is not None:
        (low, high), true = sets.T, rows.targets[test]
        answers.sets = pd.DataFrame({"covered": (low <= true) & (true <= high), "size": high - low})
        return answers

    answers.one_class = isinstance(model, FieldClassifier) and model.model_.one_class
    if sets is not None:
        true = pd.Index(model.classes_, object).get_indexer(rows.labels[test].astype(object))
        covered = sets[np.arange(len(test)), true] & (true >= 0)
        answers.sets = pd.DataFrame({"covered": covered, "size": sets.sum(1)})
    if thorough:
        with warnings.catch_warnings(action="ignore"):  # predict has said it all
            cleaned = pd.DataFrame(model.transform(new, **options))
        answers.cleaned = cleaned.set_axis(rows.features.columns, axis=1)
    return answers


def _as_stored(rows: Rows, test: np.ndarray) -> Answer:
    assert rows.evidence is not None
    outputs = rows.evidence.iloc[test]
    if rows.targets is not None:
        return Answer(outputs.to_numpy()[:, 0])
    classes = rows.labels.values[pd.Index(rows.labels.names).get_indexer(outputs.columns)]
    return from_probabilities(rows, classes, np.exp(outputs.to_numpy(float)))


def _with_sets(
    model: Any, rows: Rows, x: pd.DataFrame, coverage: float, options: dict[str, Any]
) -> tuple[Answer, Any]:
    """The answer, and the prediction sets or intervals of a model that has them."""
    if isinstance(model, FieldRegressor):
        values, ends = model._assess(x, coverage=coverage, **options)
        return Answer(values), ends
    if not isinstance(model, FieldClassifier):
        return ask(model, rows, x, **options), None
    try:
        found = model._assess(x, coverage=coverage, **options)
    except ValueError as error:
        answer = ask(model, rows, x, **options)  # if the rows pass this, the model lacks sets
        warn(f"Prediction sets are left out: {error}")
        return answer, None
    return from_probabilities(rows, model.classes_, found.probabilities), found.sets
