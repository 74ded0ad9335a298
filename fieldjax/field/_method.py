"""A kind of class model with a rule, and its training once every hyperparameter is set."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from fieldjax.core._status import Info
from fieldjax.field._labelled import Labelled
from fieldjax.field._mqdf import Mqdf
from fieldjax.field._predictor import Predictor, can_shortlist, needs_styles

Settings = dict[str, Any]  # beta, gamma and max_iter; and for MQDF delta, n_axes and smoothing


@dataclasses.dataclass(frozen=True)
class Trained:
    """What training gives."""

    settings: Settings
    predictor: Predictor
    field_ids: np.ndarray | None  # in the order of the predictor's styles
    info: Info


@dataclasses.dataclass(frozen=True)
class Method:
    """One row of the paper's tables, such as field-NCM under TBR."""

    kind: type  # `NearestMean`, `Mqdf` or a subclass of it
    rule: str
    n_classes: int

    @property
    def is_quadratic(self) -> bool:
        return issubclass(self.kind, Mqdf)

    def fitter(self, n_axes: int | None = None) -> Callable[..., Any]:
        """`kind.fit`, compiled, with its sizes bound."""
        shape = {"n_axes": n_axes} if self.is_quadratic else {}
        return _fitter(self.kind, n_classes=self.n_classes, **shape)

    def plain_model(self, data: Labelled, settings: Settings) -> Any:
        """The class model of the raw rows."""
        smoothing = {"smoothing": settings["smoothing"]} if self.is_quadratic else {}
        return data.fit(self.fitter(settings.get("n_axes")), **smoothing)

    def train(self, model: Any, data: Labelled, settings: Settings) -> Trained:
        """Runs FBM from the plain class `model`."""
        if isinstance(model, Mqdf):
            model = dataclasses.replace(model, delta=data.x.dtype.type(settings["delta"]))
        shortlist = data.agree(can_shortlist(model, data.x))
        rounds = {name: settings[name] for name in ("beta", "gamma", "max_iter")}
        model, styles, ids, info = data.fit_fbm(model, rounds, needs_styles(self.rule))
        predictor = Predictor(self.rule, model, styles, rounds["beta"], rounds["gamma"], shortlist)
        return Trained(settings, predictor, ids, info)


@functools.cache
def _fitter(kind: Any, **sizes: int) -> Callable[..., Any]:
    """One function object for each size of model, so that its compilations are reused."""
    return jax.jit(functools.partial(kind.fit, **sizes))
