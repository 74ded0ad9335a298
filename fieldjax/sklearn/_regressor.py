"""The estimator for numeric targets: a cover over `fit_field_regression` and `regress_field`."""

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from fieldjax.adapt.answers.profiles import Profile
from fieldjax.adapt.regression.config import RegressionConfig
from fieldjax.adapt.regression.target import bins_of
from fieldjax.adapt.regression.training import fit_field_regression
from fieldjax.core._devices import joined
from fieldjax.sklearn._base import FieldLearner, Outcome, as_seed
from fieldjax.sklearn._base_regressor import fit_base
from fieldjax.sklearn._fitted_regressor import FittedRegressor
from fieldjax.sklearn._reading import Inputs, OnUnfamiliar
from fieldjax.sklearn._regression_stream import RegressionStream
from fieldjax.sklearn._targets import as_targets, check_training_targets
from fieldjax.tables._frames import check_indexes


class FieldRegressor(FittedRegressor, RegressorMixin, FieldLearner):
    """Predicts a number, and adapts to each new field from its rows and from a few known targets.

    It starts from a plain regressor, and adapts only as far as held-out training fields show that
    it pays. The columns may have gaps and categories.

    Args:
      base: a scikit-learn regressor or pipeline to adapt, in place of the built-in ones.
      field_column, check_leakage, ordered, time_column, random_state, verbose: as in
        `FieldClassifier`. With time order, a row's neighbours inform its prediction.
      on_unfamiliar: as there. "raise" also refuses a `y` or `known` that seems to hold a gap code,
        a typing error or other units. "predict" uses them as given.

    Attributes:
      model_: the fitted `fieldjax.RegressionModel`, for `regress_field`.
      adapts_: False where unlabelled rows did not help on held-out fields. Known targets still do.
      validation_: mean absolute errors on those fields, by kind, adapted and as single rows.
      target_range_: the least and the greatest training target.
    """

    _outcome, _pools_hosts = "target_range_", True
    # The mixins would otherwise leave it unwrapped, and `set_output` would not reach it.
    transform = FittedRegressor.transform

    def __init__(
        self,
        field_column: str | int | None = None,
        *,
        base: Any = None,
        check_leakage: bool = True,
        ordered: bool = False,
        time_column: str | int | None = None,
        on_unfamiliar: OnUnfamiliar = "raise",
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.base, self.field_column, self.time_column = base, field_column, time_column
        self.ordered, self.on_unfamiliar = ordered, on_unfamiliar
        self.random_state, self.verbose, self.check_leakage = random_state, verbose, check_leakage

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Learns from rows with targets. `groups` is as in `predict`. Weight 0 drops a row."""
        return self._learn(X, y, groups, sample_weight)

    def score(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> float:
        """R² of `predict`."""
        check_indexes(X=X, y=y, groups=groups, sample_weight=sample_weight)
        found = self.predict(X, groups)
        return float(r2_score(as_targets(y, len(found)), found, sample_weight=sample_weight))

    def stream(
        self, forget: float = 0.0, lag: int = 0, profile: Profile | None = None
    ) -> RegressionStream:
        """Opens one new field, to be fed piece by piece, as `FieldClassifier.stream` does."""
        check_is_fitted(self)
        return RegressionStream(self, forget, lag, profile)

    def _read_outcome(self, y: Any, rows: Inputs) -> Outcome:
        targets = as_targets(y, len(rows.x))
        check_training_targets(targets, y, rows.training_fields.of_row, self._refuses())
        ends = joined(np.array([targets.min(), targets.max()]))
        return Outcome(np.array([ends.min(), ends.max()]), targets, bins_of(targets), "")

    def _fit(self, rows: Inputs, y: np.ndarray) -> None:
        seed, self._fitted_base, evidence = as_seed(self.random_state), None, None
        if self.base is not None and len(y) > 1:  # one row is refused below
            self._fitted_base, evidence = fit_base(self.base, rows, y, seed, self.check_leakage)
        given = rows.x, y, self._training_levels(rows), RegressionConfig(bool(self.ordered)), seed
        self.model_ = fit_field_regression(
            *given, weights=rows.weights, time=rows.time, evidence=evidence
        )
        self.adapts_ = bool(self.model_.adaptation.weights.any())
        self.validation_ = self.model_.validation
