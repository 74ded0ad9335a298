"""Evidence that scikit-learn supplies: the built-in trees, and the user's `base` classifier."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_softmax
from sklearn.base import clone, is_classifier
from sklearn.utils import _safe_indexing

from fieldjax.adapt._candidates import MANY_CLASSES
from fieldjax.adapt._evidence import Linear
from fieldjax.adapt._forest import Forest, as_forest
from fieldjax.adapt._learners import Sample
from fieldjax.core._progress import progress
from fieldjax.sklearn._reading import Inputs
from fieldjax.storage._classifier_schema import PLAIN_BASES

_TREES = 40  # and twice as many where they outweigh all other kinds, as their noise then shows
_MOST_ROWS = 32_768
_MOST_NUMBERS = 2**19  # rows × classes in one tree, beyond which its leaves take several rows
# On a table under both of these, trees would take longer than all the rest of a fit.
_FEWEST_ROWS, _FEWEST_CELLS = 1000, 10_000
_FOLDS = 5


def forest_evidence(sample: Sample) -> Forest | None:
    """Extremely randomised trees: on the raw rows, and on the scaled ones with their context."""
    too_few = sample.table_rows < min(_FEWEST_ROWS, _FEWEST_CELLS / sample.x.shape[1])
    if too_few or sample.view > 1 or sample.classes >= MANY_CLASSES:
        return None
    from sklearn.ensemble import ExtraTreesClassifier  # slow to import

    x, context, y, weights = (a[:_MOST_ROWS] for a in sample[:4])
    trees, leaf = _TREES * (2 if sample.say > 0.5 else 1), len(y) * sample.classes // _MOST_NUMBERS
    forest = ExtraTreesClassifier(trees, min_samples_leaf=leaf + 1, random_state=sample.seed)
    forest.fit(np.hstack([x, context]) if sample.view else x, y, weights)
    return as_forest([tree.tree_ for tree in forest], forest.classes_, sample.classes)


def fit_base(base: Any, rows: Inputs, y: np.ndarray, classes: np.ndarray, seed: int) -> tuple:
    """`base` fitted to all rows, and each row's evidence from a fit that lacked its field."""
    if isinstance(base, type) or not (hasattr(base, "__sklearn_tags__") and is_classifier(base)):
        raise ValueError(f"base must be a scikit-learn classifier or pipeline, not {base!r}.")
    unset = [k for k, v in base.get_params().items() if k.endswith("random_state") and v is None]
    base, last_step = clone(base).set_params(**dict.fromkeys(unset, seed)), ""
    if hasattr(base, "steps"):
        last_step = f"{base.steps[-1][0]}__"

    def fit(some: np.ndarray) -> Any:
        weights = {} if rows.weights is None else {f"{last_step}sample_weight": rows.weights[some]}
        return clone(base).fit(
            _safe_indexing(rows.columns, some), _names(classes)[y[some]], **weights
        )

    field = rows.training_fields.of_row
    field = field if field.any() else np.arange(len(y))
    fold = np.random.default_rng(seed).permutation(field.max() + 1)[field] % _FOLDS
    evidence = np.zeros((len(y), len(classes)), np.float32)
    for k in progress(np.unique(fold), "Base classifier"):
        if len(np.unique(y[fold != k])) > 1:
            held_out = _safe_indexing(rows.columns, np.flatnonzero(fold == k))
            evidence[fold == k] = base_evidence(fit(np.flatnonzero(fold != k)), held_out, classes)
    return _as_arrays(fit(np.arange(len(y))), classes), evidence


def _names(classes: np.ndarray) -> np.ndarray:
    """The labels, which `base` may name in its own arguments, if scikit-learn can take them."""
    plain = classes.dtype.kind in "biuU" or all(isinstance(label, str) for label in classes)
    return classes if plain else np.arange(len(classes))


def _places(model: Any, classes: np.ndarray) -> np.ndarray:
    return pd.Index(_names(classes)).get_indexer(model.classes_)


def _as_arrays(model: Any, classes: np.ndarray) -> Any:
    """What a model file can hold of `model`, where there is such a form."""
    kind, places = type(model).__name__, _places(model, classes)
    if kind not in PLAIN_BASES or not type(model).__module__.startswith("sklearn."):
        return model
    if kind == "LogisticRegression":
        both = np.c_[model.coef_, model.intercept_]
        both = (both if len(both) > 1 else np.r_[0 * both, both])[np.argsort(places)]
        return Linear(both[:, :-1].T, both[:, -1])
    trees = [tree.tree_ for tree in getattr(model, "estimators_", [model])]
    return as_forest(trees, places, len(classes), with_gaps=True)


def base_evidence(model: Any, columns: Any, classes: np.ndarray) -> np.ndarray:
    """Log probabilities [rows, classes], to be calibrated."""
    if isinstance(model, Forest):
        return np.log(model.predict(np.asarray(columns, np.float32)) + 1e-30)
    if isinstance(model, Linear):
        if np.isnan(x := np.asarray(columns, float)).any():
            raise ValueError("X has gaps, which the base LogisticRegression cannot take.")
        return log_softmax(x @ model.coefficients + model.intercepts, 1)
    if hasattr(model, "predict_proba"):
        found = np.log(model.predict_proba(columns) + 1e-30)
    elif hasattr(model, "decision_function"):
        scores = model.decision_function(columns)
        found = log_softmax(scores if scores.ndim == 2 else np.c_[0 * scores, scores], 1)
    else:
        found = np.log((model.predict(columns)[:, None] == model.classes_) + 1e-30)
    evidence = np.full((len(found), len(classes)), -np.inf, np.float32)
    evidence[:, _places(model, classes)] = found
    return evidence
