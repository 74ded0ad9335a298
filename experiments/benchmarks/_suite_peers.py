"""What a skilled user would try: a step on each field's columns, a classifier, and a decoder."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.covariance import LedoitWolf
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC

from experiments.benchmarks import _suite_decoders as decoders

STEPS = "plain", "centred", "z-scored", "aligned"
Test = tuple[np.ndarray, np.ndarray]  # rows, and their fields

_WIDE, _COMPONENTS = 200, 150  # more columns than the first are reduced to the second
_TUNING_ROWS = 2500
_MOST_BOOSTED_CLASSES = 50  # each round grows a tree for each class
_LEAST_PROBABILITY = 1e-6  # a forest's can be zero


def ignores_fields(name: str) -> bool:
    """Whether the pipeline of this name sees one row at a time."""
    return name.startswith("plain, ") and name.endswith(", as given")


def _root(rows: np.ndarray, exponent: float) -> np.ndarray:
    covariance = LedoitWolf(store_precision=False).fit(rows).covariance_
    values, vectors = np.linalg.eigh(covariance)
    return vectors @ np.diag((values.clip(0) + 1e-6) ** exponent) @ vectors.T


def _members(fields: np.ndarray) -> list[np.ndarray]:
    return list(pd.Series(fields).groupby(fields).indices.values())


def _after(step: str, x: np.ndarray, fields: np.ndarray, colour: np.ndarray) -> np.ndarray:
    if step == "plain":
        return x
    result = np.empty_like(x)
    for members in _members(fields):
        rows = x[members] - x[members].mean(0)
        if step == "z-scored":
            rows /= rows.std(0) + 1e-3
        elif step == "aligned" and len(rows) > 2:
            rows = rows @ (_root(rows, -0.5) @ colour)
        result[members] = rows
    return result


def _tuned_svc(x: np.ndarray, y: np.ndarray, fields: np.ndarray, units: Any = 1.0) -> Any:
    """An SVC of the columns times `units`, whose C and width are chosen on held-out fields."""
    sample = np.random.default_rng(0).permutation(len(x))[:_TUNING_ROWS]
    grid = {"C": [1, 10, 100], "gamma": list(4.0 ** np.arange(-2, 1) / (x * units).var(0).sum())}
    folds = GroupKFold(min(len(np.unique(fields[sample])), 3))
    search = GridSearchCV(SVC(), grid, cv=folds, refit=False)
    search.fit(x[sample] * units, y[sample], groups=fields[sample])
    return make_pipeline(FunctionTransformer(lambda x: x * units), SVC(**search.best_params_))


def _classifiers(
    x: np.ndarray, y: np.ndarray, fields: np.ndarray, units: np.ndarray | None, trees: int
) -> Iterator[tuple[str, Any]]:
    """Each is yet to be fitted. `units` undo the standardising of the columns."""
    yield "LDA", LinearDiscriminantAnalysis("lsqr", shrinkage="auto")
    yield "logistic", LogisticRegression(max_iter=300)
    yield "SVC", _tuned_svc(x, y, fields)
    if units is not None:
        yield "SVC in own units", _tuned_svc(x, y, fields, units)
    yield "extra trees", ExtraTreesClassifier(trees, random_state=0)
    if y.max() < _MOST_BOOSTED_CLASSES:
        shape = {"max_iter": trees // 2, "max_leaf_nodes": 15, "early_stopping": False}
        noise = {"max_features": 0.3, "l2_regularization": 1, "random_state": 0}
        yield "boosting", HistGradientBoostingClassifier(**shape, **noise)


def _log_probabilities(model: Any, x: np.ndarray) -> np.ndarray:
    if hasattr(model, "predict_proba"):
        p = model.predict_proba(x)
    else:  # an SVC's own calibration would fit it five more times
        margins = model.decision_function(x).reshape(len(x), -1)
        p = softmax(2 * np.pad(margins, [(0, 0), (len(model.classes_) - margins.shape[1], 0)]), 1)
    return np.log(p + _LEAST_PROBABILITY)


def _statistics(x: np.ndarray, y: np.ndarray, fields: np.ndarray) -> decoders.Statistics:
    means = pd.DataFrame(x).groupby(y).mean().to_numpy()
    transitions = decoders.count_transitions(y, fields, len(means))
    return decoders.Statistics(
        np.bincount(y) / len(y), means, _root(x - means[y], -0.5), transitions
    )


def _decoders(regime: str, step: str) -> dict[str, decoders.Decoder]:
    """The steps on the columns, and most decoders, take a field for a fair sample of its source."""
    if regime in ("whole", "ordered"):
        return decoders.WHOLE_FIELD if regime == "whole" else decoders.IN_TIME_ORDER
    return decoders.ANY_FIELD if step == "plain" else {}


def predictions(
    x: np.ndarray, y: np.ndarray, fields: np.ndarray, tests: dict[str, Test], trees: int = 200
) -> Iterator[tuple[str, str, np.ndarray]]:
    """Yields a pipeline's name, a regime, and the labels of that regime's test rows.

    The training rows of each field are in time order if there is a regime named "ordered".
    """
    classes, y = np.unique(y, return_inverse=True)
    wide = x.shape[1] > _WIDE
    reducer = PCA(min(_COMPONENTS, len(x)), random_state=0) if wide else StandardScaler()
    reduced = reducer.fit_transform(x.astype(float))
    unit, own_units = (reduced.std(), None) if wide else (1.0, reducer.scale_)
    colour = _root(reduced / unit, 0.5)
    for step in STEPS:
        z = _after(step, reduced / unit, fields, colour)
        trained = _statistics(z, y, fields)
        prepared = {
            regime: _after(step, reducer.transform(rows.astype(float)) / unit, ids, colour)
            for regime, (rows, ids) in tests.items()
            if _decoders(regime, step) and len(rows)
        }
        for classifier, model in _classifiers(z, y, fields, own_units, trees):
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                model.fit(z, y)
            for regime, rows in prepared.items():
                log_p, members = _log_probabilities(model, rows), _members(tests[regime][1])
                for decoder, decode in _decoders(regime, step).items():
                    labels = np.empty(len(rows), int)
                    for field in members:
                        labels[field] = decode(log_p[field], rows[field], trained).argmax(1)
                    yield f"{step}, {classifier}, {decoder}", regime, classes[labels]
