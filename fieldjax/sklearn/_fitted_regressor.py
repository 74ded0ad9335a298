"""`FieldRegressor`'s answers. The command line uses them alone, and saves loading scikit-learn."""

from typing import Any

import numpy as np
import pandas as pd

from fieldjax.adapt.answers.batches import NewRows
from fieldjax.adapt.regression import answers, sources
from fieldjax.adapt.regression.memory import RegressionMemory
from fieldjax.adapt.regression.model import RegressionModel
from fieldjax.checks import UnfamiliarFieldError
from fieldjax.checks._targets import known_fault
from fieldjax.core._batches import Fields
from fieldjax.core._progress import verbosely
from fieldjax.sklearn._reading import Inputs
from fieldjax.sklearn._sources import Profiles, SourceKeeper
from fieldjax.sklearn._targets import WAY_ON, as_known_targets, describe_fault
from fieldjax.sklearn._validation import check_coverage, check_how_many, warn
from fieldjax.tables._ids import as_objects


class FittedRegressor(SourceKeeper):
    model_: RegressionModel
    target_range_: np.ndarray
    _fitted_base: Any = None

    @verbosely
    def predict(
        self, X: Any, groups: Any = None, known: Any = None, profiles: Profiles | None = None
    ) -> np.ndarray:
        """Predicts the targets of each field's rows together, and keeps nothing between calls.

        `X`, `groups` and `profiles` are as in `FieldClassifier.predict`. `known` has targets to
        learn from, with NaN or None elsewhere. They come back as they are.
        """
        new = self._new(X, groups, known, profiles)[1]
        return answers.predictions(self.model_, answers.regress_fields(self.model_, new), new.known)

    def predict_interval(
        self,
        X: Any,
        groups: Any = None,
        known: Any = None,
        coverage: float = 0.9,
        profiles: Profiles | None = None,
    ) -> np.ndarray:
        """The low and the high end [rows, 2] of each target. Known targets narrow the others'.

        Over new fields, such intervals are meant to hold the target in `coverage` of the rows.
        """
        return self._assess(X, groups, known, profiles, coverage=coverage)[1]

    @verbosely
    def transform(
        self, X: Any, groups: Any = None, known: Any = None, profiles: Profiles | None = None
    ) -> Any:
        """The feature columns in their own units, without each field's gain and offset.

        A field moves only as far as its predictions rest on that, so a narrow one moves less.
        Gaps and categories stay as they are.
        """
        rows, new = self._new(X, groups, known, profiles)
        moved = self.model_.embedding.moved(rows.x, answers.cleaned(self.model_, new))
        return self._as_given(rows, moved)

    def suggest(
        self,
        X: Any,
        groups: Any = None,
        known: Any = None,
        n: int = 5,
        profiles: Profiles | None = None,
    ) -> np.ndarray:
        """The positions in X of the `n` rows of each field most worth measuring, for `known`."""
        check_how_many(n)
        new = self._new(X, groups, known, profiles, "suggest")[1]
        return answers.suggestions(self.model_, new, int(n))

    def diagnose(
        self, X: Any, groups: Any = None, known: Any = None, profiles: Profiles | None = None
    ) -> pd.DataFrame:
        """One line for each field of X. It refuses no field.

        Returns:
          A table of `rows`, and how many are `known`; `style_size`, near 1 where the columns' means
          lie as far out as a training field's; `narrow`, the probability that the field covers only
          part of the range; the mean size of the `change` that its unlabelled rows made; the mean
          `offset` that known targets added; and what the check of its columns found.
        """
        rows, new = self._new(X, groups, known, profiles, "diagnose")
        means = dict.fromkeys(["style_size", "narrow", "change", "offset"], "mean")
        return rows.by_field(answers.diagnostics(self.model_, new), {"known": "sum"} | means)

    @verbosely
    def _assess(
        self,
        X: Any,
        groups: Any,
        known: Any = None,
        profiles: Profiles | None = None,
        *,
        coverage: float,
    ) -> tuple[np.ndarray, np.ndarray]:
        """`predict` and `predict_interval`, from one pass."""
        check_coverage(coverage)
        new, model = self._new(X, groups, known, profiles)[1], self.model_
        answer = answers.regress_fields(model, new)
        ends = answers.intervals(model, answer, new.known, coverage)
        return answers.predictions(model, answer, new.known), ends

    def _numbers_per_row(self, features: int) -> int:
        return 4 * answers.basis_size(self.model_.effects)

    def _known(self, known: Any, fields: Fields, refuses: bool = True) -> np.ndarray:
        values, target = as_known_targets(known, len(fields.of_row)), self.model_.target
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

    def _evidence(self, rows: Inputs) -> np.ndarray | None:
        if self._fitted_base is None:
            return None
        from fieldjax.sklearn._base_regressor import base_predictions  # loads scikit-learn

        return base_predictions(self._fitted_base, rows)

    def _remember(self, new: NewRows) -> RegressionMemory:
        return sources.remember(self.model_, new)

    def _faded(self, memory: RegressionMemory) -> RegressionMemory:
        return sources.faded(self.model_, memory, float(self.model_.kinship))

    def _with_siblings(self, new: NewRows) -> NewRows:
        return sources.with_siblings(self.model_, new)
