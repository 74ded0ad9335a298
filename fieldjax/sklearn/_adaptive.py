"""What `FieldClassifier` and `FieldRegressor` share: nested groups, profiles, and new tables."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from fieldjax.checks._shifts import ClassEffects, fit_class_effects
from fieldjax.core._batches import Fields, take
from fieldjax.core._devices import from_first_host
from fieldjax.core._process import check_process, keep_programs
from fieldjax.core._progress import progress, progress_if, verbosely
from fieldjax.learners._embedding import MOST_DIMENSIONS
from fieldjax.learners._forest import Forest
from fieldjax.sklearn._base import FieldEstimator
from fieldjax.sklearn._hosts import shared_numbers
from fieldjax.sklearn._inputs import ColumnLike, GroupsLike, Inputs, Profiles, TableLike
from fieldjax.sklearn._shifts import by_column, constant_columns
from fieldjax.sklearn._validation import warn
from fieldjax.sources._fields import SufficientStats
from fieldjax.sources._plan import plan_for
from fieldjax.sources._profiles import Profile, model_digest, stack_profiles, summarise_table
from fieldjax.sources._tables import LONGEST_FIELD, NewTable, map_table
from fieldjax.sources._warm_up import doublings, made_up_table, made_up_tables
from fieldjax.tables._frames import as_pandas, check_indexes
from fieldjax.tables._ids import as_fields, as_objects, level_names, places_among

_LARGEST_CHUNK = 2**14  # rows that a base learner scores at once, on a CPU


class AdaptiveEstimator(FieldEstimator):
    """The base of the two main estimators. Each supplies the methods that are not implemented."""

    model_: Any
    verbose: bool
    _pools_hosts = _takes_raw_tables = True
    _largest_value = 1e150  # the columns are standardised in float64
    _fitted_base: Any = None
    _class_effects: ClassEffects | None = None  # None for a model from an older file
    _level_ids: tuple[np.ndarray, ...] = ()  # those of training, for each column of the groups
    _level_names: Sequence[str] = ()  # of those columns, if they are several and have names

    # With metadata routing on, `evidence` too reaches these methods without a request.
    __metadata_request__fit: ClassVar = {"groups": True, "evidence": True}
    __metadata_request__predict: ClassVar = {"groups": True, "evidence": True}
    __metadata_request__score: ClassVar = {"groups": True, "evidence": True}
    __metadata_request__transform: ClassVar = {"groups": True, "evidence": True}

    def profile(
        self, X: TableLike, known: ColumnLike | None = None, *, evidence: TableLike | None = None
    ) -> Profile:
        """Sums up what the model learns about one source, for its next visit.

        Args:
          X: [rows, features], all from that source. The field column may be left out.
          known: [rows] labels or targets, as in `predict`.
          evidence: the stored outputs of these rows, as in `predict`.

        Returns:
          A `Profile`, to pass in `profiles=` or to `stream`. It holds no rows.

        Raises:
          ValueError: if the field column has more than one id.
        """
        rows = self._read_piece(X, known, "A profile is of one source")
        rows = self._with_evidence(self._with_known(rows, known), X, evidence)
        stats = summarise_table(self.model_, self._as_new_table(rows), by=rows.training_fields)
        return self._by_id(np.zeros(1, int), stats)[0]

    @property
    def profiles_(self) -> dict[Any, Profile]:
        """The profiles of the training sources, by their outermost id.

        They are used only if you pass them as `profiles=`.
        """
        if self.model_.sources is None:
            raise AttributeError(
                "This model keeps no profiles_: it is from an older file, or its sources are one "
                "or very many. Make each with profile(X, known=y)."
            )
        return self._by_id(self._level_ids[0], self.model_.sources)

    @property
    def style_sizes_(self) -> dict[str, list[float]]:
        """For groups of several columns, the standard deviation of each level's style.

        It is in units of the noise. "nested" is what a level adds within the outer ones, and
        "crossed" what its ids have wherever they occur.
        """
        if (levels := self.model_.levels) is None:
            raise AttributeError("style_sizes_ needs a fit with groups of several columns.")
        return {kind: np.sqrt(getattr(levels, kind)).tolist() for kind in ("nested", "crossed")}

    def _read_known(self, known: Any, fields: Fields, *, refuses: bool = True) -> np.ndarray:
        """The labels or targets that are known of these fields' rows, once they are checked."""
        raise NotImplementedError

    def _for_model(self, known: np.ndarray) -> np.ndarray:
        """The result of `_read_known`, as `FieldRows.known`."""
        raise NotImplementedError

    def _base_evidence(self, rows: Inputs) -> np.ndarray:
        """`FieldRows.evidence`, from the user's `base`."""
        raise NotImplementedError

    def _stored_evidence(self, evidence: TableLike, rows: int) -> np.ndarray:
        """`FieldRows.evidence`, from the user's stored outputs."""
        raise NotImplementedError

    def describe(self) -> str:
        """Says how the size of the training table shaped the method.

        Returns:
          A paragraph on the columns, the base learners, the views and the folds.
        """
        check_is_fitted(self)
        return self.model_.describe()

    @verbosely
    def warm_up(self, max_rows: int = 1000) -> Self:
        """Compiles all that later calls need, so that none of them stalls.

        It covers every method that answers, with or without known rows and profiles, and streams.
        Call it once in each process, after `fit` or `load`. It changes no answer.

        Args:
          max_rows: the most rows in a later field, or in one piece of a stream. A call with
            hundreds of long fields, or thousands of short ones, is a batch job, and compiles once.

        Returns:
          The estimator.
        """
        check_is_fitted(self)
        if not (isinstance(max_rows, numbers.Integral) and max_rows > 0):
            raise ValueError(f"max_rows must be a whole number above 0, not {max_rows!r}.")
        check_process()
        model = self.model_
        for table in progress(list(made_up_tables(model, int(max_rows))), "Compiling"):
            self._run_every_method(table)
        for size in doublings(64, max(int(max_rows), _LARGEST_CHUNK)):
            table = made_up_table(model, fields=1, size=size)
            map_table(model, replace(table, fields=None))
            if any(isinstance(part, Forest) for part in (self._fitted_base or {}).values()):
                columns = table.x[:, : self.n_features_in_ - len(self._no_features)]
                self._base_evidence(Inputs(x=table.x, fields=None, columns=columns))
        one = made_up_table(model, fields=1, size=8)
        profile = self._by_id(np.zeros(1, int), summarise_table(model, one, by=one.fields))[0]
        for given in None, profile:
            self.stream(profile=given)._warm_up(int(max_rows))
        keep_programs()
        return self

    def _run_every_method(self, table: NewTable) -> None:
        raise NotImplementedError

    def stream(self, forget: float = 0.0, lag: int = 0, profile: Profile | None = None) -> Any:
        raise NotImplementedError

    @property
    def _takes_evidence(self) -> bool:
        has_own_learners = bool(self.model_.evidence)
        return not has_own_learners and self._fitted_base is None

    def _with_evidence(self, rows: Inputs, X: TableLike, evidence: TableLike | None) -> Inputs:
        if evidence is None and self._takes_evidence:
            raise ValueError(
                "This model was fitted to stored outputs, so it needs those of these rows too. "
                "Give them with evidence=."
            )
        if evidence is None:
            return replace(rows, evidence=self._fitted_base and self._base_evidence(rows))
        if not self._takes_evidence:
            raise ValueError(
                "This model was fitted without evidence=, so it has not learned how far to trust "
                "stored outputs. Fit it with those of the training rows."
            )
        check_indexes(X=X, evidence=evidence)
        return replace(rows, evidence=self._stored_evidence(evidence, len(rows.x)))

    def _with_siblings(self, table: NewTable) -> NewTable:
        raise NotImplementedError

    def _numbers_per_row(self, features: int) -> int:
        """About how many floats inference holds for each."""
        raise NotImplementedError

    def _numbers_to_adapt(self, rows: int, features: int) -> int:
        """A long field is inferred in parts, and otherwise only sorted and checked."""
        return rows * (features + 80) + min(rows, LONGEST_FIELD) * self._numbers_per_row(features)

    def _numbers_to_fit(self, rows: int, features: int, classes: int, fields: int) -> int:
        """The table with its views and samples, the kernel and the trees, and held-out scores."""
        plan = plan_for(
            rows=rows, features=min(features, MOST_DIMENSIONS), classes=classes, fields=fields
        )
        evidence = 4 * min(rows, plan.final.rows) * min(rows, plan.final.centres)
        scores = (2 if plan.shortlists else 12) * min(rows, 2**15) * classes
        return rows * (2 * features + 2 * plan.features + 48) + evidence + scores

    def _as_fields(self, groups: Any, rows: int, training: bool) -> Fields:
        """Nested levels are matched to those of training by name, or else by position."""
        groups = as_pandas(groups)
        names, trained = level_names(groups), list(self._level_names)
        if training:
            self._level_names = names if self._field_at is None else []
        elif names and sorted(names) == sorted(trained):
            groups = groups[trained]
        fields, depth = as_fields(groups, rows), len(self._level_ids)
        if training or depth < 2 or (len(fields.ids) == 1 and not fields.levels):
            return fields
        if len(fields.levels) != depth or (names and trained and sorted(names) != sorted(trained)):
            raise ValueError(
                f"groups must have the levels that training had: {trained or f'{depth} columns'}. "
                f"It has {names or max(len(fields.levels), 1)}. For one source, give a single id."
            )
        return fields

    def _training_levels(self, rows: Inputs) -> np.ndarray:
        """Each row's number at each level of its groups."""
        levels = rows.training_fields.levels or (rows.training_fields,)
        shared = (shared_numbers(level.ids, level.of_row) for level in levels)
        self._level_ids, numbers = zip(*shared, strict=True)
        return np.stack(numbers, 1)

    def _read_table(
        self,
        X: TableLike,
        groups: GroupsLike,
        known: ColumnLike | None,
        profiles: Profiles | None,
        evidence: TableLike | None,
        *,
        describes: str = "",
    ) -> tuple[Inputs, NewTable]:
        """The arguments of a method that answers, checked. One that `describes` fields needs some.

        Nested fields get their siblings' statistics too, which takes a first pass of inference.
        """
        refuses = describes != "diagnose"
        rows = self._read_new(X, groups, known, refuses=refuses)
        if rows.fields:
            self._check_fields_fit(rows.x, rows.fields)
        elif describes:
            raise ValueError(f"{describes} describes fields: pass groups=, or set field_column.")
        rows = self._with_evidence(self._with_known(rows, known, refuses=refuses), X, evidence)
        table = self._as_new_table(rows)
        if describes != "profile" and not table.is_known.any():  # which spares the model a stage
            table = replace(table, known=None)
        if profiles is not None:
            table = replace(table, profiles=self._match_profiles(profiles, rows.fields))
        with progress_if(self.verbose):
            return rows, self._with_siblings(table)

    def _fit_class_effects(self, rows: Inputs, y: np.ndarray, classes: int) -> None:
        effects = fit_class_effects(rows.x, y, rows.training_fields.of_row, classes)
        self._class_effects = from_first_host(effects)

    def _with_shifts(self, lines: pd.DataFrame, rows: Inputs, y: np.ndarray) -> pd.DataFrame:
        """The `lines` of `diagnose`, and the shifts of rows that have the classes `y`."""
        if (effects := self._class_effects) is None:
            return lines
        x = rows.x if rows.unrepaired is None else rows.unrepaired
        field, names = rows.training_fields.of_row, self._encoded_names()
        shifts = by_column(effects.shifts(x, y, field), names).set_axis(lines.index)
        varied = np.isfinite(effects.noise)  # in training
        constant = constant_columns(x[:, varied], field, np.array(names, object)[varied].tolist())
        lines = lines.assign(
            constant_columns=[", ".join(columns) for columns in constant],
            most_shifted=shifts.abs().fillna(0).idxmax(axis=1),
        )
        return pd.concat([lines, shifts.add_prefix("shift_")], axis=1)

    def _with_known(self, rows: Inputs, known: ColumnLike | None, refuses: bool = True) -> Inputs:
        return replace(rows, known=self._read_known(known, rows.training_fields, refuses=refuses))

    def _as_new_table(self, rows: Inputs) -> NewTable:
        fields, ids = rows.fields, None
        if fields and len(fields.levels) == len(self._level_ids) > 1:
            pairs = zip(fields.levels, self._level_ids, strict=True)
            ids = np.stack([places_among(new.ids, old)[new.of_row] for new, old in pairs], 1)
        return NewTable(
            x=rows.x,
            fields=fields,
            known=self._for_model(rows.known),
            time=rows.time,
            evidence=rows.evidence,
            level_ids=ids,
        )

    def _match_profiles(self, profiles: Profiles, fields: Fields | None) -> SufficientStats | None:
        """A field takes the profile with its own id, or else that of its outermost group."""
        if not isinstance(profiles, Mapping):
            raise TypeError("profiles must be a dict from a field's id to its profile.")
        if fields is None:
            raise ValueError("profiles are matched by field id: pass groups=, or set field_column.")
        if not profiles:
            return None
        names = np.fromiter(profiles, object)
        places = places_among(fields.ids, names)
        if fields.levels:
            outer = np.fromiter((id_[0] for id_ in fields.ids), object)
            places = np.where(places < 0, places_among(outer, names), places)
        stacked = stack_profiles(self.model_, list(profiles.values()), places)
        if (places >= 0).any():
            return stacked
        warn(
            f"No field has a profile. The profiles are of {names[:5].tolist()}, "
            f"and the fields start {as_objects(fields.ids[:5]).tolist()}."
        )
        return None

    def _profile_each(
        self,
        X: TableLike,
        groups: GroupsLike,
        known: ColumnLike | None = None,
        evidence: TableLike | None = None,
    ) -> dict[Any, Profile]:
        """Of each outermost group in X."""
        rows, table = self._read_table(X, groups, known, None, evidence, describes="profile")
        sources = (rows.training_fields.levels or (rows.training_fields,))[0]
        return self._by_id(sources.ids, summarise_table(self.model_, table, by=sources))

    def _by_id(self, ids: np.ndarray, stacked: SufficientStats) -> dict[Any, Profile]:
        digest = model_digest(self.model_)
        return {
            id_: Profile(stats=take(stacked, np.array(k)), model=digest)
            for k, id_ in enumerate(as_objects(ids))
        }
