"""Fits the experts of `FieldClassifier`, on all training fields or with some held out."""

import dataclasses
import functools

import jax
import numpy as np
from jax import Array
from scipy import sparse

from fieldjax.core._batches import Fields, map_fields
from fieldjax.core._compile import lean_jit
from fieldjax.core._numerics import full_precision
from fieldjax.field._mqdf import Mqdf
from fieldjax.style._anchor import Anchor, fit_kernel_ridge
from fieldjax.style._candidates import MANY_CLASSES
from fieldjax.style._experts import Experts
from fieldjax.style._prior import LANDMARKS, dispersion, fit_style_prior
from fieldjax.style._views import Earlier, Reference, independence, power, view_maps

CENTRES, FINAL_CENTRES = 2048, 8192
_fit_mqdf = jax.jit(Mqdf.fit, static_argnums=(2, 3))
_fit_prior = lean_jit(fit_style_prior, static_argnums=(3, 4))
_power = lean_jit(power, static_argnums=2)


def group_means(x: np.ndarray, group: np.ndarray, count: int) -> np.ndarray:
    """The mean row of each group, or zeros for one without rows."""
    members = sparse.csr_array(
        (np.ones(len(x), x.dtype), (group, np.arange(len(x)))), (count, len(x))
    )
    return (members @ x / np.maximum(members.sum(1), 1)[:, None]).astype(x.dtype)


def _pooled_covariance(x: np.ndarray, group: np.ndarray) -> np.ndarray:
    residuals = x - group_means(x, group, group.max() + 1)[group]
    return residuals.T @ residuals / np.float32(len(x))


def _rounded_up(n: int) -> int:
    """One of two sizes in each octave, so that similar tables share their compilations."""
    step = 2 ** max(int(n).bit_length() - 2, 6)
    return -(-n // step) * step


@functools.partial(lean_jit, static_argnames="views")
@full_precision
def _in_views(reference: Reference, views: int, x: Array, weights: Array) -> tuple[tuple, tuple]:
    def one_field(x: Array, weights: Array) -> tuple[Array, Array]:
        own = independence(x, weights, reference.copy_distance)
        none = Earlier(0 * weights[:1], 0 * x[:1], 0 * reference.covariance)
        matrices, shifts, _ = view_maps(reference, x, weights, weights @ own, none, views)
        return (x @ matrices + shifts[:, None]).swapaxes(0, 1), own

    return jax.vmap(one_field)(x, weights), ()


class Trainer:
    """What all fits to one table share."""

    def __init__(self, x: np.ndarray, y: np.ndarray, fields: Fields, views: int) -> None:
        self.x, self.y, self.fields, self.classes = x, y, fields, int(y.max()) + 1
        self.means, random = group_means(x, y, self.classes), np.random.default_rng(0)
        covariance = _pooled_covariance(x, fields.of_row)
        copy_distance = np.float32(0.06 * np.trace(_pooled_covariance(x, y)) + 1e-4)
        colour, log_det = _power(covariance, covariance, 0.5)
        self.reference = Reference(covariance, colour, log_det, np.float32(1), copy_distance)
        viewer = functools.partial(_in_views, self.reference, views)
        (rows, self.independence), _ = map_fields(viewer, fields, x, views * x.shape[1])
        sizes = np.bincount(fields.of_row, self.independence)
        size = np.float32(min(np.quantile(sizes, 0.25), max(256, self.classes)))
        self.reference = dataclasses.replace(self.reference, size=size)
        self.views = list(rows.swapaxes(0, 1))

        # EM sees the first of these numbers only. Folds are taken in the same order.
        self.rank = random.permutation(len(fields.ids)).astype(np.int32)[fields.of_row]
        most = min(4096 // min(self.classes, LANDMARKS), 512)
        self.n_fields = min(_rounded_up(len(fields.ids)) if len(fields.ids) > 16 else 16, most)
        cells = np.zeros((self.n_fields + 1, self.classes), np.float32)
        np.add.at(cells, (np.minimum(self.rank, self.n_fields), y), 1)
        self.mix = cells.sum(0) / np.float32(len(y))
        self.slack = np.float32(0.3 * min(float(jax.jit(dispersion)(cells[:-1], self.mix)), 1))

        # Centres are drawn by weight, after one row of each class.
        keys = random.exponential(size=len(y)) / self.independence
        order = np.argsort(keys)
        keys[order[np.unique(y[order], return_index=True)[1]]] = 0
        self.order = np.argsort(keys)

    def fit(self, train: np.ndarray, final: bool = False) -> Experts:
        """The experts of the rows where `train` is set. Temperatures and tempers are left at 1."""
        index = np.resize(np.arange(len(train)), _rounded_up(len(train)))
        weights = (train * self.independence)[index] * (np.arange(len(index)) < len(train))
        sizes = self.classes, self.n_fields
        y, rank = self.y[index], self.rank[index]
        # One at a time: see `one_by_one_on_cpu`.
        priors = [
            jax.device_get(_fit_prior(x[index], y, rank, *sizes, weights)) for x in self.views
        ]
        most = [FINAL_CENTRES if final else CENTRES] + [CENTRES * (1 + final)] * (len(priors) - 1)
        anchors = tuple(map(functools.partial(self._anchor, train), self.views, most))
        stacked = jax.tree.map(lambda *a: np.stack(a), *priors)
        tempers = np.ones(1 + len(priors), np.float32)
        return Experts(self.reference, anchors, stacked, tempers, self.mix, self.slack)

    def _anchor(self, train: np.ndarray, x: np.ndarray, most: int) -> Anchor:
        kept = self.order[train[self.order]]
        sample = kept[: max(4 * FINAL_CENTRES, 10 * self.classes)]
        values, vectors = np.linalg.eigh(_pooled_covariance(x[sample], self.y[sample]))
        many = self.classes >= MANY_CLASSES
        # Whitening fully would magnify directions in which only new fields vary.
        metric = vectors / np.sqrt(values.clip(0) + (0.02 if many else 1.5) * values.mean() + 1e-6)
        metric *= (2 / ((x[sample] @ metric).var(0).sum() + 1e-6)) ** 0.5
        if many:
            weights = train.astype(np.float32)
            axes = min(20, x.shape[1] // 4, len(x) // self.classes // 4)
            model = _fit_mqdf(x @ metric, self.y, self.classes, axes, 0.0, weights, 4.0)
        else:
            index = np.resize(kept, min(_rounded_up(len(x)), most))
            weights = (np.arange(len(index)) < len(kept)).astype(np.float32)
            model = fit_kernel_ridge(x[index] @ metric, self.y[index], weights, self.classes)
        return Anchor(metric, jax.device_get(model), np.ones((), np.float32))


def calibrated(experts: Experts, temperatures: np.ndarray, tempers: np.ndarray) -> Experts:
    """`experts` with the settings that were chosen on held-out fields."""
    pairs = zip(experts.anchors, temperatures.astype(np.float32), strict=True)
    anchors = tuple(dataclasses.replace(a, temperature=np.array(t)) for a, t in pairs)
    return dataclasses.replace(experts, anchors=anchors, tempers=tempers.astype(np.float32))
