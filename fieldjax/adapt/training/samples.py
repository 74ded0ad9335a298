"""The training rows in each view, as the learners take them."""

import dataclasses
from typing import Any

import numpy as np

from fieldjax.adapt.columns import ColumnConfig
from fieldjax.adapt.columns.views import Views, context, fit_views
from fieldjax.adapt.field import Sample
from fieldjax.adapt.stages import views_of
from fieldjax.adapt.training.table import TrainingTable
from fieldjax.core._batches import Fields


@dataclasses.dataclass(frozen=True)
class Samples:
    table: TrainingTable
    views: Views
    rows: np.ndarray  # [rows, views + 1, features]
    independence: np.ndarray
    order: np.ndarray  # drawn by independence, after one row of each class
    target: np.ndarray | None

    @classmethod
    def of(
        cls, table: TrainingTable, views: int, config: ColumnConfig, target: Any = None
    ) -> "Samples":
        fitted = fit_views(table.x, table.y, table.field, views, config)
        rows, independence = views_of(fitted, table.x, Fields.numbered(table.field))
        keys = -np.log(table.uniform(slice(None), 0)) / independence
        order = np.argsort(keys)
        is_later = np.ones(len(keys), bool)
        is_later[np.unique(table.y[order], return_index=True)[1]] = False
        order = order[np.argsort(is_later, kind="stable")]
        return cls(table, fitted, rows, independence, order, target)

    def __call__(self, view: int, fold: int | None) -> Sample:
        """Without the rows of `fold`."""
        table, plan = self.table, self.table.plan
        some = self.order[table.fold[self.order] != fold]
        rows, target = self.rows[some], None if self.target is None else self.target[some]
        by_row = table.y[some], table.field[some], table.weights[some], self.independence[some]
        sizes = table.classes, int(table.field.max()) + 1, view, len(table.y)
        budget = plan.final if fold is None else plan.for_fold
        return Sample(rows[:, view], context(rows), *by_row, *sizes, budget, table.seed, target)
