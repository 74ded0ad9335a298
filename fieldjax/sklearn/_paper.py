"""The field paper's two estimators."""

import copy
import dataclasses
import functools
import numbers
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array

from fieldjax.core._batches import Fields, map_fields, map_rows
from fieldjax.core._calibration import fit_temperature
from fieldjax.core._devices import devices_in_use, from_each_host
from fieldjax.core._status import Status
from fieldjax.field._class_model import ClassModel, NearestMean
from fieldjax.field._mahalanobis import MahalanobisMqdf
from fieldjax.field._mqdf import Mqdf
from fieldjax.field._rules import bdr, shortlisted, tbr, vdr, voted_log_density
from fieldjax.field._shortlist import SCREENED, spread
from fieldjax.field._snt import Style
from fieldjax.field._sweep import Folds
from fieldjax.sklearn._base import FieldEstimator, Inputs, Output, report_statuses
from fieldjax.sklearn._descent import descend, hold_out
from fieldjax.sklearn._labelled import Labelled
from fieldjax.sklearn._selection import (
    GRIDS,
    ROUNDS,
    SHAPES,
    UNVALIDATED,
    choose,
    choose_shape,
    class_model_fitter,
    make_folds,
    shape_grids,
)
from fieldjax.sklearn._sharded import Sharded
from fieldjax.sklearn._validation import check_number, warn

RULES = "bdr", "vdr", "fdr", "tbr", "fdr+tbr"
SNTS = {"projection": Mqdf, "mahalanobis": MahalanobisMqdf}
_SHORTLIST_FROM = 8 * SCREENED  # classes
_MOST_SWEPT_CLASSES = 256  # with more, a sweep's sample has too few rows of each
_MOST_SWEPT_WORK = 3e8  # classes × features³, for MQDF's eigenvectors
_DESCENT_START = {"beta": 0.3, "max_iter": 1, "gamma": 0.0, "delta": 0.0}


@functools.partial(jax.jit, static_argnames=("output", "shortlist"))
def _single_rows(
    model: ClassModel,
    voters: Style | None,
    temperature: Array,
    output: str,
    shortlist: bool,
    x: Array,
) -> Array:
    if output == "labels":
        if voters is None:
            return bdr(model, x, shortlist=shortlist)
        return vdr(model, voters, x, shortlist=shortlist)
    if shortlist and (voters is not None or isinstance(model, Mqdf)):
        classes = jax.eval_shape(model.log_density, x).shape[1]
        # All classes off a row's list share the density of its last.
        scores = spread(*shortlisted(model, voters, x), classes, gap=np.log(classes))
    else:
        scores = model.log_density(x) if voters is None else voted_log_density(model, voters, x)
    return scores if output == "scores" else jax.nn.softmax(scores / temperature)


@functools.partial(jax.jit, static_argnames=("output", "shortlist"))
def _transfer(
    model: ClassModel,
    settings: Array,
    output: Output,
    shortlist: bool,
    rows: tuple[Array, Array],
    weights: Array,
) -> tuple[Array, Array]:
    beta, gamma, temperature = settings

    def one_field(x: Array, known: Array, weights: Array) -> tuple[Array, Array]:
        found, info = tbr(
            model, x, weights, beta=beta, gamma=gamma, known=known, shortlist=shortlist
        )
        if output == "probabilities":
            result = _single_rows(model, None, temperature, output, shortlist, found.rows)
            return result, info.status
        return getattr(found, output), info.status

    if shortlist:
        return jax.lax.map(lambda field: one_field(*field), (*rows, weights))
    return jax.vmap(one_field)(*rows, weights)


class _PaperEstimator(FieldEstimator):
    beta: float | None
    gamma: float | None
    max_iter: int | None
    rule: str
    beta_: float
    gamma_: float
    _pools_hosts = True

    def _given(self) -> dict[str, Any]:
        return {"beta": self.beta, "gamma": self.gamma, "max_iter": self.max_iter}

    def _plain_model(self, data: Labelled, settings: dict[str, Any]) -> Any:
        """The class model of the raw rows."""
        raise NotImplementedError

    def _can_sweep(self, features: int) -> bool:
        return len(self.classes_) <= _MOST_SWEPT_CLASSES

    def _sweep(self, folds: Folds, given: dict[str, Any], adapts: bool) -> dict[str, Any]:
        """The settings that a search of whole grids chooses. Styles' ones only if it `adapts`."""
        raise NotImplementedError

    def _descend(
        self, train: Labelled, test: Labelled, given: dict[str, Any], adapts: bool
    ) -> dict[str, Any]:
        """As `_sweep`, by steps from a usual setting."""
        raise NotImplementedError

    def _numbers_to_fit(self, rows: int, features: int, classes: int, fields: int) -> int:
        styles = 0 if self.rule in ("bdr", "tbr") else 2 * fields * features**2
        return super()._numbers_to_fit(rows, features, classes, fields) + styles

    def _uses_fields(self, training: bool) -> bool:
        if training:
            return not (self.rule == "bdr" and self.max_iter == 0)
        return self.rule not in ("bdr", "vdr")

    def _fit(self, rows: Inputs, y: np.ndarray) -> None:
        x, fields = rows.x, rows.training_fields
        if self.rule not in RULES:
            raise ValueError(f"rule must be one of {', '.join(RULES)}, not {self.rule!r}.")
        given = self._given()
        for name, value in given.items():
            whole = name in ("max_iter", "n_axes")
            check_number(name, value, numbers.Integral if whole else numbers.Real)
        x = _as_computed(x)
        chosen = given | from_each_host(self._choose(x, y, fields, given))[0]
        settings = {k: UNVALIDATED[k] if v is None else v for k, v in chosen.items()}
        data = (Sharded if devices_in_use() else Labelled)(x, y, fields)
        self._fit_as(settings, self._plain_model(data, settings), data)

        size = 256 if len(self.classes_) >= _SHORTLIST_FROM else 1024
        sample = np.random.default_rng(0).choice(len(x), min(size, len(x)), replace=False)
        scores, labels = self._rows(x[sample], "scores"), y[sample]
        if scores.shape[1] > SCREENED:  # the likeliest few hold nearly all the probability
            right = scores[np.arange(len(labels)), labels]
            scores[np.arange(len(labels)), labels] = -np.inf
            scores, labels = np.c_[right, np.partition(scores, -32)[:, -32:]], 0 * labels
        self._temperature = from_each_host(fit_temperature(scores, labels))[0]

    def _choose(
        self, x: np.ndarray, y: np.ndarray, fields: Fields, given: dict[str, Any]
    ) -> dict[str, Any]:
        """The unset hyperparameters that held-out rows can decide."""
        adapts = len(fields.ids) > 1 and self._uses_fields(training=True)
        unset = [name for name, value in given.items() if value is None]
        adapts &= any(name not in SHAPES for name in unset)
        if fields.sizes.max() <= 2 or not (adapts or any(name in SHAPES for name in unset)):
            return {}
        by_rows = "fdr" in self.rule or len(fields.ids) == 1
        if self._can_sweep(x.shape[1]):
            cost = x.shape[1] * (len(self.classes_) + x.shape[1])
            return self._sweep(make_folds(x, y, fields, cost, by_rows), given, adapts)
        train, test = hold_out(x, y, fields, by_rows)
        return self._descend(train, test, given, adapts) if len(test.y) else {}

    def _descend_styles(
        self, model: Any, train: Labelled, test: Labelled, start: dict[str, Any], names: list[str]
    ) -> dict[str, Any]:
        """`start`, with the settings in `names` moved to where the rule errs least on `test`."""

        def errors(**settings: Any) -> int:
            trial, unknown = copy.copy(self), np.full(len(test.y), -1, np.int32)
            with warnings.catch_warnings(action="ignore"):  # about a model that nobody will use
                trial._fit_as(settings, model, train)
                return int(
                    (trial._apply(Inputs(test.x, test.fields), unknown, "labels") != test.y).sum()
                )

        grids: dict[str, Any] = GRIDS | {"max_iter": ROUNDS}
        return descend(errors, start, {name: grids[name] for name in names})

    def _fit_as(self, settings: dict[str, Any], model: Any, data: Labelled) -> None:
        """Trains from the plain class `model`, with nothing left to choose."""
        for name, value in settings.items():
            setattr(self, f"{name}_", value)
        if isinstance(model, Mqdf):
            model = dataclasses.replace(model, delta=data.x.dtype.type(settings["delta"]))
        self.shortlist_, self._temperature = data.agree(_can_shortlist(model, data.x)), 1.0
        rounds = {name: settings[name] for name in ("beta", "gamma", "max_iter")}
        self._train(model, data, rounds)

    def _train(self, model: Any, data: Labelled, settings: dict[str, Any]) -> None:
        keep_styles = self.rule not in ("bdr", "tbr")  # d² numbers for each field
        self.model_, self.styles_, self.fields_, info = data.fit_fbm(model, settings, keep_styles)
        self.n_iter_ = int(info.steps) + 1  # estimates of the class model, the raw one included
        self.objective_ = float(info.objective)
        if info.status == Status.NOT_FINITE:
            raise ValueError("Training overflowed float32. Rescale the features.")
        if info.status == Status.SINGULAR:
            warn("A training field had too few independent rows for a style. Raise beta.")

    def _apply(self, rows: Inputs, known: np.ndarray, output: Output) -> np.ndarray:
        x, fields = rows.x, rows.fields
        if self.rule not in ("bdr", "tbr") and self.styles_ is None:
            raise ValueError(f"rule={self.rule!r} needs the training styles: fit again with it.")
        if fields and "fdr" in self.rule:
            x = self._in_training_styles(x, fields)
        if not (fields and "tbr" in self.rule):
            if (known >= 0).any():
                warn("Without a field and TBR, known labels tell nothing about the other rows.")
            return x.copy() if output == "rows" else self._rows(_as_computed(x), output)
        settings = np.array([self.beta_, self.gamma_, self._temperature], np.float32)
        model = jax.device_put(self.model_)
        transfer = functools.partial(_transfer, model, settings, output, self.shortlist_)
        width = max(x.shape[1], len(self.classes_))
        result, statuses = map_fields(transfer, fields, (_as_computed(x), known), width)
        report_statuses(statuses, fields.ids)
        return result

    def _rows(self, x: np.ndarray, output: str) -> np.ndarray:
        state = jax.device_put((self.model_, self.styles_ if self.rule == "vdr" else None))
        rule = functools.partial(_single_rows, *state, self._temperature, output, self.shortlist_)
        scored = SCREENED if self.shortlist_ and output == "labels" else len(self.classes_)
        return map_rows(rule, x, max(x.shape[1], scored))

    def _in_training_styles(self, x: np.ndarray, fields: Fields) -> np.ndarray:
        """FDR's map (eq. 11): each field goes through the SNT of the training field of its id."""
        trained = pd.Index(self.fields_, tupleize_cols=False).get_indexer(fields.ids)
        if new := fields.ids[trained < 0].tolist():
            warn(f"{len(new)} fields, such as {new[0]!r}, were not in training: FDR skips them.")
        z = x.copy()
        for bucket in fields.buckets():
            seen = bucket[trained[bucket] >= 0]
            index, _ = fields.padded(seen, fields.sizes[bucket[0]])
            styles = trained[seen]
            z[index] = x[index] @ self.styles_.matrix[styles] + self.styles_.shift[styles, None]
        return z


def _can_shortlist(model: NearestMean | Mqdf, x: np.ndarray) -> bool:
    """Whether the classes are many, and the nearest means nearly always hold the best of them."""
    if isinstance(model, NearestMean):
        return len(model.means) >= _SHORTLIST_FROM
    if len(model.axes) < _SHORTLIST_FROM:
        return False
    sample = x[np.random.default_rng(0).choice(len(x), 256)]
    return bool(
        np.mean(np.not_equal(bdr(model, sample), bdr(model, sample, shortlist=True))) < 0.02
    )


def _descent_start(given: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Where the descent starts, and which settings it may move."""
    unset = [name for name in _DESCENT_START if given.get(name, 0) is None]
    return given | {name: _DESCENT_START[name] for name in unset}, unset


def _as_computed(x: np.ndarray) -> np.ndarray:
    return x.astype(jax.dtypes.canonicalize_dtype(x.dtype), copy=False)


class FieldNCM(_PaperEstimator):
    """The paper's field nearest class mean, on the raw features, with equal class priors.

    A hyperparameter left as None is chosen on held-out training fields, and read back as `beta_`,
    `gamma_` or `max_iter_`. From 1,024 classes on, the rules score a shortlist of classes for each
    row: set `shortlist_` to False after `fit` for the exact rules.

    Args:
      beta: β̃ of eq. 25, which holds each style's matrix near the identity.
      gamma: γ̃ of eq. 25, which holds its shift near zero.
      max_iter: the exact number of FBM rounds. 0 is the plain class model.
      rule: "bdr", "vdr", "fdr", "tbr" or "fdr+tbr". Only under the FDR rules does a field id
        from training mean the same source.
      field_column: the name or position of a column of X that holds the field ids.
      verbose: whether long steps of `fit` and `predict` show progress bars.
    """

    def __init__(
        self,
        beta: float | None = None,
        gamma: float | None = None,
        max_iter: int | None = None,
        rule: str = "tbr",
        field_column: str | int | None = None,
        verbose: bool = False,
    ) -> None:
        self.beta, self.gamma, self.max_iter = beta, gamma, max_iter
        self.rule, self.field_column, self.verbose = rule, field_column, verbose

    def _fitter(self) -> Callable[..., NearestMean]:
        return class_model_fitter(NearestMean, n_classes=len(self.classes_))

    def _plain_model(self, data: Labelled, settings: dict[str, Any]) -> NearestMean:
        return data.fit(self._fitter())

    def _sweep(self, folds: Folds, given: dict[str, Any], adapts: bool) -> dict[str, Any]:
        return choose(self._fitter(), folds, given, self.rule, len(self.classes_))

    def _descend(
        self, train: Labelled, test: Labelled, given: dict[str, Any], adapts: bool
    ) -> dict[str, Any]:
        model = train.fit(self._fitter())
        return self._descend_styles(model, train, test, *_descent_start(given))


class FieldQDF(_PaperEstimator):
    """The paper's field quadratic discriminant function: `FieldNCM` with MQDF as its class model.

    Args:
      beta, gamma, max_iter, rule, field_column, verbose: as for `FieldNCM`.
      n_axes: T, the principal axes that each class keeps. Read back as `n_axes_`.
      delta: δ of eq. 20, how far along them a row's target may lie. Read back as `delta_`.
      smoothing: σ², the variance off those axes, as a multiple of its estimate. Read back as
        `smoothing_`.
      snt: "projection" is the paper's eq. 21. "mahalanobis" solves eq. 16 itself, by conjugate
        gradients, and has no use for `delta`.
    """

    def __init__(
        self,
        beta: float | None = None,
        gamma: float | None = None,
        max_iter: int | None = None,
        rule: str = "tbr",
        field_column: str | int | None = None,
        n_axes: int | None = None,
        delta: float | None = None,
        smoothing: float | None = None,
        snt: str = "projection",
        verbose: bool = False,
    ) -> None:
        self.beta, self.gamma, self.max_iter = beta, gamma, max_iter
        self.rule, self.field_column, self.verbose = rule, field_column, verbose
        self.n_axes, self.delta, self.smoothing, self.snt = n_axes, delta, smoothing, snt

    def _given(self) -> dict[str, Any]:
        if self.snt not in SNTS:
            raise ValueError(f"snt must be one of {', '.join(SNTS)}, not {self.snt!r}.")
        delta = self.delta if self.snt == "projection" else 0.0
        shape = {"n_axes": self.n_axes, "smoothing": self.smoothing}
        return super()._given() | {"delta": delta} | shape

    def _numbers_to_fit(self, rows: int, features: int, classes: int, fields: int) -> int:
        scatters = (2 * classes + 4) * features**2  # and the room that `eigh` works in
        return super()._numbers_to_fit(rows, features, classes, fields) + scatters

    def _fitter(self, n_axes: int) -> Callable[..., Mqdf]:
        return class_model_fitter(SNTS[self.snt], n_classes=len(self.classes_), n_axes=n_axes)

    def _plain_model(self, data: Labelled, settings: dict[str, Any]) -> Mqdf:
        return data.fit(self._fitter(settings["n_axes"]), smoothing=settings["smoothing"])

    def _can_sweep(self, features: int) -> bool:
        return super()._can_sweep(features) and len(self.classes_) * features**3 <= _MOST_SWEPT_WORK

    def _sweep(self, folds: Folds, given: dict[str, Any], adapts: bool) -> dict[str, Any]:
        settings, classes = dict(given), len(self.classes_)
        if self.n_axes is None or self.smoothing is None:
            settings |= choose_shape(folds, classes, given)
        n_axes = settings.pop("n_axes")
        if adapts:
            settings = choose(self._fitter(n_axes), folds, settings, self.rule, classes)
        return settings | {"n_axes": n_axes}

    def _descend(
        self, train: Labelled, test: Labelled, given: dict[str, Any], adapts: bool
    ) -> dict[str, Any]:
        grids = shape_grids(given, train.x.shape[1])
        widest = train.fit(self._fitter(max(grids["n_axes"])))

        def shaped(n_axes: int, smoothing: float) -> Mqdf:
            shape = {"n_axes": min(n_axes, widest.axes.shape[1]), "smoothing": smoothing}
            changes: dict[str, Any] = {k: train.x.dtype.type(v) for k, v in shape.items()}
            return dataclasses.replace(widest, **changes)

        shape = {name: grid[2 * len(grid) // 3] for name, grid in grids.items()}
        shortlist = _can_shortlist(shaped(**shape), train.x)

        def errors(**shape: Any) -> int:
            return int((bdr(shaped(**shape), test.x, shortlist=shortlist) != test.y).sum())

        shape = descend(errors, shape, grids)
        if not adapts:
            return shape
        start, unset = _descent_start(given | shape)
        if self.snt == "projection" and start["delta"] == 0:
            # Its styles are then field-NCM's, whose trials need no eigenvectors.
            cheap = [name for name in unset if name != "delta"]
            start = self._descend_styles(widest.centres, train, test, start, cheap)
            unset = [name for name in unset if name == "delta"]
        kept, model = slice(shape["n_axes"]), shaped(**shape)
        model = dataclasses.replace(
            model, axes=model.axes[:, kept], variances=model.variances[:, kept]
        )
        return self._descend_styles(model, train, test, start, unset)
