"""The field paper's two estimators."""

import dataclasses
import functools
import numbers
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array

from fieldjax._status import Status
from fieldjax.field._class_model import ClassModel, NearestMean
from fieldjax.field._fbm import fit_fbm
from fieldjax.field._mqdf import Mqdf
from fieldjax.field._rules import bdr, tbr, vdr, voted_log_density
from fieldjax.field._snt import Style
from fieldjax.field._sweep import Folds
from fieldjax.sklearn._base import FieldEstimator, Output, report_statuses
from fieldjax.sklearn._batches import Fields, map_fields, map_rows
from fieldjax.sklearn._calibration import fit_temperature
from fieldjax.sklearn._selection import (
    UNVALIDATED,
    choose,
    choose_axes,
    class_model_fitter,
    make_folds,
)
from fieldjax.sklearn._validation import check_number, warn

RULES = "bdr", "vdr", "fdr", "tbr", "fdr+tbr"


@functools.partial(jax.jit, static_argnames="keep_styles")
def _train(model: ClassModel, buckets: Any, settings: dict[str, Any], keep_styles: bool) -> Any:
    (model, styles), info = fit_fbm(model, *buckets, **settings)
    return model, styles if keep_styles else None, info


@functools.partial(jax.jit, static_argnames="output")
def _single_rows(
    model: ClassModel, voters: Style | None, temperature: Array, output: str, x: Array
) -> Array:
    if output == "labels":
        return bdr(model, x) if voters is None else vdr(model, voters, x)
    scores = model.log_density(x) if voters is None else voted_log_density(model, voters, x)
    return scores if output == "scores" else jax.nn.softmax(scores / temperature)


@functools.partial(jax.jit, static_argnames="output")
def _transfer(
    model: ClassModel, settings: Array, output: Output, rows: tuple[Array, Array], weights: Array
) -> tuple[Array, Array]:
    beta, gamma, temperature = settings

    def one_field(x: Array, known: Array, weights: Array) -> tuple[Array, Array]:
        found, info = tbr(model, x, weights, beta=beta, gamma=gamma, known=known)
        if output == "probabilities":
            return _single_rows(model, None, temperature, output, found.rows), info.status
        return getattr(found, output), info.status

    return jax.vmap(one_field)(*rows, weights)


class _PaperEstimator(FieldEstimator):
    beta: float | None
    gamma: float | None
    max_iter: int | None
    rule: str
    beta_: float
    gamma_: float

    def _given(self) -> dict[str, Any]:
        return {"beta": self.beta, "gamma": self.gamma, "max_iter": self.max_iter}

    def _class_model(self, folds: Callable[[], Folds | None]) -> Callable[..., Any]:
        """A function that fits the plain class model."""
        raise NotImplementedError

    def _uses_fields(self, training: bool) -> bool:
        if training:
            return not (self.rule == "bdr" and self.max_iter == 0)
        return self.rule not in ("bdr", "vdr")

    def _fit(self, x: np.ndarray, y: np.ndarray, fields: Fields) -> None:
        if self.rule not in RULES:
            raise ValueError(f"rule must be one of {', '.join(RULES)}, not {self.rule!r}.")
        settings = self._given()
        for name, value in settings.items():
            check_number(name, value, numbers.Integral if name == "max_iter" else numbers.Real)
        x, classes = _as_computed(x), len(self.classes_)

        @functools.cache
        def folds() -> Folds | None:
            cost = x.shape[1] * (classes + x.shape[1])
            by_rows = "fdr" in self.rule or len(fields.ids) == 1
            return make_folds(x, y, fields, cost, by_rows) if fields.sizes.max() > 2 else None

        fit = self._class_model(folds)
        if None in settings.values():
            if len(fields.ids) > 1 and self._uses_fields(training=True) and (data := folds()):
                settings = choose(fit, data, settings, self.rule, classes)
            settings = {k: UNVALIDATED[k] if v is None else v for k, v in settings.items()}
        for name, value in settings.items():
            setattr(self, f"{name}_", value)

        model = fit(x, y)
        if "delta" in settings:
            model = dataclasses.replace(model, delta=x.dtype.type(settings.pop("delta")))
        self._train(model, x, y, fields, settings)
        sample = np.random.default_rng(0).permutation(len(x))[:1024]
        self._temperature = 1.0
        self._temperature = fit_temperature(self._rows(x[sample], "scores"), y[sample])

    def _train(
        self, model: Any, x: np.ndarray, y: np.ndarray, fields: Fields, settings: dict[str, Any]
    ) -> None:
        members = list(fields.buckets())
        padded = [fields.padded(some, fields.sizes[some[0]]) for some in members]
        buckets = zip(*((x[i], y[i], real.astype(x.dtype)) for i, real in padded), strict=True)
        keep_styles = self.rule not in ("bdr", "tbr")  # d² numbers for each field
        trained = _train(model, tuple(buckets), settings, keep_styles)
        self.model_, self.styles_, info = jax.device_get(trained)
        self.fields_ = fields.ids[np.concatenate(members)] if keep_styles else None
        self.n_iter_ = int(info.steps) + 1  # estimates of the class model, the raw one included
        self.objective_ = float(info.objective)
        if info.status == Status.NOT_FINITE:
            raise ValueError("Training overflowed float32. Rescale the features.")
        if info.status == Status.SINGULAR:
            warn("A training field had too few independent rows for a style. Raise beta.")

    def _apply(
        self, x: np.ndarray, fields: Fields | None, known: np.ndarray, output: Output
    ) -> np.ndarray:
        if self.rule not in ("bdr", "tbr") and self.styles_ is None:
            raise ValueError(f"rule={self.rule!r} needs the training styles: fit again with it.")
        if fields and "fdr" in self.rule:
            x = self._in_training_styles(x, fields)
        if not (fields and "tbr" in self.rule):
            if (known >= 0).any():
                warn("Without a field and TBR, known labels tell nothing about the other rows.")
            return x.copy() if output == "rows" else self._rows(_as_computed(x), output)
        settings = np.array([self.beta_, self.gamma_, self._temperature], np.float32)
        transfer = functools.partial(_transfer, jax.device_put(self.model_), settings, output)
        width = max(x.shape[1], len(self.classes_))
        result, statuses = map_fields(transfer, fields, (_as_computed(x), known), width)
        report_statuses(statuses, fields.ids)
        return result

    def _rows(self, x: np.ndarray, output: str) -> np.ndarray:
        state = jax.device_put((self.model_, self.styles_ if self.rule == "vdr" else None))
        rule = functools.partial(_single_rows, *state, self._temperature, output)
        return map_rows(rule, x, max(x.shape[1], len(self.classes_)))

    def _in_training_styles(self, x: np.ndarray, fields: Fields) -> np.ndarray:
        """FDR's map (eq. 11): each field goes through the SNT of the training field of its id."""
        trained = pd.Index(self.fields_, tupleize_cols=False).get_indexer(fields.ids)
        if new := fields.ids[trained < 0].tolist():
            warn(f"{len(new)} fields, such as {new[0]!r}, were not in training: FDR skips them.")
        z = x.copy()
        for bucket in fields.buckets():
            seen = bucket[trained[bucket] >= 0]
            index, _ = fields.padded(seen, fields.sizes[bucket[0]])
            styles = trained[seen]
            z[index] = x[index] @ self.styles_.matrix[styles] + self.styles_.shift[styles, None]
        return z


def _as_computed(x: np.ndarray) -> np.ndarray:
    return x.astype(jax.dtypes.canonicalize_dtype(x.dtype), copy=False)


class FieldNCM(_PaperEstimator):
    """The paper's field nearest class mean, on the raw features, with equal class priors.

    A hyperparameter left as None is chosen on held-out training fields, and read back as `beta_`,
    `gamma_` or `max_iter_`.

    Args:
      beta: β̃ of eq. 25, which holds each style's matrix near the identity.
      gamma: γ̃ of eq. 25, which holds its shift near zero.
      max_iter: the exact number of FBM rounds. 0 is the plain class model.
      rule: "bdr", "vdr", "fdr", "tbr" or "fdr+tbr". Only under the FDR rules does a field id
        from training mean the same source.
      field_column: the name or position of a column of X that holds the field ids.
    """

    def __init__(
        self,
        beta: float | None = None,
        gamma: float | None = None,
        max_iter: int | None = None,
        rule: str = "tbr",
        field_column: str | int | None = None,
    ) -> None:
        self.beta, self.gamma, self.max_iter = beta, gamma, max_iter
        self.rule, self.field_column = rule, field_column

    def _class_model(self, folds: Callable[[], Folds | None]) -> Callable[..., Any]:
        return class_model_fitter(NearestMean, n_classes=len(self.classes_))


class FieldQDF(_PaperEstimator):
    """The paper's field quadratic discriminant function: `FieldNCM` with MQDF as its class model.

    Args:
      beta, gamma, max_iter, rule, field_column: as for `FieldNCM`.
      n_axes: T, the principal axes that each class keeps. Read back as `n_axes_`.
      delta: δ of eq. 20, how far along them a row's target may lie. Read back as `delta_`.
    """

    def __init__(
        self,
        beta: float | None = None,
        gamma: float | None = None,
        max_iter: int | None = None,
        rule: str = "tbr",
        field_column: str | int | None = None,
        n_axes: int | None = None,
        delta: float | None = None,
    ) -> None:
        self.beta, self.gamma, self.max_iter = beta, gamma, max_iter
        self.rule, self.field_column = rule, field_column
        self.n_axes, self.delta = n_axes, delta

    def _given(self) -> dict[str, Any]:
        return super()._given() | {"delta": self.delta}

    def _class_model(self, folds: Callable[[], Folds | None]) -> Callable[..., Any]:
        check_number("n_axes", self.n_axes, numbers.Integral)
        classes = len(self.classes_)
        self.n_axes_ = self.n_axes
        if self.n_axes_ is None:
            data = folds()
            self.n_axes_ = choose_axes(data, classes) if data else 0
        return class_model_fitter(Mqdf, n_classes=classes, n_axes=self.n_axes_)
