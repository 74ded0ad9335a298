"""The training rows in each view, as the learners take them."""

import dataclasses
from typing import Any

import numpy as np

from fieldjax.adapt.columns import ColumnConfig
from fieldjax.adapt.columns.views import Views, fit_views
from fieldjax.adapt.field import OwnRows, Sample
from fieldjax.adapt.stages import views_of
from fieldjax.adapt.training.table import TrainingTable
from fieldjax.core._batches import Fields


@dataclasses.dataclass(frozen=True)
class Samples:
    table: TrainingTable
    views: Views
    mapped: np.ndarray  # [rows, views - 1, features]: in each view but the raw one
    medians: np.ndarray  # [fields, features]
    votes: np.ndarray  # 1 / k for each of k near copies of a row
    order: np.ndarray  # drawn by votes, after one row of each class
    target: np.ndarray | None
    on_host: "Samples | None" = None  # of `table.on_host`

    @classmethod
    def of(
        cls, table: TrainingTable, views: int, config: ColumnConfig, target: Any = None
    ) -> "Samples":
        fitted = fit_views(table.x, table.y, table.field, views, config)
        samples = cls._under(fitted, table, target)
        if table.on_host is None:
            return samples
        return dataclasses.replace(samples, on_host=cls._under(fitted, table.on_host, None))

    @classmethod
    def _under(cls, views: Views, table: TrainingTable, target: Any) -> "Samples":
        fields = Fields.numbered(table.field)
        rows, _, votes = views_of(views, table.x, table.seen, fields)
        medians = table.x[fields.first] - rows[fields.first, -1]
        keys = -np.log(table.uniform(slice(None), 0)) / votes
        order = np.argsort(keys)
        is_later = np.ones(len(keys), bool)
        is_later[np.unique(table.y[order], return_index=True)[1]] = False
        order = order[np.argsort(is_later, kind="stable")]
        return cls(table, views, rows[:, 1:-1].copy(), medians, votes, order, target)

    @property
    def own(self) -> "Samples":
        return self.on_host or self

    def __call__(self, view: int, fold: int | None) -> Sample:
        """Without the rows of `fold`."""
        table, plan = self.table, self.table.plan
        some = self.order[table.fold[self.order] != fold]
        raw, target = table.x[some], None if self.target is None else self.target[some]
        x = self.mapped[some, view - 1] if view else raw
        by_row = table.y[some], table.field[some], table.weights[some], self.votes[some]
        sizes = table.classes, table.fields, view, len(table.y)
        budget = plan.final if fold is None else plan.for_fold
        own = self.on_host._every_row(view, fold) if self.on_host else None
        return Sample(x, raw, self.medians, *by_row, *sizes, budget, table.seed, target, own)

    def _every_row(self, view: int, fold: int | None) -> OwnRows:
        table = self.table
        x, weights = self.mapped[:, view - 1] if view else table.x, table.weights
        return OwnRows(x, table.y, table.field, weights * (table.fold != fold), self.votes)

    def viewed(self, some: slice) -> np.ndarray:
        """These rows of the table, as `views_of` gives them."""
        x = self.table.x[some, None]
        return np.hstack([x, self.mapped[some], x - self.medians[self.table.field[some], None]])
