"""The estimator to recommend: a cover over `fit_field_model` and `classify_field`."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import check_is_fitted

from fieldjax.adapt.answers.profiles import Profile
from fieldjax.adapt.labels.markov import comes_in_runs
from fieldjax.adapt.training.classifier import fit_field_model
from fieldjax.adapt.training.config import FieldConfig
from fieldjax.core._devices import summed
from fieldjax.sklearn._base import FieldEstimator, as_seed
from fieldjax.sklearn._base_classifier import fit_base
from fieldjax.sklearn._fitted_classifier import FittedClassifier
from fieldjax.sklearn._reading import Inputs, OnUnfamiliar
from fieldjax.sklearn._sources import Profiles
from fieldjax.sklearn._stream import FieldStream
from fieldjax.sklearn._validation import warn


class FieldClassifier(FittedClassifier, FieldEstimator):
    """Adapts to each new field as far as held-out training fields show that it pays.

    It needs no tuning and no preparation of the columns, which may have gaps and categories.

    Args:
      class_mix: "auto" lets each field's evidence decide between the training mix of classes and
        a free one. "as_trained" declares that every field has the training mix. Proportions, as a
        dict by class or in the order of `classes_`, declare another. "one_class" declares that
        all rows of a field have one label, as a patient has one diagnosis. "auto" concludes that
        where every training field has a single class.
      class_weight: None, "balanced", or a dict by class. It scales the probabilities.
      field_column: the name or position of a column of X that holds the field ids.
      base: a scikit-learn classifier or pipeline to adapt, in place of the built-in evidence.
        A `FrozenEstimator` in it stays as it was trained.
      check_leakage: whether to refuse a frozen base that seems to have been trained on the rows
        given to `fit`. The test fits six copies of it.
      ordered: whether each field's rows come in time order. Fields may be interleaved.
      time_column: a column of X that gives the order instead, and the gaps. It is no feature.
      on_unfamiliar: "raise" refuses a new field that is far outside all that training saw, and
        that no repair explains. "predict" answers without the columns at fault.
      random_state: the seed of the folds, the validation episodes and the trees.
      verbose: whether to show the progress of long steps.

    Attributes:
      model_: the fitted `fieldjax.FieldModel`, for `classify_field`.
      adapts_: False where adapting did not help on held-out fields, so that rows go one by one.
      validation_: the errors on those fields, by kind of field, adapted and as single rows.
    """

    _pools_hosts = True

    def __init__(
        self,
        class_mix: Any = "auto",
        class_weight: Any = None,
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
        self.class_mix, self.class_weight, self.base = class_mix, class_weight, base
        self.field_column, self.ordered, self.time_column = field_column, ordered, time_column
        self.on_unfamiliar, self.random_state, self.verbose = on_unfamiliar, random_state, verbose
        self.check_leakage = check_leakage

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Learns from labelled rows. `groups` is as in `predict`. A row of weight 0 is absent."""
        return self._learn(X, y, groups, sample_weight)

    def transform(
        self, X: Any, groups: Any = None, known: Any = None, profiles: Profiles | None = None
    ) -> Any:
        """The feature columns in their own units, after one smooth map for each field.

        Gaps and categories stay as they are, and faulty cells take the training mean.
        """
        return self._run(X, groups, known, "rows", profiles=profiles)

    def stream(
        self, forget: float = 0.0, lag: int = 0, profile: Profile | None = None
    ) -> FieldStream:
        """Opens one new field, to be fed piece by piece.

        Args:
          forget: the share of their weight that old rows lose with each new one, for a style that
            drifts. 0.01 remembers about the last hundred.
          lag: how many later rows each answer waits for.
          profile: of this source, to start from.
        """
        check_is_fitted(self)
        return FieldStream(self, forget, lag, profile)

    def _fit(self, rows: Inputs, y: np.ndarray) -> None:
        field, seed, evidence = rows.training_fields.of_row, as_seed(self.random_state), None
        weights = self._class_weights(y, rows.weights)
        config = FieldConfig(self._by_class("class_mix", absent=0), weights, bool(self.ordered))
        if not self.ordered and rows.time is None and comes_in_runs(y, field):
            warn("Training labels come in runs. If rows are in time order, pass ordered=True.")
        self._fitted_base = None
        if self.base is not None:
            self._fitted_base, evidence = fit_base(
                self.base, rows, y, self.classes_, seed, self.check_leakage
            )
        more = {"weights": rows.weights, "time": rows.time, "evidence": evidence}
        self.model_ = fit_field_model(rows.x, y, self._training_levels(rows), config, seed, **more)
        self.adapts_, self.validation_ = bool(self.model_.adapter.adapts), self.model_.validation
        if max(map(len, self._level_ids)) > 1 and not self.adapts_:
            warn("Adapting did not help on held-out training fields: rows will go one by one.")

    def _by_class(self, name: str, absent: float) -> Any:
        """An argument, with a mapping by class as a list in the order of `classes_`."""
        given, classes = getattr(self, name), self.classes_.tolist()
        if not isinstance(given, Mapping | pd.Series):
            return given
        if strangers := set(given.keys()) - set(classes):
            raise ValueError(f"{name} names {strangers.pop()!r}, which is not a class.")
        return [given.get(label, absent) for label in classes]

    def _class_weights(self, y: np.ndarray, weights: np.ndarray | None) -> Any:
        if isinstance(self.class_weight, str):
            each = np.arange(len(self.classes_))
            totals = summed(np.bincount(y, weights, len(each)))
            return compute_class_weight(
                self.class_weight, classes=each, y=each, sample_weight=totals
            )
        return self._by_class("class_weight", absent=1)
