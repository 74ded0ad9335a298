"""The estimator for numeric targets: a cover over `fit_field_regression` and the pipeline."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import r2_score

from fieldjax.checks import UnfamiliarFieldError
from fieldjax.checks._targets import known_fault
from fieldjax.core._batches import Fields
from fieldjax.core._devices import joined
from fieldjax.core._progress import progress_if, verbosely
from fieldjax.regress._outputs import (
    prediction_intervals,
    predictions,
    rows_to_measure,
    target_diagnostics,
    target_sibling_stats,
    without_gains,
)
from fieldjax.regress._pipeline import RegressionModel
from fieldjax.regress._target import Bounds, bin_edges, bins_of
from fieldjax.regress._training import RegressionConfig, fit_field_regression
from fieldjax.sklearn._adaptive import AdaptiveEstimator
from fieldjax.sklearn._base_regressor import base_predictions, fit_base_regressor
from fieldjax.sklearn._evidence import as_predictions
from fieldjax.sklearn._inputs import (
    ColumnLike,
    GroupsLike,
    Inputs,
    OnUnfamiliar,
    Profiles,
    RandomStateLike,
    TableLike,
)
from fieldjax.sklearn._streams import RegressionStream
from fieldjax.sklearn._targets import (
    WAY_ON,
    as_known_targets,
    as_targets,
    check_training_targets,
    describe_fault,
)
from fieldjax.sklearn._user_base import refuse_leaked_evidence
from fieldjax.sklearn._validation import (
    as_seed,
    check_coverage,
    check_how_many,
    check_routed_groups,
    warn,
)
from fieldjax.sources._profiles import Profile, with_siblings
from fieldjax.sources._tables import NewTable, map_table
from fieldjax.tables._columns import row_name
from fieldjax.tables._frames import check_indexes
from fieldjax.tables._ids import as_objects


class FieldRegressor(RegressorMixin, AdaptiveEstimator):
    """Predicts a number for rows that come in groups, and adapts to each new group.

    A *field* is a group of rows from one source, such as a sensor. The estimator starts from a
    plain regressor of single rows. It corrects that from the field's unlabelled rows, as far as
    held-out training fields show that this pays, and from any targets that are known.

    It needs no tuning and no preparation of the columns, which may have gaps and categories.

    Args:
      field_column: the name or position of a column of X that holds the field ids, in place of
        `groups`. It is no feature.
      base: a scikit-learn regressor or pipeline to adapt, in place of the built-in ones. A
        `FrozenEstimator` in it stays as it was trained.
      check_leakage: whether to refuse a frozen base, or `evidence`, from a model that seems to have
        been trained on the rows given to `fit`.
      bounds: the least and the greatest possible target, each of which may be None. Predictions
        and intervals stay inside. By default, a target that is never negative in training stays so,
        unless a known target of that source is negative. `(None, None)` lifts that rule.
      ordered: whether each field's rows come in time order. A row's neighbours then inform its
        prediction.
      time_column: the name or position of a column of X that gives the order instead.
      on_unfamiliar: "raise" refuses a new field that lies far outside all of training, and a `y` or
        `known` that seems to hold a code for a gap, a typing error or other units. "predict" warns.
      random_state: the seed of the folds, the validation episodes and the trees.
      verbose: whether long steps show progress bars.

    Attributes:
      model_: the fitted `fieldjax.RegressionModel`, for `fieldjax.regress_field`.
      adapts_: False if unlabelled rows did not help on held-out fields. Known targets still do.
      validation_: mean absolute errors on those fields, by kind, adapted and as single rows.
      target_range_: the least and the greatest training target.

    Examples:
      Each of nine sensors adds an offset of its own. Three known targets reveal that of the last.

      >>> import numpy as np
      >>> from sklearn.linear_model import Ridge
      >>> from fieldjax.sklearn import FieldRegressor
      >>> random, sensor = np.random.default_rng(0), np.arange(9).repeat(30)
      >>> X = random.normal(size=(270, 2))
      >>> y = X @ [2.0, 1.0] + np.linspace(-2, 2, 9)[sensor] + 0.1 * random.normal(size=270)
      >>> model = FieldRegressor(base=Ridge()).fit(X[:240], y[:240], groups=sensor[:240])
      >>> known = np.where(np.arange(30) < 3, y[240:], np.nan)
      >>> predicted = model.predict(X[240:], groups="new", known=known)
      >>> bool(np.abs(predicted - y[240:]).mean() < 0.3)
      True
    """

    model_: RegressionModel
    target_range_: np.ndarray
    _outcome = "target_range_"
    _edges = np.zeros(0)  # between the ranges of the target that stand in for classes
    _training_mean: float | None = None

    def __init__(
        self,
        field_column: str | int | None = None,
        *,
        base: BaseEstimator | None = None,
        check_leakage: bool = True,
        bounds: Bounds = None,
        ordered: bool = False,
        time_column: str | int | None = None,
        on_unfamiliar: OnUnfamiliar = "raise",
        random_state: RandomStateLike = 0,
        verbose: bool = False,
    ) -> None:
        self.field_column = field_column
        self.base = base
        self.check_leakage = check_leakage
        self.bounds = bounds
        self.ordered = ordered
        self.time_column = time_column
        self.on_unfamiliar = on_unfamiliar
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: TableLike,
        y: ColumnLike,
        groups: GroupsLike = None,
        sample_weight: ColumnLike | None = None,
        *,
        evidence: TableLike | None = None,
    ) -> Self:
        """Learns from rows of several fields, with their targets.

        Args:
          X: [rows, features], and the field and the time column if there are any.
          y: [rows] finite numbers, in any units.
          groups: each row's field id. Several columns are nested, with the outermost first.
          sample_weight: [rows]. A row of weight 0 is as if absent.
          evidence: [rows] stored predictions of a model that was not trained on these fields, to
            adapt in place of the built-in regressors. All later calls then need them too.

        Returns:
          The fitted estimator.

        Raises:
          ValueError: if a target is missing or looks like a code for a gap, or a frozen `base` has
            seen these rows.
        """
        return self._learn(X, y, groups, sample_weight, evidence)

    def predict(
        self,
        X: TableLike,
        groups: GroupsLike = None,
        known: ColumnLike | None = None,
        profiles: Profiles | None = None,
        *,
        evidence: TableLike | None = None,
    ) -> np.ndarray:
        """Predicts the targets of each field's rows together. It keeps nothing between calls.

        Args:
          X: [rows, features], with the columns of training.
          groups: each row's field id, or one id for all. Several columns are nested, with the
            outermost first. Without groups, rows get the plain regressor's answer, with a warning.
          known: [rows] targets to learn from, and NaN or None elsewhere. They come back unchanged.
          profiles: a dict from a field's id to its `Profile`. A field starts from its own.
          evidence: the stored outputs of these rows, if `fit` was given those of its own.

        Returns:
          The predictions [rows].

        Raises:
          UnfamiliarFieldError: if a field or a known target lies far outside all of training. See
            `on_unfamiliar`.
        """
        rows, table = self._read_table(X, groups, known, profiles, evidence)
        with progress_if(self.verbose):
            return predictions(self.model_, map_table(self.model_, table), rows.known)

    def predict_interval(
        self,
        X: TableLike,
        groups: GroupsLike = None,
        known: ColumnLike | None = None,
        coverage: float = 0.9,
        profiles: Profiles | None = None,
        *,
        evidence: TableLike | None = None,
    ) -> np.ndarray:
        """Computes an interval for each target. Known targets narrow those of the other rows.

        Args:
          X: as in `predict`, like `groups`, `known`, `profiles` and `evidence`.
          coverage: over new fields, the intervals are meant to hold the target in this share of the
            rows. A single field can fall short.

        Returns:
          The low and the high ends [rows, 2]. They reach the bounds if too few training rows were
          held out to show that coverage.
        """
        return self._assess(X, groups, known, profiles, evidence=evidence, coverage=coverage)[1]

    @verbosely
    def transform(
        self,
        X: TableLike,
        groups: GroupsLike = None,
        known: ColumnLike | None = None,
        profiles: Profiles | None = None,
        *,
        evidence: TableLike | None = None,
    ) -> np.ndarray | pd.DataFrame:
        """Removes each field's gain and offset from its rows. The arguments are those of `predict`.

        A field moves only as far as its predictions rest on that, so one that covers a narrow range
        of the target moves less.

        Returns:
          The feature columns in their own units. Gaps and categories stay as they are.
        """
        rows, table = self._read_table(X, groups, known, profiles, evidence)
        if rows.fields is None:
            return self._as_given(rows, rows.x)
        cleaned = without_gains(self.model_, table)
        return self._as_given(rows, self.model_.embedding.moved(rows.x, cleaned))

    @verbosely
    def suggest(
        self,
        X: TableLike,
        groups: GroupsLike = None,
        known: ColumnLike | None = None,
        n: int = 5,
        profiles: Profiles | None = None,
        *,
        evidence: TableLike | None = None,
    ) -> np.ndarray:
        """Picks the rows whose targets would teach the model the most about their field.

        Args:
          X: as in `predict`, like `groups`, `known`, `profiles` and `evidence`.
          n: how many rows to pick in each field.

        Returns:
          Positions in X, field after field. Measure those rows, and pass the targets as `known`.
        """
        check_how_many(n)
        _, table = self._read_table(X, groups, known, profiles, evidence, describes="suggest")
        return rows_to_measure(self.model_, table, int(n))

    @verbosely
    def diagnose(
        self,
        X: TableLike,
        groups: GroupsLike = None,
        known: ColumnLike | None = None,
        profiles: Profiles | None = None,
        *,
        evidence: TableLike | None = None,
    ) -> pd.DataFrame:
        """Describes each field, and refuses none. The arguments are those of `predict`.

        Returns:
          A table with a line for each field. It has the number of `rows`, and of those that are
          `known`; `style_size`, which is near 1 where the columns' means lie as far out as a
          training field's; `narrow`, the probability that the field covers only part of the range;
          the mean size of the `change` that its unlabelled rows made; the mean `offset` that known
          targets added; what the input check found; and the shifts of the columns, as in
          `FieldClassifier.diagnose`.
        """
        rows, table = self._read_table(X, groups, known, profiles, evidence, describes="diagnose")
        means = dict.fromkeys(["style_size", "narrow", "change", "offset"], "mean")
        by_row = target_diagnostics(self.model_, table)
        lines = rows.by_field(by_row, {"known": "sum"} | means)
        return self._with_shifts(lines, rows, self._edges.searchsorted(by_row["prediction"]))

    def score(
        self,
        X: TableLike,
        y: ColumnLike,
        sample_weight: ColumnLike | None = None,
        groups: GroupsLike = None,
        *,
        evidence: TableLike | None = None,
    ) -> float:
        """Measures how well `predict` fits the targets.

        Args:
          X: as in `predict`, like `groups` and `evidence`.
          y: [rows] the true targets.
          sample_weight: [rows]. By default, all rows count alike.

        Returns:
          The coefficient of determination, R².
        """
        check_indexes(X=X, y=y, groups=groups, sample_weight=sample_weight)
        check_routed_groups(self, groups)
        found = self.predict(X, groups, evidence=evidence)
        return float(r2_score(as_targets(y, len(found)), found, sample_weight=sample_weight))

    def stream(
        self, forget: float = 0.0, lag: int = 0, profile: Profile | None = None
    ) -> RegressionStream:
        """Opens one new field, whose rows you then feed piece by piece.

        Args:
          forget: the share of their weight that old rows lose with each new one, for a style that
            drifts. 0.01 remembers about the last hundred.
          lag: how many later rows each answer waits for, up to 128.
          profile: of this source, to start from.

        Returns:
          The stream. A later `fit` of this estimator does not change it.
        """
        return RegressionStream(self, forget, lag, profile)

    def _read_outcome(self, y: Any, rows: Inputs) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        targets = as_targets(y, len(rows.x))
        check_training_targets(targets, y, rows.training_fields.of_row, self._refuses())
        ends = joined(np.array([targets.min(), targets.max()]))
        return np.array([ends.min(), ends.max()]), targets, bins_of(targets)

    def _fit(self, rows: Inputs, y: np.ndarray) -> None:
        seed, self._fitted_base, evidence = as_seed(self.random_state), None, None
        if rows.evidence is not None:
            evidence = self._training_evidence(rows, y, seed)
        elif self.base is not None and len(y) > 1:  # one row is refused below
            self._fitted_base, evidence = fit_base_regressor(
                self.base, rows, y, seed=seed, check_leakage=self.check_leakage
            )
        self.model_ = fit_field_regression(
            rows.x,
            y,
            self._training_levels(rows),
            RegressionConfig(ordered=bool(self.ordered), bounds=self.bounds),
            seed,
            weights=rows.weights,
            time=rows.time,
            evidence=evidence,
        )
        every = joined(y)
        self._edges, self._training_mean = bin_edges(every), float(every.mean())
        self._fit_class_effects(rows, self._edges.searchsorted(y), len(self._edges) + 1)
        self.adapts_ = bool(self.model_.adaptation.weights.any())
        self.validation_ = self.model_.validation

    def _training_evidence(self, rows: Inputs, y: np.ndarray, seed: int) -> np.ndarray:
        if self.base is not None:
            raise ValueError("Give a base to adapt or its outputs as evidence=, and not both.")
        evidence = as_predictions(rows.evidence, len(y))
        if self.check_leakage and np.ptp(y):
            truth, outputs = (np.c_[y, evidence].T[..., None] - y.mean()) / y.std()
            refuse_leaked_evidence(outputs, truth, rows, seed)
        return evidence

    def _stored_evidence(self, evidence: TableLike, rows: int) -> np.ndarray:
        return self._for_model(as_predictions(evidence, rows)[:, None])

    @verbosely
    def _assess(
        self,
        X: TableLike,
        groups: GroupsLike = None,
        known: ColumnLike | None = None,
        profiles: Profiles | None = None,
        *,
        evidence: TableLike | None = None,
        coverage: float,
    ) -> tuple[np.ndarray, np.ndarray]:
        """`predict` and `predict_interval`, from one pass."""
        check_coverage(coverage)
        rows, table = self._read_table(X, groups, known, profiles, evidence)
        found = map_table(self.model_, table)
        ends = prediction_intervals(self.model_, found, rows.known, coverage=coverage)
        return predictions(self.model_, found, rows.known), ends

    def _read_known(self, known: Any, fields: Fields, *, refuses: bool = True) -> np.ndarray:
        values, target = as_known_targets(known, len(fields.of_row)), self.model_.target
        if (outside := (values < target.bounds[0]) | (values > target.bounds[1])).any():
            raise ValueError(
                f"known has {values[outside][0]:g} in {row_name(known, outside.argmax())}, "
                f"outside bounds={self.bounds!r}."
            )
        low, high = self.target_range_
        usual = {"low": low, "high": high, "centre": target.centre, "scale": target.scale}
        if fault := known_fault(values, fields.of_row, **usual):
            message = (
                f"{describe_fault(fault, values, known, 'known')} The known targets run from "
                f"{np.nanmin(values):g} to {np.nanmax(values):g}, and those of training from "
                f"{low:g} to {high:g}. Give them in the units of training, with NaN for unknown."
            )
            if refuses and self._refuses():
                at_fault = fields.ids[np.unique(fields.of_row[fault.rows])]
                raise UnfamiliarFieldError(f"{message} {WAY_ON}", as_objects(at_fault).tolist())
            warn(f"{message} They are used as given.")
        return values

    def _for_model(self, known: np.ndarray) -> np.ndarray:
        return self.model_.target.scores(known).astype(np.float32)

    def _base_evidence(self, rows: Inputs) -> np.ndarray:
        return self._for_model(base_predictions(self._fitted_base, rows)[:, None])

    def _run_every_method(self, table: NewTable) -> None:
        map_table(self.model_, table)
        map_table(self.model_, table, extras=["doubts"])
        target_diagnostics(self.model_, table)
        without_gains(self.model_, table)

    def _with_siblings(self, table: NewTable) -> NewTable:
        return with_siblings(self.model_, table, first_pass=target_sibling_stats)

    def _numbers_per_row(self, features: int) -> int:
        return 4 * self.model_.width
