"""What the field paper's launchers share: choosing settings, scoring methods, and the tables."""

import dataclasses
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import ParameterGrid

from experiments._common import markdown_table
from fieldjax.core._progress import progress
from fieldjax.sklearn import BilinearModel, FieldClassifier, FieldNCM, FieldQDF, StyleMixture
from fieldjax.sklearn._base import FieldEstimator

_CHOSEN_IN_FIT = "beta", "gamma", "max_iter", "n_axes", "smoothing", "delta"
_QUICK_SETTINGS = dict(zip(_CHOSEN_IN_FIT, (0.3, 0.0, 1, 2, 1.0, 0.5), strict=True))


@dataclasses.dataclass(frozen=True)
class Rows:
    """Features, labels and field ids. Index it like an array."""

    x: np.ndarray
    y: np.ndarray
    field: np.ndarray

    def __getitem__(self, index: Any) -> "Rows":
        return Rows(self.x[index], self.y[index], self.field[index])


@dataclasses.dataclass(frozen=True)
class Method:
    """One row of a table."""

    name: str
    estimator: Any
    grid: Mapping[str, Sequence[Any]] = dataclasses.field(default_factory=dict)

    def untuned(self) -> "Method":
        """The same with nothing left to choose, for the quick modes."""
        settings = {name: values[0] for name, values in self.grid.items()}
        for name, value in self.estimator.get_params().items():
            if value is None and name in _QUICK_SETTINGS:
                settings[name] = _QUICK_SETTINGS[name]
        return Method(self.name, clone(self.estimator).set_params(**settings))


def ncm() -> Method:
    return Method("NCM", FieldNCM(rule="bdr", max_iter=0))


def mqdf() -> Method:
    return Method("MQDF", FieldQDF(rule="bdr", max_iter=0))


def style_mixture(rule: str, seed: int, n_styles: Sequence[int] = (2, 3, 4, 5, 6, 7)) -> Method:
    estimator = StyleMixture(rule=rule, random_state=seed)
    return Method(f"Style mixture, {rule}", estimator, {"n_styles": n_styles})


def bilinear(train: Rows, n_dims: Sequence[int]) -> Method:
    spread = float(train.x.var(0).mean())
    variances = [spread * share for share in (0.03, 0.1, 0.3, 1, 3)]
    grid = {"n_dims": n_dims, "variance": variances, "max_steps": (1, 5, 20, 100)}
    return Method("Bilinear", BilinearModel(), grid)


def field_ncm(rule: str) -> Method:
    return Method(f"field-NCM, {rule.upper()}", FieldNCM(rule=rule))


def field_qdf(rule: str, remark: str = "", **settings: Any) -> Method:
    return Method(f"field-QDF, {rule.upper()}{remark}", FieldQDF(rule=rule, **settings))


def field_classifiers(declared: bool) -> list[Method]:
    """The default, and if every test field has the training mix, the same with that `declared`."""
    told = Method("FieldClassifier, mix declared", FieldClassifier(class_mix="as_trained"))
    return [Method("FieldClassifier", FieldClassifier()), *[told] * declared]


def _fit(estimator: Any, train: Rows) -> Any:
    fields = [train.field] if isinstance(estimator, FieldEstimator) else []
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return clone(estimator).fit(train.x, train.y, *fields)


def _predict(model: Any, test: Rows) -> np.ndarray:
    return model.predict(test.x, *[test.field] if isinstance(model, FieldEstimator) else [])


def _choose(method: Method, train: Rows, held_out: Sequence[np.ndarray]) -> dict[str, Any]:
    """The point of the grid that errs least on each set of `held_out` training fields in turn."""
    candidates = list(ParameterGrid(dict(method.grid)))
    errors = np.zeros(len(candidates))
    for fields in held_out if len(candidates) > 1 else ():
        held = np.isin(train.field, fields)
        inner, outer = train[~held], train[held]
        for k, settings in enumerate(candidates):
            model = _fit(clone(method.estimator).set_params(**settings), inner)
            errors[k] += np.sum(_predict(model, outer) != outer.y)
    return candidates[errors.argmin()]


def run_method(
    method: Method, train: Rows, test: Rows, held_out: Sequence[np.ndarray] | None = None
) -> tuple[dict[str, Any], Any]:
    """The result on the test rows, and the fitted model. Its settings never see those rows.

    The grid is searched on `held_out`, by default each training field in turn.
    """
    settings = _choose(method, train, held_out or list(np.unique(train.field)))
    model = _fit(clone(method.estimator).set_params(**settings), train)
    settings |= {k: getattr(model, f"{k}_") for k in _CHOSEN_IN_FIT if hasattr(model, f"{k}_")}
    if settings.get("max_iter") == 0 and model.rule == "bdr":  # no style is ever solved
        settings = {k: v for k, v in settings.items() if k in ("n_axes", "smoothing")}
    if getattr(model, "snt", None) == "mahalanobis":
        del settings["delta"]
    wrong = _predict(model, test) != test.y
    result = {
        "error": 100 * float(wrong.mean()),
        "wrong": int(wrong.sum()),
        "by_field": {str(f): 100 * wrong[test.field == f].mean() for f in np.unique(test.field)},
        "settings": settings,
    }
    return result, model


def run_methods(
    methods: Iterable[Method], train: Rows, test: Rows, quick: bool
) -> dict[str, dict[str, Any]]:
    """Each method's result, by name."""
    return {
        method.name: run_method(method.untuned() if quick else method, train, test)[0]
        for method in progress(list(methods), "Methods")
    }


def describe(settings: Mapping[str, Any]) -> str:
    """Settings as a table's cell."""
    return ", ".join(
        describe(value) if isinstance(value, dict) else f"{name.split('__')[-1]}={value:.3g}"
        for name, value in settings.items()
    )


def beside_paper(results: Mapping[str, Any], paper: Mapping[str, float]) -> str:
    """The paper's rows with our errors beside them, and then the rows that it lacks."""
    rows = []
    for name in {**paper, **results}:
        ours = results.get(name, {})
        rows.append([name, ours.get("error"), paper.get(name), describe(ours.get("settings", {}))])
    return markdown_table(["Method", "Ours, %", "Paper, %", "Settings"], rows)
