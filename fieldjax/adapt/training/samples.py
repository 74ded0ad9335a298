"""The training rows in each view, as the learners take them."""

import dataclasses
from typing import Any

import numpy as np

from fieldjax.adapt.columns import ColumnConfig
from fieldjax.adapt.columns.views import Views, fit_views
from fieldjax.adapt.field import Sample
from fieldjax.adapt.stages import views_of
from fieldjax.adapt.training.table import TrainingTable
from fieldjax.core._batches import Fields


@dataclasses.dataclass(frozen=True)
class Samples:
    table: TrainingTable
    views: Views
    mapped: np.ndarray  # [rows, views - 1, features]: in each view but the raw one
    medians: np.ndarray  # [fields, features]
    independence: np.ndarray
    order: np.ndarray  # drawn by independence, after one row of each class
    target: np.ndarray | None

    @classmethod
    def of(
        cls, table: TrainingTable, views: int, config: ColumnConfig, target: Any = None
    ) -> "Samples":
        fitted = fit_views(table.x, table.y, table.field, views, config)
        fields = Fields.numbered(table.field)
        rows, independence = views_of(fitted, table.x, fields)
        medians = table.x[fields.first] - rows[fields.first, -1]
        keys = -np.log(table.uniform(slice(None), 0)) / independence
        order = np.argsort(keys)
        is_later = np.ones(len(keys), bool)
        is_later[np.unique(table.y[order], return_index=True)[1]] = False
        order = order[np.argsort(is_later, kind="stable")]
        return cls(table, fitted, rows[:, 1:-1].copy(), medians, independence, order, target)

    def __call__(self, view: int, fold: int | None) -> Sample:
        """Without the rows of `fold`."""
        table, plan = self.table, self.table.plan
        some = self.order[table.fold[self.order] != fold]
        raw, target = table.x[some], None if self.target is None else self.target[some]
        x = self.mapped[some, view - 1] if view else raw
        by_row = table.y[some], table.field[some], table.weights[some], self.independence[some]
        sizes = table.classes, int(table.field.max()) + 1, view, len(table.y)
        budget = plan.final if fold is None else plan.for_fold
        return Sample(x, raw, self.medians, *by_row, *sizes, budget, table.seed, target)

    def viewed(self, some: slice) -> np.ndarray:
        """These rows of the table, as `views_of` gives them."""
        x = self.table.x[some, None]
        return np.hstack([x, self.mapped[some], x - self.medians[self.table.field[some], None]])
