"""Twelve scikit-learn pipelines: three classifiers after each of four steps on every field."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.covariance import LedoitWolf
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

STEPS = "plain", "centred", "z-scored", "aligned"
Test = tuple[np.ndarray, np.ndarray]  # rows, and their fields


def _root(rows: np.ndarray, exponent: float) -> np.ndarray:
    covariance = LedoitWolf(store_precision=False).fit(rows).covariance_
    values, vectors = np.linalg.eigh(covariance)
    return vectors @ np.diag((values.clip(0) + 1e-6) ** exponent) @ vectors.T


def _after(step: str, x: np.ndarray, fields: np.ndarray, colour: np.ndarray) -> np.ndarray:
    if step == "plain":
        return x
    result = np.empty_like(x)
    for field in np.unique(fields):
        rows = x[fields == field]
        rows -= rows.mean(0)
        if step == "z-scored":
            rows /= rows.std(0) + 1e-3
        elif step == "aligned" and len(rows) > 2:
            rows = rows @ (_root(rows, -0.5) @ colour)
        result[fields == field] = rows
    return result


def _classifiers(x: np.ndarray, y: np.ndarray, fields: np.ndarray) -> dict[str, Any]:
    """The SVC's C and width are chosen on held-out fields, among 2,500 rows."""
    sample = np.random.default_rng(0).permutation(len(x))[:2500]
    grid = {"C": [1, 10, 100], "gamma": list(4.0 ** np.arange(-2, 1) / x.var(0).sum())}
    search = GridSearchCV(SVC(), grid, cv=GroupKFold(3), refit=False)
    search.fit(x[sample], y[sample], groups=fields[sample])
    models = {
        "LDA": LinearDiscriminantAnalysis("lsqr", shrinkage="auto"),
        "logistic": LogisticRegression(max_iter=300),
        "SVC": SVC(**search.best_params_),
    }
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return {name: model.fit(x, y) for name, model in models.items()}


def predictions(
    x: np.ndarray, y: np.ndarray, fields: np.ndarray, tests: dict[str, Test]
) -> Iterator[tuple[str, str, np.ndarray]]:
    """Yields each pipeline's name with each test's name and labels."""
    wide = x.shape[1] > 200
    reducer = (PCA(150, random_state=0) if wide else StandardScaler()).fit(x.astype(float))
    z = reducer.transform(x.astype(float))
    unit = z.std() if wide else 1.0
    colour = _root(z / unit, 0.5)
    for step in STEPS:
        models = _classifiers(_after(step, z / unit, fields, colour), y, fields)
        for test, (rows, ids) in tests.items():
            prepared = _after(step, reducer.transform(rows.astype(float)) / unit, ids, colour)
            for name, model in models.items():
                yield f"{step} {name}", test, model.predict(prepared)
