"""What the two flagship estimators know of sources: the levels of their groups, and profiles."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fieldjax.adapt.answers.batches import NewRows
from fieldjax.adapt.answers.profiles import Profile, added_up, digest, memory_in, stacked
from fieldjax.adapt.plan import LONGEST_FIELD, MOST_FEATURES, plan_for
from fieldjax.core._batches import Fields, take
from fieldjax.sklearn._hosts import shared_numbers
from fieldjax.sklearn._reading import Inputs, Reader
from fieldjax.sklearn._validation import warn
from fieldjax.tables._frames import as_pandas
from fieldjax.tables._ids import as_fields, as_objects, level_names, places_among

Profiles = Mapping[Any, Profile]


class SourceKeeper(Reader):
    """What the two flagships share. Each supplies the methods that are not implemented."""

    model_: Any
    _takes_raw_tables = True
    _largest_value = 1e150  # the columns are standardised in float64
    _level_ids: tuple[np.ndarray, ...] = ()  # those of training, for each column of the groups
    _level_names: Sequence[str] = ()  # of those columns, if they are several and have names

    def _known(self, known: Any, fields: Fields, refuses: bool = True) -> np.ndarray:
        """The labels or targets that are known of these fields' rows, once they are checked."""
        raise NotImplementedError

    def _evidence(self, rows: Inputs) -> np.ndarray | None:
        """That of the user's `base`, if there is one."""
        raise NotImplementedError

    def _remember(self, new: NewRows) -> Any:
        """The memory of each field, stacked."""
        raise NotImplementedError

    def _faded(self, memory: Any) -> Any:
        """A profile's, as far as it speaks of a later visit."""
        raise NotImplementedError

    def _with_siblings(self, new: NewRows) -> NewRows:
        raise NotImplementedError

    def _numbers_per_row(self, features: int) -> int:
        """About how many floats inference holds for each."""
        raise NotImplementedError

    def _numbers_to_adapt(self, rows: int, features: int) -> int:
        """A long field is inferred in parts, and otherwise only sorted and checked."""
        return rows * (features + 80) + min(rows, LONGEST_FIELD) * self._numbers_per_row(features)

    def _numbers_to_fit(self, rows: int, features: int, classes: int, fields: int) -> int:
        """The table with its views and samples, the kernel and the trees, and held-out scores."""
        plan = plan_for(rows, min(features, MOST_FEATURES), classes, fields)
        evidence = 4 * min(rows, plan.final.rows) * min(rows, plan.final.centres)
        scores = (2 if plan.shortlists else 12) * min(rows, 2**15) * classes
        return rows * (2 * features + 2 * plan.features + 48) + evidence + scores

    def profile(self, X: Any, known: Any = None) -> Profile:
        """What the model learns about one source from its rows, for `profiles=` and `stream`.

        Args:
          X: [rows, features], all from that source. The field column may be left out.
          known: as in `predict`.
        """
        self._check_fitted()
        rows = self._read_piece(X, known, "A profile is of one source")
        new = self._as_new(rows, self._known(known, rows.training_fields))
        return Profile(take(self._remember(new), np.array(0)), digest(self.model_))

    def _profile_each(self, X: Any, groups: Any, known: Any = None) -> dict[Any, Profile]:
        """Of each outermost group in X."""
        fields = (new := self._new(X, groups, known, None, "profile")[1]).fields
        assert fields is not None
        sources = fields.levels[0] if fields.levels else fields
        memories = added_up(self._remember(new), sources.of_row[fields.first], len(sources.ids))
        return self._by_id(sources.ids, memories)

    def _by_id(self, ids: np.ndarray, memories: Any) -> dict[Any, Profile]:
        model = digest(self.model_)
        return {
            id_: Profile(take(memories, np.array(k)), model)
            for k, id_ in enumerate(as_objects(ids))
        }

    @property
    def profiles_(self) -> dict[Any, Profile]:
        """Those of the training sources, by the outermost id."""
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

    def _new(
        self, X: Any, groups: Any, known: Any, profiles: Profiles | None, method: str = ""
    ) -> tuple[Inputs, NewRows]:
        """A `method` that is named describes fields, and so needs them."""
        self._check_fitted()
        rows = self._read_new(X, groups, known, refuses=method != "diagnose")
        if rows.fields:
            self._check_fields_fit(rows.x, rows.fields)
        elif method:
            raise ValueError(f"{method} describes fields: pass groups=, or set field_column.")
        given = self._known(known, rows.training_fields, refuses=method != "diagnose")
        return rows, self._informed(rows, given, profiles)

    def _as_new(self, rows: Inputs, known: np.ndarray) -> NewRows:
        fields, ids = rows.fields, None
        if fields and len(fields.levels) == len(self._level_ids) > 1:
            pairs = zip(fields.levels, self._level_ids, strict=True)
            ids = np.stack([places_among(new.ids, old)[new.of_row] for new, old in pairs], 1)
        return NewRows(rows.x, fields, known, rows.time, self._evidence(rows), None, ids)

    def _informed(self, rows: Inputs, known: np.ndarray, profiles: Profiles | None) -> NewRows:
        """With what the `profiles`, and each field's siblings, say of it."""
        new = self._as_new(rows, known)
        if profiles is not None:
            new = dataclasses.replace(new, memory=self._memories(profiles, rows.fields))
        return self._with_siblings(new)

    def _memories(self, profiles: Profiles, fields: Fields | None) -> Any:
        """A field takes the profile with its own id, or else that of its outermost group."""
        if not isinstance(profiles, Mapping):
            raise TypeError("profiles must be a dict from a field's id to its profile.")
        if fields is None:
            raise ValueError("profiles are matched by field id: pass groups=, or set field_column.")
        memories = [memory_in(profile, self.model_) for profile in profiles.values()]
        names = np.fromiter(profiles, object)
        places = places_among(fields.ids, names) if memories else np.full(len(fields.ids), -1)
        if fields.levels and memories:
            outer = np.fromiter((id_[0] for id_ in fields.ids), object)
            places = np.where(places < 0, places_among(outer, names), places)
        if (places >= 0).any():
            return self._faded(stacked(memories, places))
        if memories:
            warn(
                f"No field has a profile. The profiles are of {names[:5].tolist()}, "
                f"and the fields start {as_objects(fields.ids[:5]).tolist()}."
            )
        return None
