"""`FieldClassifier`'s answers. The command line uses them alone, and saves loading scikit-learn."""

import functools
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fieldjax.adapt import _outputs
from fieldjax.adapt._embedding import MOST_FEATURES
from fieldjax.adapt._model import FieldModel
from fieldjax.adapt._prediction import NewRows, classify_fields, classify_single_rows
from fieldjax.adapt._suggestions import suggestions
from fieldjax.adapt._trust import Trust
from fieldjax.core._progress import verbosely
from fieldjax.core._status import Status
from fieldjax.sklearn._labels import encode_known
from fieldjax.sklearn._predicting import FieldPredictor, Output, report_statuses
from fieldjax.sklearn._reading import Inputs
from fieldjax.sklearn._validation import check_coverage, check_probabilities_fit

_FEW_CLASSES = 32  # up to here, labels share the program of probabilities, and hold them all


class Assessment(NamedTuple):
    probabilities: np.ndarray
    sets: np.ndarray
    novelty: np.ndarray | None


class FittedClassifier(FieldPredictor):
    model_: FieldModel
    adapts_: bool
    _largest_value = 1e150  # the columns are standardised in float64
    _takes_raw_tables = True
    _fitted_base: Any = None

    def predict_set(
        self, X: Any, groups: Any = None, known: Any = None, coverage: float = 0.9
    ) -> np.ndarray:
        """Which classes each row may have, as bool [rows, classes]. No set is empty.

        On held-out training fields, such sets held the true class in `coverage` of the rows.
        """
        check_coverage(coverage)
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
          its columns found. It refuses no field, and marks those that others do as `unfamiliar`.
        """
        rows, new = self._new(X, groups, known, "diagnose")
        fields = rows.training_fields
        by_row = pd.DataFrame(self._by_field(new, _outputs.diagnostics))
        how = {"steps": "max", "status": "max", "style_size": "mean", "changed": "sum"}
        about = by_row.groupby(fields.of_row).agg(how | {"training_mix": "mean"})
        about.insert(0, "rows", fields.sizes)
        about = about.assign(status=[Status(s).name for s in about.status], **rows.fault_table)
        return about.set_axis(pd.Index(fields.ids, name="field", tupleize_cols=False))

    def _assess(
        self,
        X: Any,
        groups: Any = None,
        known: Any = None,
        *,
        coverage: float,
        novelty: bool = False,
    ) -> Assessment:
        """The answers of three methods, from one run of inference."""
        check_coverage(coverage)
        trust, (_, new) = self._trust("predict_set"), self._new(X, groups, known)
        check_probabilities_fit(len(new.x), len(self.classes_))
        adapts, unusual = self._adapts_to(new), None
        if adapts or novelty:
            log_p, strangeness = self._by_field(new, _outputs.assessed)
            unusual = trust.novelty(np.exp(log_p.max(1)), strangeness) if novelty else None
        if not adapts:
            log_p = self._classify(new, np.asarray)
        p = _normalised(log_p + self.model_.log_class_weights)
        p = self._finish(p, new.x, new.known, "probabilities")
        return Assessment(p, trust.sets(coverage, adapts, log_p), unusual)

    def _numbers_to_adapt(self, features: int) -> int:
        by_class = 10 + 8 * self.model_.reference.views  # each term covers every row and class
        return 10 * min(features, MOST_FEATURES) + by_class * len(self.classes_)

    def _trust(self, method: str) -> Trust:
        self._check_fitted()
        if self.model_.trust is None:
            raise ValueError(
                f"{method} needs figures from held-out training fields, which this model lacks: it "
                "is from a version 1 file, or had no rows to hold out. Refit it."
            )
        return self.model_.trust

    def _new(
        self, X: Any, groups: Any, known: Any, needs_fields: str = ""
    ) -> tuple[Inputs, NewRows]:
        self._check_fitted()
        rows = self._read_new(X, groups, known, refuses=needs_fields != "diagnose")
        if rows.fields:
            self._check_fields_fit(rows.x, rows.fields)
        elif needs_fields:
            raise ValueError(f"{needs_fields} describes fields: pass groups=, or set field_column.")
        return rows, self._as_new(rows, encode_known(known, len(rows.x), self.classes_))

    def _as_new(self, rows: Inputs, known: np.ndarray) -> NewRows:
        evidence = None
        if self._fitted_base is not None:
            from fieldjax.sklearn._base_classifier import base_evidence  # loads scikit-learn

            evidence = base_evidence(self._fitted_base, rows, len(self.classes_))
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
            return self._classify(new, lambda log_p: _normalised(log_p + weights))
        if output == "rows":
            scores = self._by_field(new, _outputs.cleaned) if rows.fields else None
            return rows.x.copy() if scores is None else self.model_.embedding.moved(rows.x, scores)
        if self._adapts_to(new) and len(self.classes_) > _FEW_CLASSES:
            return self._by_field(new, _outputs.labels)
        return self._classify(new, lambda log_p: (log_p + weights).argmax(1))


def _normalised(log_p: np.ndarray) -> np.ndarray:
    odds = np.exp(log_p - log_p.max(1, keepdims=True))
    return odds / odds.sum(1, keepdims=True)
