"""The user's `base` classifier, as a source of evidence."""

from collections.abc import Mapping
from typing import Any, TypedDict

import numpy as np
from scipy.special import log_softmax, softmax
from sklearn.base import clone, is_classifier

from fieldjax.learners._forest import Forest, as_forest
from fieldjax.learners._gaussian_process import Linear
from fieldjax.sklearn import _user_base as shared
from fieldjax.sklearn._inputs import Inputs
from fieldjax.sklearn._trained_base import trained_parts
from fieldjax.sklearn._user_base import Feeding
from fieldjax.tables._ids import places_among

_TOLERANCE = 2e-3  # of a conversion to arrays, which holds shares in float16


class FittedBaseClassifier(TypedDict):
    classifier: Any
    classes: np.ndarray  # the class number of each of its outputs
    encoded: bool  # whether it gets `Inputs.x`, and not the user's own columns
    means: np.ndarray | None  # for the gaps in those, if it takes none


def fit_base_classifier(
    base: Any, rows: Inputs, y: np.ndarray, classes: np.ndarray, *, seed: int, check_leakage: bool
) -> tuple[FittedBaseClassifier, np.ndarray]:
    """`base` fitted to all rows, and each row's evidence from a fit that lacked its field."""
    if isinstance(base, type) or not (hasattr(base, "__sklearn_tags__") and is_classifier(base)):
        raise ValueError(f"base must be a scikit-learn classifier or pipeline, not {base!r}.")
    base = shared.seeded(base, seed)

    def fit(model: Any, some: np.ndarray, feeding: Feeding) -> FittedBaseClassifier:
        classifier, outputs = _fit(model, feeding(rows, some), y[some], classes, rows, some)
        encoded, means = feeding
        return {"classifier": classifier, "classes": outputs, "encoded": encoded, "means": means}

    whole, feeding = shared.fit_to_all(base, rows, fit)

    def evidence(model: Any, train: np.ndarray, test: np.ndarray) -> np.ndarray:
        if len(np.unique(y[train])) < 2:
            return np.zeros((len(test), len(classes)), np.float32)
        return base_evidence(fit(model, train, feeding), rows, len(classes), test)

    def probabilities(model: Any, train: np.ndarray, test: np.ndarray) -> np.ndarray:
        return softmax(evidence(model, train, test), 1)

    if check_leakage and list(trained_parts(base)):
        truth = (y[:, None] == np.arange(len(classes))).astype(np.float32)
        shared.refuse_leakage(base, probabilities, truth, rows, seed)
    return _as_arrays(whole, rows, len(classes)), shared.held_out(base, evidence, rows, seed)


def _fit(
    base: Any, x: Any, y: np.ndarray, classes: np.ndarray, rows: Inputs, some: np.ndarray
) -> tuple[Any, np.ndarray]:
    """A copy of `base` that saw the classes in `y` as 0 to k - 1, and their true numbers."""
    if parts := list(trained_parts(base)):  # they keep the user's own labels
        for part in parts:
            if ((outputs := places_among(part.classes_, classes)) < 0).any():
                stranger = part.classes_.tolist()[outputs.argmin()]
                raise ValueError(f"The frozen base has classes that y lacks, such as {stranger!r}.")
        model = shared.fit_copy(base, x, classes[y], rows, some)
        return model, places_among(model.classes_, classes)
    present, y = np.unique(y, return_inverse=True)
    numbers = dict.fromkeys(classes.tolist()) | {
        v: k for k, v in enumerate(classes[present].tolist())
    }
    named = ("class_weight", "param_grid", "param_distributions")
    settings = {k: v for k, v in base.get_params().items() if k.endswith(named)}
    model = clone(base).set_params(**_renumbered(settings, numbers))
    model = shared.fit_copy(model, x, y, rows, some)
    return model, present[model.classes_]


def _renumbered(setting: Any, numbers: dict[Any, int | None], name: str = "") -> Any:
    """`setting`, with each class_weight in it keyed by `numbers`, and without those of None."""
    if isinstance(setting, list):
        return [_renumbered(each, numbers, name) for each in setting]
    if not isinstance(setting, Mapping):
        return setting
    if not name.endswith("class_weight"):
        return {key: _renumbered(value, numbers, key) for key, value in setting.items()}
    if strangers := setting.keys() - numbers.keys():
        raise ValueError(f"The base's {name} names {strangers.pop()!r}, which is not a class.")
    return {numbers[label]: w for label, w in setting.items() if numbers[label] is not None}


def _as_arrays(fitted: FittedBaseClassifier, rows: Inputs, classes: int) -> FittedBaseClassifier:
    """The form that a model file can hold, where there is one that gives the same probabilities."""
    model, kind = fitted["classifier"], type(fitted["classifier"]).__name__
    if not shared.is_plain(model):
        return fitted
    converted = fitted.copy()
    if kind == "LogisticRegression":
        both = np.c_[model.coef_, model.intercept_]
        both = both if len(both) > 1 else np.r_[0 * both, both]
        converted["classifier"] = Linear(both[:, :-1].T, both[:, -1])
        if shared.are_numbers(
            rows.columns
        ):  # and so the same as `rows.x`, whose gaps can be filled
            converted["encoded"], converted["means"] = shared.filling_gaps(rows)
    else:
        trees = [tree.tree_ for tree in getattr(model, "estimators_", [model])]
        converted["classifier"] = as_forest(
            trees, outputs=np.arange(classes), n_outputs=classes, with_gaps=True
        )
    some = shared.rows_to_verify(rows)
    own, found = (np.exp(base_evidence(each, rows, classes, some)) for each in (fitted, converted))
    return converted if np.abs(found - own).max() < _TOLERANCE else fitted


def base_evidence(
    fitted: FittedBaseClassifier, rows: Inputs, classes: int, some: np.ndarray | None = None
) -> np.ndarray:
    """Log probabilities [rows, classes] of all rows or `some`, to be calibrated."""
    model, x = fitted["classifier"], Feeding(fitted["encoded"], fitted["means"])(rows, some)
    if isinstance(model, Forest):
        found = np.log(model.predict(shared.as_floats(x).astype(np.float32)) + 1e-30)
    elif isinstance(model, Linear):
        if np.isnan(x := shared.as_floats(x)).any():
            raise ValueError(
                "X has gaps, which the base LogisticRegression cannot take. Fill them."
            )
        found = log_softmax(x @ model.coefficients + model.intercepts, 1)
    elif hasattr(model, "predict_proba"):
        found = np.log(model.predict_proba(x) + 1e-30)
    elif hasattr(model, "decision_function"):
        scores = model.decision_function(x)
        found = log_softmax(scores if scores.ndim == 2 else np.c_[0 * scores, scores], 1)
    else:
        found = np.log((model.predict(x)[:, None] == model.classes_) + 1e-30)
    evidence = np.full((len(found), classes), -np.inf, np.float32)
    evidence[:, fitted["classes"]] = found
    return evidence
