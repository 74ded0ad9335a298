"""The training rows as the base learners take them, and the learners' scores of held-out rows."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np

from fieldjax.core._batches import Fields
from fieldjax.core._progress import progress
from fieldjax.core._sizes import chunks
from fieldjax.learners._learner import Learner, Sample, score_rows
from fieldjax.learners._views import Views
from fieldjax.sources._fields import batched, view_rows
from fieldjax.sources._training_table import TrainingTable


@dataclasses.dataclass(frozen=True)
class Samples:
    """A training table in each view. Calling it gives the `Sample` of one view and fold."""

    table: TrainingTable
    views: Views
    mapped: np.ndarray  # [rows, views - 1, features]: in each view but the raw one
    medians: np.ndarray  # [fields, features]
    independence: np.ndarray  # 1 / k for each of k near copies of a row
    order: np.ndarray  # one row of each class, and then a random draw by `independence`
    target: np.ndarray | None
    on_host: "Samples | None" = None  # of `table.on_host`

    @classmethod
    def of(cls, table: TrainingTable, views: Views, target: np.ndarray | None = None) -> Self:
        fields = Fields.numbered(table.field)
        rows, viewed = view_rows(views, table.rows(), run=batched(fields, width=table.x.shape[1]))
        order = np.argsort(-np.log(table.uniform(slice(None), 0)) / rows.effective_weights)
        is_later = np.ones(len(order), bool)
        is_later[np.unique(table.y[order], return_index=True)[1]] = False
        return cls(
            table=table,
            views=views,
            mapped=viewed[:, 1:-1].copy(),
            medians=table.x[fields.first] - viewed[fields.first, -1],
            independence=rows.effective_weights,
            order=order[np.argsort(is_later, kind="stable")],
            target=target,
            on_host=cls.of(table.on_host, views) if table.on_host else None,
        )

    @property
    def own(self) -> "Samples":
        """The rows whose sums, over all hosts, are those of the whole table."""
        return self.on_host or self

    def __call__(self, view: int, fold: int | None) -> Sample:
        """The rows in this `view`, without those of `fold`."""
        sample = self._sample(self.order[self.table.fold[self.order] != fold], view, fold)
        if self.on_host is None:
            return sample
        own = self.on_host._sample(slice(None), view, fold)
        own = own._replace(weights=own.weights * (self.on_host.table.fold != fold))
        return sample._replace(own=own)

    def _sample(self, some: np.ndarray | slice, view: int, fold: int | None) -> Sample:
        table, raw = self.table, self.table.x[some]
        return Sample(
            x=self.mapped[some, view - 1] if view else raw,
            raw=raw,
            medians=self.medians,
            y=table.y[some],
            field=table.field[some],
            weights=table.weights[some],
            independence=self.independence[some],
            classes=table.classes,
            fields=table.fields,
            view=view,
            table_rows=len(table.y),
            budget=table.plan.final if fold is None else table.plan.for_fold,
            seed=table.seed,
            target=None if self.target is None else self.target[some],
        )

    def viewed(self, some: slice) -> np.ndarray:
        """These rows of the table, as `Views.transform` gives them."""
        x = self.table.x[some, None]
        return np.hstack([x, self.mapped[some], x - self.medians[self.table.field[some], None]])


def held_out_scores(
    samples: Samples,
    learners: Sequence[Learner],
    *,
    rows: np.ndarray,
    viewed: np.ndarray,
    outputs: int,
) -> list[dict[int, np.ndarray]]:
    """Scores these `rows` of the table, in their `viewed` form, by fits that lacked their folds.

    Returns:
      For each view, scores [rows, outputs] by the position of each learner that applies.
    """
    folds, views = samples.table.fold[rows], range(len(samples.views))
    scores = [
        {k: np.zeros((len(rows), outputs), "f4") for k in range(len(learners))} for _ in views
    ]
    for fold in progress(np.unique(folds), "Evidence"):
        own = np.flatnonzero(folds == fold)
        _, first, back = np.unique(rows[own], return_index=True, return_inverse=True)
        for view in views:
            # In the raw view, a row is the same in every episode, so it is scored once.
            some, spread = (own, np.arange(len(own))) if view else (own[first], back)
            sample = samples(view, fold)
            for k in list(scores[view]):
                if (classifier := learners[k](sample)) is None:
                    del scores[view][k]
                    continue
                found = score_rows(classifier, viewed[some], view=view, outputs=outputs)
                for part in chunks(len(own), outputs):  # with many classes, a whole copy is large
                    scores[view][k][own[part]] = found[spread[part]]
    if not all(scores):
        raise ValueError("None of the config's learners gave a classifier.")
    return scores
