"""The estimator to recommend: a cover over `fit_field_model` and `classify_field`."""

import functools
import numbers
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.utils import check_random_state
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import check_is_fitted

from fieldjax.adapt import _outputs
from fieldjax.adapt._chain_fit import comes_in_runs
from fieldjax.adapt._config import FieldConfig
from fieldjax.adapt._embedding import MOST_FEATURES
from fieldjax.adapt._prediction import NewRows, classify_fields, classify_single_rows
from fieldjax.adapt._suggestions import suggestions
from fieldjax.adapt._training import fit_field_model
from fieldjax.adapt._trust import Trust
from fieldjax.core._progress import verbosely
from fieldjax.core._status import Status
from fieldjax.sklearn._base import FieldEstimator, Inputs, Output, report_statuses
from fieldjax.sklearn._evidence import base_evidence, fit_base, forest_evidence
from fieldjax.sklearn._stream import FieldStream
from fieldjax.sklearn._validation import check_probabilities_fit, encode_known, warn

_FEW_CLASSES = 32  # up to here, labels share the program of probabilities, and hold them all


class FieldClassifier(FieldEstimator):
    """Adapts to each new field as far as held-out training fields show that it pays.

    It needs no tuning and no preparation of the columns, which may have gaps and categories.

    Args:
      class_mix: "auto" lets each field's evidence decide between the training mix of classes and
        a free one. "as_trained" declares that every field has the training mix. Proportions, as a
        dict by class or in the order of `classes_`, declare another.
      class_weight: None, "balanced", or a dict by class. It scales the probabilities.
      field_column: the name or position of a column of X that holds the field ids.
      base: a scikit-learn classifier or pipeline to adapt, in place of the built-in evidence.
      ordered: whether each field's rows come in time order. Fields may be interleaved.
      time_column: a column of X that gives the order instead, and the gaps. It is no feature.
      random_state: the seed of the folds, the validation episodes and the trees.
      verbose: whether to show the progress of long steps.

    Attributes:
      model_: the fitted `fieldjax.FieldModel`, for `classify_field`.
      adapts_: False where adapting did not help on held-out fields, so that rows go one by one.
      validation_: the errors on those fields, by kind of field, adapted and as single rows.
    """

    _largest_value = 1e150  # the columns are standardised in float64
    _takes_raw_tables = True
    _fitted_base: Any = None

    def __init__(
        self,
        class_mix: Any = "auto",
        class_weight: Any = None,
        field_column: str | int | None = None,
        *,
        base: Any = None,
        ordered: bool = False,
        time_column: str | int | None = None,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.class_mix, self.class_weight, self.base = class_mix, class_weight, base
        self.field_column, self.ordered, self.time_column = field_column, ordered, time_column
        self.random_state, self.verbose = random_state, verbose

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Learns from labelled rows. `groups` is as in `predict`. A row of weight 0 is absent."""
        return self._learn(X, y, groups, sample_weight)

    def predict_set(
        self, X: Any, groups: Any = None, known: Any = None, coverage: float = 0.9
    ) -> np.ndarray:
        """Which classes each row may have, as bool [rows, classes]. No set is empty.

        On held-out training fields, such sets held the true class in `coverage` of the rows.
        """
        if not (isinstance(coverage, numbers.Real) and 0 < float(coverage) < 1):
            raise ValueError(f"coverage must lie between 0 and 1, not {coverage!r}.")
        trust, (_, new) = self._trust("predict_set"), self._new(X, groups, known)
        check_probabilities_fit(len(new.x), len(self.classes_))
        return self._classify(new, functools.partial(trust.sets, coverage, self._adapts_to(new)))

    def novelty(self, X: Any, groups: Any = None, known: Any = None) -> np.ndarray:
        """How unlike every class each row is, once its field's style is removed.

        It is the share of held-out training rows that looked more usual, from 0 to 1.
        """
        trust, (_, new) = self._trust("novelty"), self._new(X, groups, known)
        return trust.novelty(*self._by_field(new, _outputs.doubts))

    def suggest(self, X: Any, groups: Any = None, known: Any = None, n: int = 5) -> np.ndarray:
        """The positions in X of the `n` rows of each field most worth labelling, for `known`."""
        if not (isinstance(n, numbers.Integral) and n > 0):
            raise ValueError(f"n must be a whole number above 0, not {n!r}.")
        _, new = self._new(X, groups, known, "suggest")
        return suggestions(self.model_, new, self._by_field(new, _outputs.doubts)[0], int(n))

    def diagnose(self, X: Any, groups: Any = None, known: Any = None) -> pd.DataFrame:
        """One line for each field of X.

        Returns:
          A table of `rows`; the solver's `steps` and `status`; `style_size`, which is near 1 for a
          style like the training fields'; how many labels adaptation `changed`; `training_mix`,
          the probability that the field has the training, or declared, mix; and what the check of
          its columns found.
        """
        rows, new = self._new(X, groups, known, "diagnose")
        fields = rows.training_fields
        by_row = pd.DataFrame(self._by_field(new, _outputs.diagnostics))
        how = {"steps": "max", "status": "max", "style_size": "mean", "changed": "sum"}
        about = by_row.groupby(fields.of_row).agg(how | {"training_mix": "mean"})
        about.insert(0, "rows", fields.sizes)
        about = about.assign(
            status=[Status(s).name for s in about.status], **self._fault_table(rows)
        )
        return about.set_axis(pd.Index(fields.ids, name="field", tupleize_cols=False))

    def stream(self, forget: float = 0.0, lag: int = 0) -> FieldStream:
        """Opens one new field, to be fed piece by piece.

        Args:
          forget: the share of their weight that old rows lose with each new one, for a style that
            drifts. 0.01 remembers about the last hundred.
          lag: how many later rows each answer waits for.
        """
        check_is_fitted(self)
        return FieldStream(self, forget, lag)

    def _numbers_to_adapt(self, features: int) -> int:
        by_class = 10 + 8 * self.model_.reference.views  # each term covers every row and class
        return 10 * min(features, MOST_FEATURES) + by_class * len(self.classes_)

    def _fit(self, rows: Inputs, y: np.ndarray) -> None:
        field, seed, evidence = rows.training_fields.of_row, self.random_state, None
        if not isinstance(seed, numbers.Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        learners = (*FieldConfig.learners, forest_evidence)
        weights = self._class_weights(y, rows.weights)
        config = FieldConfig(
            self._by_class("class_mix", absent=0), weights, bool(self.ordered), learners
        )
        if not self.ordered and rows.time is None and comes_in_runs(y, field):
            warn("Training labels come in runs. If rows are in time order, pass ordered=True.")
        self._fitted_base = None
        if self.base is not None:
            self._fitted_base, evidence = fit_base(self.base, rows, y, self.classes_, seed)
        more = {"weights": rows.weights, "time": rows.time, "evidence": evidence}
        self.model_ = fit_field_model(rows.x, y, field, config, int(seed), **more)
        self.adapts_, self.validation_ = bool(self.model_.adapts), self.model_.validation
        if field.any() and not self.adapts_:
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
            plain = compute_class_weight(self.class_weight, classes=np.unique(y), y=y)
            return plain * np.bincount(y) / np.bincount(y, weights)
        return self._by_class("class_weight", absent=1)

    def _trust(self, method: str) -> Trust:
        check_is_fitted(self)
        if self.model_.trust is None:
            raise ValueError(
                f"{method} needs figures from held-out training fields, which this model lacks: it "
                "is from a version 1 file, or had no rows to hold out. Refit it."
            )
        return self.model_.trust

    def _new(
        self, X: Any, groups: Any, known: Any, needs_fields: str = ""
    ) -> tuple[Inputs, NewRows]:
        check_is_fitted(self)
        rows = self._read(X, groups, training=False)
        if rows.fields:
            self._check_fields_fit(rows.x, rows.fields)
        elif needs_fields:
            raise ValueError(f"{needs_fields} describes fields: pass groups=, or set field_column.")
        return rows, self._as_new(rows, encode_known(known, len(rows.x), self.classes_))

    def _as_new(self, rows: Inputs, known: np.ndarray) -> NewRows:
        base = self._fitted_base
        evidence = None if base is None else base_evidence(base, rows.columns, self.classes_)
        return NewRows(rows.x, rows.fields, known, rows.time, evidence)

    def _adapts_to(self, new: NewRows) -> bool:
        gains = self.adapts_ or self.model_.adapter.chain is not None
        return new.fields is not None and (gains or bool((new.known >= 0).any()))

    @verbosely
    def _by_field(self, new: NewRows, output: Callable[..., Any]) -> Any:
        result, statuses = classify_fields(self.model_, new, output, output is _outputs.cleaned)
        report_statuses(statuses, new.fields.ids if new.fields else np.arange(len(new.x)))
        return result

    def _classify(self, new: NewRows, then: Callable[[np.ndarray], Any]) -> Any:
        """What `then` makes of the log probabilities, before class weights."""
        if self._adapts_to(new):
            return then(self._by_field(new, _outputs.log_probabilities))
        return classify_single_rows(self.model_, new, then)

    def _apply(self, rows: Inputs, known: np.ndarray, output: Output) -> np.ndarray:
        new, weights = self._as_new(rows, known), self.model_.log_class_weights
        if output == "probabilities":
            return self._classify(new, lambda log_p: softmax(log_p + weights, 1))
        if output == "rows":
            scores = self._by_field(new, _outputs.cleaned) if rows.fields else None
            return rows.x.copy() if scores is None else self.model_.embedding.moved(rows.x, scores)
        if self._adapts_to(new) and len(self.classes_) > _FEW_CLASSES:
            return self._by_field(new, _outputs.labels)
        return self._classify(new, lambda log_p: (log_p + weights).argmax(1))
