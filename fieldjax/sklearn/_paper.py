"""The field paper's two estimators."""

import numbers
from typing import Any

import numpy as np

from fieldjax.core._batches import Fields
from fieldjax.core._status import Status
from fieldjax.field._class_model import NearestMean
from fieldjax.field._mahalanobis import MahalanobisMqdf
from fieldjax.field._method import Method, Settings
from fieldjax.field._mqdf import Mqdf
from fieldjax.field._predictor import RULES, Predictor, needs_styles
from fieldjax.field._shortlist import SCREENED
from fieldjax.field._training import fit_method
from fieldjax.sklearn._inputs import Inputs, OnUnfamiliar
from fieldjax.sklearn._paper_base import Output, PaperClassifier, report_statuses
from fieldjax.sklearn._validation import check_number, warn
from fieldjax.tables._ids import places_among

SNTS = {"projection": Mqdf, "mahalanobis": MahalanobisMqdf}


class _PaperEstimator(PaperClassifier):
    beta: float | None
    gamma: float | None
    max_iter: int | None
    rule: str
    model_: Any
    beta_: float
    gamma_: float
    _pools_hosts = True

    def _specification(self) -> tuple[type, Settings]:
        """The kind of class model, and the hyperparameters as they were given."""
        return NearestMean, {"beta": self.beta, "gamma": self.gamma, "max_iter": self.max_iter}

    def _numbers_to_fit(self, rows: int, features: int, classes: int, fields: int) -> int:
        styles = 2 * fields * features**2 if needs_styles(self.rule) else 0
        solves = (rows + 8 * min(rows // fields, features)) * features
        return super()._numbers_to_fit(rows, features, classes, fields) + solves + styles

    def _numbers_to_adapt(self, rows: int, features: int) -> int:
        solve, lists = 8 * min(rows, features) * features, 12 * rows * SCREENED * self.shortlist_
        return super()._numbers_to_adapt(rows, features) + solve + lists

    def _uses_fields(self, training: bool) -> bool:
        if training:
            return not (self.rule == "bdr" and self.max_iter == 0)
        return self.rule not in ("bdr", "vdr")

    def _fit(self, rows: Inputs, y: np.ndarray) -> None:
        if self.rule not in RULES:
            raise ValueError(f"rule must be one of {', '.join(RULES)}, not {self.rule!r}.")
        kind, given = self._specification()
        for name, value in given.items():
            whole = name in ("max_iter", "n_axes")
            check_number(name, value, numbers.Integral if whole else numbers.Real)
        method = Method(kind, self.rule, len(self.classes_))
        trained = fit_method(method, rows.x, y, rows.training_fields, given)
        predictor, info = trained.predictor, trained.info
        if info.status == Status.NOT_FINITE:
            raise ValueError("Training overflowed float32. Rescale the features.")
        if info.status == Status.SINGULAR:
            warn("A training field had too few independent rows for a style. Raise beta.")
        if info.status == Status.STEP_LIMIT:
            warn("Conjugate gradients had not converged on a training field's style. Raise beta.")
        for name, value in trained.settings.items():
            setattr(self, f"{name}_", value)
        self.model_, self.styles_ = predictor.model, predictor.styles
        self.fields_ = trained.field_ids
        self.shortlist_, self._temperature = predictor.shortlist, predictor.temperature
        self.n_iter_ = int(info.steps) + 1  # estimates of the class model, the raw one included
        self.objective_ = float(info.objective)

    def _apply(self, rows: Inputs, known: np.ndarray, output: Output) -> np.ndarray:
        x, fields = rows.x, rows.fields
        if needs_styles(self.rule) and self.styles_ is None:
            raise ValueError(f"rule={self.rule!r} needs the training styles: fit again with it.")
        settings = self.beta_, self.gamma_, self.shortlist_, self._temperature
        predictor = Predictor(self.rule, self.model_, self.styles_, *settings)
        if fields and "fdr" in self.rule:
            x = predictor.in_training_styles(x, fields, self._training_places(fields))
        if fields and "tbr" in self.rule:
            result, statuses = predictor.transfer(x, fields, known, output)
            report_statuses(statuses, fields.ids)
            return result
        if (known >= 0).any():
            warn("Without a field and TBR, known labels tell nothing about the other rows.")
        return predictor.single_rows(x, output)

    def _training_places(self, fields: Fields) -> np.ndarray:
        places = places_among(fields.ids, self.fields_)
        if new := fields.ids[places < 0].tolist():
            warn(f"{len(new)} fields, such as {new[0]!r}, were not in training: FDR skips them.")
        return places


class FieldNCM(_PaperEstimator):
    """The paper's field nearest class mean, on the raw features, with equal class priors.

    A hyperparameter left as None is chosen on held-out training fields, and read back as `beta_`,
    `gamma_` or `max_iter_`. From 1,024 classes on, the rules score a shortlist of classes for each
    row: set `shortlist_` to False after `fit` for the exact rules.

    Args:
      beta: β̃ of eq. 25, which holds each style's matrix near the identity.
      gamma: γ̃ of eq. 25, which holds its shift near zero.
      max_iter: the exact number of FBM rounds. 0 is the plain class model.
      rule: "bdr", "vdr", "fdr", "tbr" or "fdr+tbr". Only under the FDR rules does a field id
        from training mean the same source.
      field_column: the name or position of a column of X that holds the field ids.
      verbose: whether long steps of `fit` and `predict` show progress bars.
      on_unfamiliar: "raise" refuses a new field that is far outside all that training saw, and
        that no repair explains. "predict" answers without the columns at fault.
    """

    def __init__(
        self,
        beta: float | None = None,
        gamma: float | None = None,
        max_iter: int | None = None,
        rule: str = "tbr",
        field_column: str | int | None = None,
        verbose: bool = False,
        *,
        on_unfamiliar: OnUnfamiliar = "raise",
    ) -> None:
        self.on_unfamiliar = on_unfamiliar
        self.beta, self.gamma, self.max_iter = beta, gamma, max_iter
        self.rule, self.field_column, self.verbose = rule, field_column, verbose


class FieldQDF(_PaperEstimator):
    """The paper's field quadratic discriminant function: `FieldNCM` with MQDF as its class model.

    Args:
      beta, gamma, max_iter, rule, field_column, verbose, on_unfamiliar: as for `FieldNCM`.
      n_axes: T, the principal axes that each class keeps. Read back as `n_axes_`.
      delta: δ of eq. 20, how far along them a row's target may lie. Read back as `delta_`.
      smoothing: σ², the variance off those axes, as a multiple of its estimate. Read back as
        `smoothing_`.
      snt: "projection" is the paper's eq. 21. "mahalanobis" solves eq. 16 itself, by conjugate
        gradients, and has no use for `delta`.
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
        smoothing: float | None = None,
        snt: str = "projection",
        verbose: bool = False,
        *,
        on_unfamiliar: OnUnfamiliar = "raise",
    ) -> None:
        self.on_unfamiliar = on_unfamiliar
        self.beta, self.gamma, self.max_iter = beta, gamma, max_iter
        self.rule, self.field_column, self.verbose = rule, field_column, verbose
        self.n_axes, self.delta, self.smoothing, self.snt = n_axes, delta, smoothing, snt

    def _specification(self) -> tuple[type, Settings]:
        if self.snt not in SNTS:
            raise ValueError(f"snt must be one of {', '.join(SNTS)}, not {self.snt!r}.")
        delta = self.delta if self.snt == "projection" else 0.0
        shape = {"n_axes": self.n_axes, "smoothing": self.smoothing}
        return SNTS[self.snt], super()._specification()[1] | {"delta": delta} | shape

    def _numbers_to_fit(self, rows: int, features: int, classes: int, fields: int) -> int:
        scatters = (2 * classes + 4) * features**2  # and the room that `eigh` works in
        return super()._numbers_to_fit(rows, features, classes, fields) + scatters
