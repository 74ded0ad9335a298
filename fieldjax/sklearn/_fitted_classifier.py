"""`FieldClassifier`'s answers. The command line uses them alone, and saves loading scikit-learn."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fieldjax.adapt.answers import outputs
from fieldjax.adapt.answers.batches import NewRows, classify_fields, classify_single_rows
from fieldjax.adapt.answers.profiles import from_profile, remember, with_siblings
from fieldjax.adapt.answers.suggestions import expected_errors, suggestions
from fieldjax.adapt.memory import Memory
from fieldjax.adapt.model import FieldModel
from fieldjax.adapt.plan import MANY_CLASSES, MOST_FEATURES, SHORTLIST
from fieldjax.adapt.trust import Trust
from fieldjax.core._batches import Fields
from fieldjax.core._progress import verbosely
from fieldjax.core._status import Status
from fieldjax.sklearn._labels import check_one_label, encode_known
from fieldjax.sklearn._predicting import FieldPredictor, Output, report_statuses
from fieldjax.sklearn._reading import Inputs
from fieldjax.sklearn._sources import Profiles, SourceKeeper
from fieldjax.sklearn._validation import check_coverage, check_how_many, check_probabilities_fit


class Assessment(NamedTuple):
    probabilities: np.ndarray
    sets: np.ndarray
    novelty: np.ndarray | None


class FittedClassifier(SourceKeeper, FieldPredictor):
    model_: FieldModel
    adapts_: bool
    _fitted_base: Any = None

    def predict(
        self, X: Any, groups: Any = None, known: Any = None, profiles: Profiles | None = None
    ) -> np.ndarray:
        """Labels the rows of each field together, and keeps nothing between calls.

        Args:
          X: [rows, features], and the field and time columns if there are any.
          groups: each row's field id, or one id for all. Several columns are nested, with the
            outermost first: the sessions of one person then inform each other.
          known: labels to hold fixed and learn from, with None, NaN or -1 elsewhere.
          profiles: from `profile` or `profiles_`, by field id. A field starts from its own.
        """
        labels = self._run(X, groups, known, "labels", profiles=profiles)
        return self.classes_[labels]

    def predict_proba(
        self, X: Any, groups: Any = None, known: Any = None, profiles: Profiles | None = None
    ) -> np.ndarray:
        """As `predict`, but probabilities [rows, classes] in the order of `classes_`."""
        return self._run(X, groups, known, "probabilities", profiles=profiles)

    def predict_set(
        self,
        X: Any,
        groups: Any = None,
        known: Any = None,
        coverage: float = 0.9,
        profiles: Profiles | None = None,
    ) -> np.ndarray:
        """Which classes each row may have, as bool [rows, classes]. No set is empty.

        Over new fields, such sets are meant to hold the true class in `coverage` of the rows.
        """
        check_coverage(coverage)
        trust, (_, new) = self._trust("predict_set"), self._new(X, groups, known, profiles)
        check_probabilities_fit(len(new.x), len(self.classes_))
        return self._classify(new, functools.partial(trust.sets, coverage, self._adapts_to(new)))

    def novelty(
        self, X: Any, groups: Any = None, known: Any = None, profiles: Profiles | None = None
    ) -> np.ndarray:
        """How unlike every class each row is, once its field's style is removed.

        It is the share of held-out training rows that looked more usual, from 0 to 1.
        """
        trust, (_, new) = self._trust("novelty"), self._new(X, groups, known, profiles)
        return trust.novelty(*self._by_field(new, outputs.doubts))

    def suggest(
        self,
        X: Any,
        groups: Any = None,
        known: Any = None,
        n: int = 5,
        profiles: Profiles | None = None,
    ) -> np.ndarray:
        """The positions in X of the `n` rows of each field most worth labelling, for `known`."""
        check_how_many(n)
        _, new = self._new(X, groups, known, profiles, "suggest")
        return suggestions(self.model_, new, self._by_field(new, expected_errors), int(n))

    def diagnose(
        self, X: Any, groups: Any = None, known: Any = None, profiles: Profiles | None = None
    ) -> pd.DataFrame:
        """One line for each field of X.

        Returns:
          A table of `rows`; the solver's `steps` and `status`; `style_size`, which is near 1 for a
          style like the training fields'; how many labels adaptation `changed`; `training_mix`,
          the probability that the field has the training, or declared, mix; and what the check of
          its columns found. It refuses no field, and marks those that others do as `unfamiliar`.
        """
        rows, new = self._new(X, groups, known, profiles, "diagnose")
        how = {"steps": "max", "status": "max", "style_size": "mean", "changed": "sum"}
        about = rows.by_field(
            self._by_field(new, outputs.diagnostics), how | {"training_mix": "mean"}
        )
        return about.assign(status=[Status(s).name for s in about.status])

    def describe(self) -> str:
        """How the sizes of the training table shaped the method."""
        self._check_fitted()
        return self.model_.describe()

    def _assess(
        self,
        X: Any,
        groups: Any = None,
        known: Any = None,
        profiles: Profiles | None = None,
        *,
        coverage: float,
        novelty: bool = False,
    ) -> Assessment:
        """The answers of three methods, from one run of inference."""
        check_coverage(coverage)
        trust, (_, new) = self._trust("predict_set"), self._new(X, groups, known, profiles)
        check_probabilities_fit(len(new.x), len(self.classes_))
        adapts, unusual = self._adapts_to(new), None
        if adapts or novelty:
            log_p, strangeness = self._by_field(new, outputs.assessed)
            unusual = trust.novelty(np.exp(log_p.max(1)), strangeness) if novelty else None
        if not adapts:
            log_p = self._classify(new, np.asarray)
        p = normalised(log_p + self.model_.log_class_weights)
        p = self._finish(p, new.x, new.known, "probabilities")
        return Assessment(p, trust.sets(coverage, adapts, log_p), unusual)

    def _numbers_per_row(self, features: int) -> int:
        classes = len(self.classes_)
        candidates = classes if classes < MANY_CLASSES else SHORTLIST
        return 10 * min(features, MOST_FEATURES) + 12 * classes + 56 * candidates

    def _trust(self, method: str) -> Trust:
        self._check_fitted()
        if self.model_.trust is None:
            raise ValueError(
                f"{method} needs figures from held-out training fields, which this model lacks: it "
                "is from a version 1 file, or had no rows to hold out. Refit it."
            )
        return self.model_.trust

    def _known(self, known: Any, fields: Fields, refuses: bool = True) -> np.ndarray:
        return encode_known(known, len(fields.of_row), self.classes_)

    def _as_new(self, rows: Inputs, known: np.ndarray) -> NewRows:
        if self.model_.adapter.one_class and rows.fields:
            check_one_label(known, rows.fields, self.classes_)
        return super()._as_new(rows, known)

    def _evidence(self, rows: Inputs) -> np.ndarray | None:
        if self._fitted_base is None:
            return None
        from fieldjax.sklearn._base_classifier import base_evidence  # loads scikit-learn

        return base_evidence(self._fitted_base, rows, len(self.classes_))

    def _remember(self, new: NewRows) -> Memory:
        assert new.fields is not None
        return remember(self.model_, new, new.fields)

    def _faded(self, memory: Memory) -> Memory:
        return from_profile(self.model_, memory)

    def _with_siblings(self, new: NewRows) -> NewRows:
        return with_siblings(self.model_, new) if self._adapts_to(new) else new

    def _adapts_to(self, new: NewRows) -> bool:
        gains = self.adapts_ or self.model_.adapter.chain is not None
        is_informed = new.memory is not None or bool(new.is_known.any())
        return new.fields is not None and (gains or is_informed)

    @verbosely
    def _by_field(self, new: NewRows, output: Callable[..., Any]) -> Any:
        result, statuses = classify_fields(self.model_, new, output)
        report_statuses(statuses, new.fields.ids if new.fields else np.arange(len(new.x)))
        return result

    def _classify(self, new: NewRows, then: Callable[[np.ndarray], Any]) -> Any:
        """What `then` makes of the log probabilities, before class weights."""
        if self._adapts_to(new):
            return self._by_field(new, lambda _, found: then(found.answer.log_probabilities))
        return classify_single_rows(self.model_, new, then)

    def _apply(
        self, rows: Inputs, known: np.ndarray, output: Output, profiles: Profiles | None = None
    ) -> np.ndarray:
        new, weights = self._informed(rows, known, profiles), self.model_.log_class_weights
        if output == "probabilities":
            return self._classify(new, lambda log_p: normalised(log_p + weights))
        if output == "rows":
            scores = self._by_field(new, outputs.cleaned) if rows.fields else None
            return rows.x.copy() if scores is None else self.model_.embedding.moved(rows.x, scores)
        return self._classify(new, lambda log_p: (log_p + weights).argmax(1))


def normalised(log_p: np.ndarray) -> np.ndarray:
    odds = np.exp(log_p - log_p.max(1, keepdims=True))
    return odds / odds.sum(1, keepdims=True)
