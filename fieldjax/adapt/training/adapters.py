"""Fits what adapts to a field, on all training fields or with a fold held out."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from fieldjax.adapt.blend import Hypothesis, statistics, terms
from fieldjax.adapt.blend.mixture import Blend
from fieldjax.adapt.known import KNOWN
from fieldjax.adapt.labels import DEFAULTS
from fieldjax.adapt.labels.mix import AnyMix, FixedMix, FreeMix
from fieldjax.adapt.model import Adapter
from fieldjax.adapt.plan import BATCH_ROWS
from fieldjax.adapt.runs import Runs
from fieldjax.adapt.style.gaussian import StylePrior
from fieldjax.adapt.style.gaussian_fit import GaussianStyleLearner
from fieldjax.adapt.training.config import FieldConfig
from fieldjax.adapt.training.samples import Samples
from fieldjax.core._devices import summed

# A fixed mix keeps the raw view's style from running away, so it can be trusted more. Little style
# is left once a field is standardised.
_STYLE_WEIGHTS = 1.0, 1.5, 0.6
_JAMMED = 50.0  # a bias that holds a gate open


def fit_adapter(samples: Samples, config: FieldConfig, blend: Blend, fold: int | None) -> Adapter:
    """Without the rows of `fold`, with a style weight of 1, and with no chain."""
    table, views = samples.table, len(samples.views)
    styles = [config.style(samples(view, fold)) for view in range(views)]
    geometry = styles[0]
    if not isinstance(geometry, StylePrior):
        geometry = GaussianStyleLearner()(samples(0, fold))
    # The raw view's mix is loose enough for random draws, and the other for the training fields'.
    slack = DEFAULTS.slack * table.dispersion
    slacks = np.array([np.inf, min(slack, DEFAULTS.slack), min(slack, 1)], "f4")
    free = FreeMix(geometry.mix, geometry.concentration)
    mixes = _stacked([AnyMix(free, FixedMix(table.mix, s)) for s in slacks[: 1 + views]])
    pure = np.eye(views, dtype="f4")
    evidence_weights = np.vstack([pure[0], pure.mean(0), pure[1:]])
    by_run = (
        np.array([0, *range(views)], np.int32),
        evidence_weights,
        np.array(_STYLE_WEIGHTS[: 1 + views], "f4"),
    )
    runs = Runs(_stacked(styles), *by_run, mixes, config.inference)
    sizes = summed(np.bincount(table.own.field, samples.own.independence, table.fields))
    usual = np.float32(min(np.quantile(sizes, 0.25), max(BATCH_ROWS, table.classes)))
    parts = samples.views, runs, blend, geometry, table.mix, usual, np.True_
    return Adapter(*parts, np.float32(KNOWN.untried_locality), None, config.label_prior)


def _stacked(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *a: np.stack(a), *trees)


def with_style_weight(adapter: Adapter, weight: float) -> Adapter:
    weights = adapter.runs.style_weights * np.float32(weight)
    return replace(adapter, runs=replace(adapter.runs, style_weights=weights))


def with_mix(adapter: Adapter, mix: np.ndarray) -> Adapter:
    mix, mixes = np.maximum(mix, 1e-9).astype(np.float32), adapter.runs.mixes
    fixed = replace(mixes.fixed, mix=np.tile(mix, (len(adapter.runs), 1)))
    return replace(adapter, mix=mix, runs=replace(adapter.runs, mixes=replace(mixes, fixed=fixed)))


def starting_blend(config: FieldConfig, classes: int) -> Blend:
    """A declared mix holds the first gate open. A field too small to show it goes row by row."""
    blend = config.blend
    if isinstance(config.class_mix, str) and config.class_mix == "auto":
        return blend
    single, fixed = (
        dict(zip(blend.terms, blend.single, strict=False)),
        dict(zip(blend.terms, blend.weights[0], strict=True)),
    )
    if config.declared_mix(classes) is not None:  # only the run's own answer has that mix
        fixed = {terms.fixed_posterior: 1.0}
    hypotheses = Hypothesis(fixed, {statistics.size: 0}, _JAMMED), Hypothesis(single)
    return Blend.of(single, hypotheses, _JAMMED)
