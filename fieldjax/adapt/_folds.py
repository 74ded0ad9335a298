"""Fits the style priors and the classifiers, on all training fields or with a fold held out."""

import dataclasses
from typing import Any

import jax
import numpy as np

from fieldjax.adapt._hypotheses import Adapter
from fieldjax.adapt._learners import Learner, Sample, pooled_covariance
from fieldjax.adapt._stages import views_of
from fieldjax.adapt._style_fit import LANDMARKS, style_prior
from fieldjax.adapt._table import TrainingTable
from fieldjax.adapt._views import FLOOR, Reference, context
from fieldjax.core._arrays import in_numpy
from fieldjax.core._batches import Fields
from fieldjax.core._compile import lean_jit
from fieldjax.core._sizes import padded_size

_COPY_DISTANCE = 0.06  # squared, as a share of the total variance within classes
_SLACK = 0.3  # of the fixed mix, where the training fields' counts are random draws or vary more
_MOST_CELLS, _MOST_FIELDS = 4096, 512  # that the style's EM sees
# Of inference. After the tenth, about 2% of labels still turn, as many to wrong as to right.
_STEPS, _VALIDATION_STEPS = 16, 10
_LARGE_FIELD = 256  # rows beyond which no field counts as small

_fit_prior = lean_jit(style_prior, static_argnums=(3, 4))


def fit_reference(table: TrainingTable, views: int) -> Reference:
    covariance = pooled_covariance(table.x, table.field)
    values, vectors = np.linalg.eigh(covariance)
    roots = np.sqrt(values.clip(0) + FLOOR * np.diagonal(covariance).mean() + 1e-12)
    copy_distance = _COPY_DISTANCE * np.trace(pooled_covariance(table.x, table.y)) + 1e-4
    colour = vectors * roots @ vectors.T
    return Reference(covariance, colour, np.log(roots).sum(), copy_distance, views)


class FoldFitter:
    """What all fits to one table share."""

    def __init__(self, table: TrainingTable, views: int) -> None:
        self.table, self.reference = table, fit_reference(table, views)
        fields = Fields(np.arange(table.n_fields), table.field)
        self.rows, self.independence, _ = views_of(self.reference, table.x, fields)
        most = min(_MOST_CELLS // min(table.classes, LANDMARKS), _MOST_FIELDS)
        padded = table.n_fields if in_numpy() else padded_size(max(table.n_fields, 16))
        self.n_fields = min(padded, most)

        # Rows are drawn by their independence, after one row of each class.
        keys = -np.log(table.uniform(slice(None), 0)) / self.independence
        order = np.argsort(keys)
        keys[order[np.unique(table.y[order], return_index=True)[1]]] = 0
        self.order = np.argsort(keys, kind="stable")

    def adapter(self, fold: int | None) -> Adapter:
        """Without the rows of `fold`. The style weights are left at 1, and there is no chain."""
        table, train, rows = self.table, self.table.fold != fold, len(self.table.y)
        index = np.arange(rows if in_numpy() else padded_size(rows, self.rows.shape[2])) % rows
        weights = (train * table.weights * self.independence)[index]
        weights[rows:] = 0
        labels = table.y[index], table.field[index], table.classes, self.n_fields
        views = (self.rows[index, view] for view in range(self.reference.views))
        priors = [jax.device_get(_fit_prior(x, *labels, weights)) for x in views]
        sizes = np.bincount(table.field, self.independence)
        return Adapter(
            priors=jax.tree.map(lambda *a: np.stack(a), *priors),
            style_weights=np.ones(1 + len(priors), np.float32),
            mix=table.mix,
            slack=np.float32(_SLACK * min(table.dispersion, 1)),
            usual_size=np.float32(min(np.quantile(sizes, 0.25), max(_LARGE_FIELD, table.classes))),
            copy_distance=self.reference.copy_distance,
            chain=None,
            most_steps=np.float32(_STEPS if fold is None else _VALIDATION_STEPS),
        )

    def classifier(self, learner: Learner, view: int, fold: int | None, say: float = 0.0) -> Any:
        table = self.table
        rows = self.order[table.fold[self.order] != fold]
        data = self.rows[rows, view], context(self.rows[rows]), table.y[rows], table.weights[rows]
        final = fold is None
        return learner(Sample(*data, table.classes, view, len(table.y), final, table.seed, say))


def with_style_weights(adapter: Adapter, weights: np.ndarray | float) -> Adapter:
    weights = np.broadcast_to(weights, adapter.style_weights.shape).astype(np.float32)
    return dataclasses.replace(adapter, style_weights=weights)
