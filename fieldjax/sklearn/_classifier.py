"""The classifier to recommend: a cover over `fit_field_model` and its model's pipeline."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from fieldjax.classify._config import FieldConfig
from fieldjax.classify._markov import comes_in_runs
from fieldjax.classify._outputs import (
    adapts_to,
    class_diagnostics,
    class_sibling_stats,
    rows_to_label,
    without_class_styles,
)
from fieldjax.classify._pipeline import FieldModel, Posterior
from fieldjax.classify._quantiles import Quantiles
from fieldjax.classify._training import fit_field_model
from fieldjax.core._batches import Fields
from fieldjax.core._devices import summed
from fieldjax.core._progress import progress_if, verbosely
from fieldjax.core._status import Status
from fieldjax.learners._embedding import MOST_DIMENSIONS
from fieldjax.sklearn._adaptive import AdaptiveEstimator
from fieldjax.sklearn._base_classifier import base_evidence, fit_base_classifier
from fieldjax.sklearn._evidence import as_log_probabilities, check_column_order
from fieldjax.sklearn._inputs import (
    ColumnLike,
    GroupsLike,
    Inputs,
    OnUnfamiliar,
    Profiles,
    RandomStateLike,
    TableLike,
)
from fieldjax.sklearn._labels import (
    accuracy,
    check_one_label,
    encode_known,
    hold_known_labels,
    hold_known_probabilities,
    hold_known_sets,
)
from fieldjax.sklearn._streams import FieldStream
from fieldjax.sklearn._user_base import refuse_leaked_evidence
from fieldjax.sklearn._validation import (
    as_seed,
    check_coverage,
    check_how_many,
    check_probabilities_fit,
    check_routed_groups,
    warn,
)
from fieldjax.sources._profiles import Profile, with_siblings
from fieldjax.sources._tables import NewTable, Part, map_table
from fieldjax.tables._frames import check_indexes


class Assessment(NamedTuple):
    probabilities: np.ndarray
    sets: np.ndarray
    novelty: np.ndarray | None


class FieldClassifier(ClassifierMixin, AdaptiveEstimator):
    """Classifies rows that come in groups, and adapts to each new group without labels.

    A *field* is a group of rows from one source, such as a speaker or a sensor, and its *style* is
    how that source shifts the classes. The estimator learns from the training fields how styles
    vary. It then labels the rows of a new field together, and infers their style as it does so. It
    adapts only as far as held-out training fields show that this pays.

    It needs no tuning and no preparation of the columns, which may have gaps and categories.

    Args:
      class_mix: what is known of the shares of the classes in a field. With "auto" (the default),
        each field's rows decide between the training mix and a free one. "as_trained" declares that
        every field has the training mix. Proportions, as a dict by class or in the order of
        `classes_`, declare another. "one_class" declares that all rows of a field have one label,
        as a patient has one diagnosis. "auto" concludes that if every training field has one class.
      class_weight: None, "balanced", or a dict by class. It scales the probabilities.
      field_column: the name or position of a column of X that holds the field ids, in place of
        `groups`. It is no feature.
      base: a scikit-learn classifier or pipeline to adapt, in place of the built-in ones. A
        `FrozenEstimator` in it stays as it was trained.
      check_leakage: whether to refuse a frozen base, or `evidence`, from a model that seems to have
        been trained on the rows given to `fit`.
      ordered: whether each field's rows come in time order. Fields may be interleaved.
      time_column: the name or position of a column of X that gives the order instead, and any gaps
        in it. It is no feature.
      on_unfamiliar: "raise" refuses a new field that lies far outside all of training, if no repair
        explains it. "predict" warns, and answers without the columns at fault.
      random_state: the seed of the folds, the validation episodes and the trees.
      verbose: whether long steps show progress bars.

    Attributes:
      classes_: the labels, sorted.
      model_: the fitted `fieldjax.FieldModel`, for `fieldjax.classify_field`.
      adapts_: False if adapting did not help on held-out fields. Rows are then labelled one by one,
        unless they have known labels, a profile or an order.
      validation_: the errors on those fields, by kind of field, adapted and as single rows.

    Examples:
      >>> from fieldjax import load_vowels
      >>> from fieldjax.sklearn import FieldClassifier
      >>> X, y, speaker = load_vowels()
      >>> old, new = speaker < 8, speaker >= 8
      >>> model = FieldClassifier().fit(X[old], y[old], groups=speaker[old])
      >>> model.score(X[new], y[new], groups=speaker[new]) > 0.9
      True
    """

    classes_: np.ndarray
    model_: FieldModel
    _evidence_was_logs: bool | None = None

    __metadata_request__predict_proba: ClassVar = {"groups": True, "evidence": True}
    __metadata_request__predict_log_proba: ClassVar = {"groups": True, "evidence": True}

    def __init__(
        self,
        class_mix: str | Sequence[float] | Mapping[Any, float] = "auto",
        class_weight: str | Mapping[Any, float] | None = None,
        field_column: str | int | None = None,
        *,
        base: BaseEstimator | None = None,
        check_leakage: bool = True,
        ordered: bool = False,
        time_column: str | int | None = None,
        on_unfamiliar: OnUnfamiliar = "raise",
        random_state: RandomStateLike = 0,
        verbose: bool = False,
    ) -> None:
        self.class_mix = class_mix
        self.class_weight = class_weight
        self.field_column = field_column
        self.base = base
        self.check_leakage = check_leakage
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
        """Learns from labelled rows of several fields.

        Args:
          X: [rows, features], and the field and the time column if there are any.
          y: [rows] labels of any type.
          groups: each row's field id. Several columns are nested, with the outermost first.
          sample_weight: [rows]. A row of weight 0 is as if absent.
          evidence: [rows, classes] stored outputs of a model that was not trained on these fields,
            to adapt in place of the built-in classifiers. They may be probabilities, their logs or
            logits. The columns of a frame are matched to the classes by name, and those of an array
            are in the order of `classes_`. Every method that answers then needs them too.

        Returns:
          The fitted estimator.

        Raises:
          ValueError: if a label is missing, there is only one class, or a frozen `base` has seen
            these rows.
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
        """Labels the rows of each field together. It keeps nothing between calls.

        Args:
          X: [rows, features], with the columns of training.
          groups: each row's field id, or one id for all. Several columns are nested, with the
            outermost first: the sessions of one person then inform each other. Without groups, rows
            are labelled one by one, with a warning.
          known: [rows] labels to hold fixed and learn from, and None, NaN or -1 elsewhere.
          profiles: a dict from a field's id to its `Profile`. A field starts from its own.
          evidence: the stored outputs of these rows, if `fit` was given those of its own.

        Returns:
          The labels [rows].

        Raises:
          UnfamiliarFieldError: if a field lies far outside all of training. See `on_unfamiliar`.
        """
        rows, table = self._read_table(X, groups, known, profiles, evidence)
        with progress_if(self.verbose):
            labels = map_table(self.model_, self._as_adapted(table), self._likeliest)
        return self.classes_[hold_known_labels(labels, rows.known)]

    @verbosely
    def predict_proba(
        self,
        X: TableLike,
        groups: GroupsLike = None,
        known: ColumnLike | None = None,
        profiles: Profiles | None = None,
        *,
        evidence: TableLike | None = None,
    ) -> np.ndarray:
        """Computes class probabilities. The arguments are those of `predict`.

        Returns:
          Probabilities [rows, classes], in the order of `classes_`.
        """
        rows, table = self._read_table(X, groups, known, profiles, evidence)
        check_probabilities_fit(len(rows.x), len(self.classes_))
        p = map_table(self.model_, self._as_adapted(table), self._probabilities)
        return hold_known_probabilities(p, rows.known)

    def predict_log_proba(
        self,
        X: TableLike,
        groups: GroupsLike = None,
        known: ColumnLike | None = None,
        profiles: Profiles | None = None,
        *,
        evidence: TableLike | None = None,
    ) -> np.ndarray:
        """Computes the logs of `predict_proba`. The arguments are those of `predict`.

        Returns:
          Log probabilities [rows, classes]. They are -inf where a known label rules a class out.
        """
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X, groups, known, profiles, evidence=evidence))

    @verbosely
    def predict_set(
        self,
        X: TableLike,
        groups: GroupsLike = None,
        known: ColumnLike | None = None,
        coverage: float = 0.9,
        profiles: Profiles | None = None,
        *,
        evidence: TableLike | None = None,
    ) -> np.ndarray:
        """Lists the classes that each row may have.

        Args:
          X: as in `predict`, like `groups`, `known`, `profiles` and `evidence`.
          coverage: over new fields, the sets are meant to hold the true class in this share of the
            rows. A single field can fall short.

        Returns:
          Booleans [rows, classes], in the order of `classes_`. No set is empty.

        Raises:
          ValueError: if no training row could be held out.
        """
        return self._assess(X, groups, known, profiles, evidence=evidence, coverage=coverage).sets

    @verbosely
    def novelty(
        self,
        X: TableLike,
        groups: GroupsLike = None,
        known: ColumnLike | None = None,
        profiles: Profiles | None = None,
        *,
        evidence: TableLike | None = None,
    ) -> np.ndarray:
        """Scores how unlike every class each row is, once its field's style is removed.

        The arguments are those of `predict`.

        Returns:
          For each row, the share of held-out training rows that looked more usual. A threshold of
          0.95 flags about one ordinary row in twenty.

        Raises:
          ValueError: if no training row could be held out.
        """
        quantiles = self._quantiles("novelty")
        return self._novelty(quantiles, self._read_table(X, groups, known, profiles, evidence)[1])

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
        """Removes each field's style from its rows. The arguments are those of `predict`.

        A field gets one smooth map, so the variation within each class survives.

        Returns:
          The feature columns in their own units. Gaps and categories stay as they are, and faulty
          cells take the training mean. A table with text comes back as a pandas DataFrame.
        """
        rows, table = self._read_table(X, groups, known, profiles, evidence)
        if rows.fields is None:
            return self._as_given(rows, rows.x)
        cleaned = without_class_styles(self.model_, table)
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
        """Picks the rows whose labels promise the greatest fall in their field's errors.

        Args:
          X: as in `predict`, like `groups`, `known`, `profiles` and `evidence`.
          n: how many rows to pick in each field.

        Returns:
          Positions in X, field after field. Label those rows, and pass the labels as `known`.
        """
        check_how_many(n)
        _, table = self._read_table(X, groups, known, profiles, evidence, describes="suggest")
        return rows_to_label(self.model_, table, int(n))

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
          A table with a line for each field. It has the number of `rows`; the solver's `steps` and
          `status`; `style_size`, which is near 1 for a style like the training fields'; how many
          labels adaptation `changed`; `training_mix`, the probability that the field has the
          training or the declared mix; and what the input check found. `unfamiliar` marks the
          fields that other methods refuse. `shift_NAME` is how far that column's mean lies from
          what the field's classes would give, in standard deviations within a training field.
          `most_shifted` names the furthest, and `constant_columns` those that have one value.
        """
        rows, table = self._read_table(X, groups, known, profiles, evidence, describes="diagnose")
        how = {
            "steps": "max",
            "status": "max",
            "style_size": "mean",
            "changed": "sum",
            "training_mix": "mean",
        }
        by_row = class_diagnostics(self.model_, table)
        lines = rows.by_field(by_row, how)
        lines = lines.assign(status=[Status(status).name for status in lines.status])
        return self._with_shifts(lines, rows, by_row["label"])

    def score(
        self,
        X: TableLike,
        y: ColumnLike,
        sample_weight: ColumnLike | None = None,
        groups: GroupsLike = None,
        *,
        evidence: TableLike | None = None,
    ) -> float:
        """Measures the accuracy of `predict`.

        Args:
          X: as in `predict`, like `groups` and `evidence`.
          y: [rows] the true labels.
          sample_weight: [rows]. By default, all rows count alike.

        Returns:
          The share of rows that are labelled rightly.
        """
        check_indexes(X=X, y=y, groups=groups, sample_weight=sample_weight)
        check_routed_groups(self, groups)
        return accuracy(self.predict(X, groups, evidence=evidence), y, self.classes_, sample_weight)

    def stream(
        self, forget: float = 0.0, lag: int = 0, profile: Profile | None = None
    ) -> FieldStream:
        """Opens one new field, whose rows you then feed piece by piece.

        Args:
          forget: the share of their weight that old rows lose with each new one, for a style that
            drifts. 0.01 remembers about the last hundred.
          lag: how many later rows each answer waits for, up to 128.
          profile: of this source, to start from.

        Returns:
          The stream. A later `fit` of this estimator does not change it.
        """
        return FieldStream(self, forget, lag, profile)

    def _fit(self, rows: Inputs, y: np.ndarray) -> None:
        seed, self._fitted_base, evidence = as_seed(self.random_state), None, None
        config = FieldConfig(
            class_mix=self._by_class("class_mix", absent=0),
            class_weights=self._class_weights(y, rows.weights),
            ordered=bool(self.ordered),
        )
        if not self.ordered and rows.time is None and comes_in_runs(y, rows.training_fields.of_row):
            warn("Training labels come in runs. If rows are in time order, pass ordered=True.")
        if rows.evidence is not None:
            evidence = self._training_evidence(rows, y, seed)
        elif self.base is not None:
            self._fitted_base, evidence = fit_base_classifier(
                self.base, rows, y, self.classes_, seed=seed, check_leakage=self.check_leakage
            )
        self.model_ = fit_field_model(
            rows.x,
            y,
            self._training_levels(rows),
            config,
            seed,
            weights=rows.weights,
            time=rows.time,
            evidence=evidence,
        )
        self._fit_class_effects(rows, y, len(self.classes_))
        self.adapts_, self.validation_ = bool(self.model_.adapter.adapts), self.model_.validation
        if max(map(len, self._level_ids)) > 1 and not self.adapts_:
            warn("Adapting did not help on held-out training fields: rows will go one by one.")

    def _training_evidence(self, rows: Inputs, y: np.ndarray, seed: int) -> np.ndarray:
        if self.base is not None:
            raise ValueError("Give a base to adapt or its outputs as evidence=, and not both.")
        log_p, self._evidence_was_logs = as_log_probabilities(rows.evidence, len(y), self.classes_)
        check_column_order(log_p, y, self.classes_)
        if self.check_leakage:
            truth = (y[:, None] == np.arange(len(self.classes_))).astype(np.float32)
            refuse_leaked_evidence(np.exp(log_p), truth, rows, seed)
        return log_p

    def _stored_evidence(self, evidence: TableLike, rows: int) -> np.ndarray:
        return as_log_probabilities(evidence, rows, self.classes_, self._evidence_was_logs)[0]

    def _by_class(self, name: str, absent: float) -> Any:
        """An argument, with a mapping by class as a list in the order of `classes_`."""
        given, classes = getattr(self, name), self.classes_.tolist()
        if not isinstance(given, Mapping | pd.Series):
            return given
        if strangers := set(given.keys()) - set(classes):
            raise ValueError(f"{name} names {strangers.pop()!r}, which is not a class.")
        return [given.get(label, absent) for label in classes]

    def _class_weights(self, y: np.ndarray, weights: np.ndarray | None) -> Any:
        if not isinstance(self.class_weight, str):
            return self._by_class("class_weight", absent=1)
        if self.class_weight != "balanced":
            raise ValueError(f'class_weight must be "balanced" or a dict: {self.class_weight!r}.')
        totals = summed(np.bincount(y, weights, len(self.classes_)))
        return totals.mean() / totals

    def _as_adapted(self, table: NewTable) -> NewTable:
        """Without its fields, if they cannot change any answer."""
        return table if adapts_to(self.model_, table) else replace(table, fields=None)

    def _likeliest(self, _: Part, posterior: Posterior) -> np.ndarray:
        return (posterior.log_probabilities + self.model_.log_class_weights).argmax(1)

    def _probabilities(self, _: Part, posterior: Posterior) -> np.ndarray:
        return special.softmax(posterior.log_probabilities + self.model_.log_class_weights, 1)

    def _novelty(self, quantiles: Quantiles, table: NewTable) -> np.ndarray:
        def read(_: Part, posterior: Posterior) -> np.ndarray:
            return quantiles.novelty(posterior.log_probabilities, posterior.novelty_signs)

        fields = table.fields or Fields.numbered(np.arange(len(table.x)))
        return map_table(self.model_, replace(table, fields=fields), read, extras=["novelty_signs"])

    def _assess(
        self,
        X: TableLike,
        groups: GroupsLike = None,
        known: ColumnLike | None = None,
        profiles: Profiles | None = None,
        *,
        evidence: TableLike | None = None,
        coverage: float,
        novelty: bool = False,
    ) -> Assessment:
        """The answers of three methods. Where it adapts, they come from one run of inference."""
        check_coverage(coverage)
        quantiles = self._quantiles("predict_set")
        rows, table = self._read_table(X, groups, known, profiles, evidence)
        check_probabilities_fit(len(rows.x), len(self.classes_))
        adapted = adapts_to(self.model_, table)

        def read(part: Part, posterior: Posterior) -> Assessment:
            log_p, signs = posterior.log_probabilities, posterior.novelty_signs
            return Assessment(
                probabilities=self._probabilities(part, posterior),
                sets=quantiles.sets(log_p, coverage=coverage, adapted=adapted),
                novelty=None if signs is None else quantiles.novelty(log_p, signs),
            )

        extras = ["novelty_signs"] if novelty else []
        found = map_table(self.model_, self._as_adapted(table), read, extras=extras)
        if novelty and not adapted:
            found = found._replace(novelty=self._novelty(quantiles, table))
        return found._replace(
            probabilities=hold_known_probabilities(found.probabilities, rows.known),
            sets=hold_known_sets(found.sets, rows.known),
        )

    def _quantiles(self, method: str) -> Quantiles:
        check_is_fitted(self)
        if self.model_.trust is None:
            raise ValueError(
                f"{method} needs figures from held-out training fields, which this model lacks: it "
                "is from a version 1 file, or had no rows to hold out. Refit it."
            )
        return self.model_.trust

    def _read_known(self, known: Any, fields: Fields, *, refuses: bool = True) -> np.ndarray:
        return encode_known(known, len(fields.of_row), self.classes_)

    def _as_new_table(self, rows: Inputs) -> NewTable:
        if self.model_.one_class and rows.fields:
            check_one_label(rows.known, rows.fields, self.classes_)
        return super()._as_new_table(rows)

    def _for_model(self, known: np.ndarray) -> np.ndarray:
        return known

    def _base_evidence(self, rows: Inputs) -> np.ndarray:
        return base_evidence(self._fitted_base, rows, len(self.classes_))

    def _run_every_method(self, table: NewTable) -> None:
        map_table(self.model_, table)
        map_table(self.model_, table, extras=["novelty_signs"])
        class_diagnostics(self.model_, table)
        without_class_styles(self.model_, table)

    def _with_siblings(self, table: NewTable) -> NewTable:
        if not adapts_to(self.model_, table):
            return table
        return with_siblings(self.model_, table, first_pass=class_sibling_stats)

    def _numbers_per_row(self, features: int) -> int:
        classes = len(self.classes_)
        candidates = self.model_.adapter.shortlist or classes
        return 10 * min(features, MOST_DIMENSIONS) + 12 * classes + 56 * candidates
