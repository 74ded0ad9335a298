"""Estimators for the models that the field paper compares itself with."""

import numbers
from typing import Any

import jax
import numpy as np

from fieldjax.baselines._bilinear import fit_bilinear, within_variance
from fieldjax.baselines._fisherface import fit_fisherface
from fieldjax.baselines._prediction import apply_bilinear, apply_mixture, apply_nearest_mean
from fieldjax.baselines._style_mixture import fit_mixture
from fieldjax.core._status import Status
from fieldjax.sklearn._inputs import Inputs, OnUnfamiliar
from fieldjax.sklearn._paper_base import Output, PaperClassifier, report_statuses
from fieldjax.sklearn._validation import warn

_MOST_CELL_NUMBERS = 10**8


def _check_positive(name: str, value: Any, kind: type = numbers.Integral) -> None:
    if not (isinstance(value, kind) and 0 < value < np.inf):  # type: ignore[operator]
        what = "a whole number" if kind is numbers.Integral else "a number"
        raise ValueError(f"{name} must be {what} above 0, not {value!r}.")


def _warn_if_known(known: np.ndarray) -> None:
    if (known >= 0).any():
        warn("Rows are classified one by one, so known labels tell nothing about the other rows.")


class StyleMixture(PaperClassifier):
    """The style mixture of Sarkar and Nagy: each field has one of a few fixed styles.

    Every covariance is the identity, so results depend on the unit of the features. `transform`
    removes the mean shift of a field's likeliest style.

    Args:
      n_styles: K, the number of styles.
      rule: "field" infers the style from all of a field's rows, "singlet" from each row alone.
      random_state: the seed of the first grouping of the training fields.
      field_column: the name or position of a column of X that holds the field ids.
      verbose: whether long steps of `fit` and `predict` show progress bars.
      on_unfamiliar: as for `FieldNCM`.
    """

    def __init__(
        self,
        n_styles: int = 2,
        rule: str = "field",
        random_state: int = 0,
        field_column: str | int | None = None,
        verbose: bool = False,
        *,
        on_unfamiliar: OnUnfamiliar = "raise",
    ) -> None:
        self.on_unfamiliar = on_unfamiliar
        self.n_styles, self.rule, self.verbose = n_styles, rule, verbose
        self.random_state, self.field_column = random_state, field_column

    def _uses_fields(self, training: bool) -> bool:
        return training or self.rule == "field"

    def _numbers_to_adapt(self, rows: int, features: int) -> int:
        """Rows are scored in chunks, so only their scores for each style are kept."""
        return rows * (features + 8 * len(self.model_.means))

    def _fit(self, rows: Inputs, y: np.ndarray) -> None:
        x, fields = rows.x, rows.training_fields
        _check_positive("n_styles", self.n_styles)
        if self.rule not in ("field", "singlet"):
            raise ValueError(f"rule must be 'field' or 'singlet', not {self.rule!r}.")
        mixture, info = fit_mixture(
            jax.random.key(self.random_state),
            *(x, y, fields.of_row),
            n_classes=len(self.classes_),
            n_fields=len(fields.ids),
            n_styles=min(self.n_styles, len(fields.ids)),
        )
        if info.status == Status.NOT_FINITE:
            raise ValueError("Training overflowed float32. Rescale the features.")
        self.model_, self.n_iter_ = jax.device_get(mixture), int(info.steps)

    def _apply(self, rows: Inputs, known: np.ndarray, output: Output) -> np.ndarray:
        fields = rows.fields if self.rule == "field" else None
        if not fields:
            _warn_if_known(known)
        return apply_mixture(self.model_, rows.x, fields, known, output)


class BilinearModel(PaperClassifier):
    """The asymmetric bilinear model of Tenenbaum and Freeman, fitted to each new field by EM.

    It needs many rows in a field. Without fields it is the nearest class mean. `transform` removes
    the mean shift of a field's class means.

    Args:
      n_dims: J, the length of a class's content vector.
      variance: σ² of rows around their class's mean, in the features' own unit. None takes it
        from the training rows. Read back as `variance_`.
      max_steps: the most rounds of EM for a new field. Stopping early is part of the method.
      field_column: the name or position of a column of X that holds the field ids.
      verbose: whether long steps of `fit` and `predict` show progress bars.
      on_unfamiliar: as for `FieldNCM`.
    """

    def __init__(
        self,
        n_dims: int = 4,
        variance: float | None = None,
        max_steps: int = 50,
        field_column: str | int | None = None,
        verbose: bool = False,
        *,
        on_unfamiliar: OnUnfamiliar = "raise",
    ) -> None:
        self.on_unfamiliar = on_unfamiliar
        self.n_dims, self.variance, self.max_steps = n_dims, variance, max_steps
        self.field_column, self.verbose = field_column, verbose

    def _numbers_to_adapt(self, rows: int, features: int) -> int:
        return super()._numbers_to_adapt(rows, features) + 2 * rows * len(self.classes_)

    def _fit(self, rows: Inputs, y: np.ndarray) -> None:
        x, fields = rows.x, rows.training_fields
        _check_positive("n_dims", self.n_dims)
        _check_positive("max_steps", self.max_steps)
        if self.variance is not None:
            _check_positive("variance", self.variance, numbers.Real)
        sizes = {"n_classes": len(self.classes_), "n_fields": len(fields.ids)}
        if (size := len(self.classes_) * len(fields.ids) * x.shape[1]) > _MOST_CELL_NUMBERS:
            raise ValueError(
                f"Classes × fields × features is {size:,}, and the bilinear model's SVD takes at "
                f"most {_MOST_CELL_NUMBERS:,}. Use fewer fields or features."
            )
        self.model_ = jax.device_get(fit_bilinear(x, y, fields.of_row, n_dims=self.n_dims, **sizes))
        self.variance_ = self.variance or within_variance(self.model_, x, y) or 1.0

    def _apply(self, rows: Inputs, known: np.ndarray, output: Output) -> np.ndarray:
        x, fields = rows.x, rows.fields
        if not fields:
            return apply_nearest_mean(self.model_.pooled, x, output, variance=self.variance_)
        settings = {"variance": self.variance_, "max_steps": self.max_steps}
        result, statuses = apply_bilinear(self.model_, x, fields, known, output, **settings)
        report_statuses(statuses, fields.ids)
        return result


class Fisherface(PaperClassifier):
    """PCA, Fisher's discriminant analysis, and the nearest class mean. It ignores fields.

    `subspace_` projects rows on the discriminant axes. `transform` has no style to remove.

    Args:
      n_components: the discriminant axes to keep. None keeps all: one fewer than the classes.
      n_principal: the principal components to keep first. None keeps rows less classes, the most
        for which the scatter within classes has an inverse.
      field_column: the name or position of a column of X to leave out.
      on_unfamiliar: as for `FieldNCM`.
    """

    def __init__(
        self,
        n_components: int | None = None,
        n_principal: int | None = None,
        field_column: str | int | None = None,
        *,
        on_unfamiliar: OnUnfamiliar = "raise",
    ) -> None:
        self.on_unfamiliar = on_unfamiliar
        self.n_components, self.n_principal = n_components, n_principal
        self.field_column = field_column

    def _uses_fields(self, training: bool) -> bool:
        return False

    def _numbers_to_fit(self, rows: int, features: int, classes: int, fields: int) -> int:
        axes = (rows + 4 * min(rows, features)) * features
        return super()._numbers_to_fit(rows, features, classes, fields) + axes

    def _fit(self, rows: Inputs, y: np.ndarray) -> None:
        x = rows.x
        for name in "n_components", "n_principal":
            if getattr(self, name) is not None:
                _check_positive(name, getattr(self, name))
        classes = len(self.classes_)
        principal = self.n_principal or min(max(len(x) - classes, 1), x.shape[1])
        components = self.n_components or min(classes - 1, principal)
        self.subspace_, self.model_ = jax.device_get(
            fit_fisherface(x, y, n_classes=classes, n_principal=principal, n_components=components)
        )

    def _apply(self, rows: Inputs, known: np.ndarray, output: Output) -> np.ndarray:
        _warn_if_known(known)
        return apply_nearest_mean(self.model_, rows.x, output, self.subspace_)
