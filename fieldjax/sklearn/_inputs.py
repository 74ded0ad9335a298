"""The types of the estimators' arguments, and those arguments once they are checked."""

import dataclasses
from collections.abc import Hashable, Mapping
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fieldjax.checks._findings import Findings, tabulate
from fieldjax.core._batches import Fields
from fieldjax.sources._profiles import Profile

# Besides arrays and pandas objects, these take polars and Arrow ones, and sparse matrices.
TableLike: TypeAlias = ArrayLike | pd.DataFrame
ColumnLike: TypeAlias = ArrayLike | pd.Series
GroupsLike: TypeAlias = ArrayLike | pd.Series | pd.DataFrame | Hashable
Profiles: TypeAlias = Mapping[Any, Profile]  # by field id
RandomStateLike: TypeAlias = int | np.random.RandomState | None
OnUnfamiliar = Literal["raise", "predict"]


@dataclasses.dataclass(frozen=True)
class Inputs:
    """A user's X, groups and weights, once they are checked."""

    x: np.ndarray  # [rows, features], with NaN and indicator columns if `_takes_raw_tables`
    fields: Fields | None
    columns: Any = None  # the feature columns as the user gave them
    time: np.ndarray | None = None  # [rows] in float64, if there is a time column
    weights: np.ndarray | None = None  # [rows], all above 0
    known: Any = None  # [rows] class numbers and -1, or targets and NaN
    evidence: Any = None  # stored outputs: as the user gave them, until the estimator reads them
    findings: Findings | None = None  # if the check of new fields found any fault
    unrepaired: np.ndarray | None = None  # `x` as it came, if a repair changed it
    filled: np.ndarray | None = None  # `x` with the training mean in each gap that a repair made

    @property
    def training_fields(self) -> Fields:
        """Rows without groups train as one field."""
        return self.fields or Fields(np.zeros(1), np.zeros(len(self.x), np.int32))

    def by_field(self, by_row: dict[str, np.ndarray], how: dict[str, str]) -> pd.DataFrame:
        """A line for each field: its size, `how` these columns sum up, and what the check found."""
        fields = self.training_fields
        lines = pd.DataFrame(by_row).groupby(fields.of_row).agg(how)
        lines.insert(0, "rows", fields.sizes)
        lines = lines.assign(**tabulate(self.findings, len(fields.ids)))
        return lines.set_axis(pd.Index(fields.ids, name="field", tupleize_cols=False))
