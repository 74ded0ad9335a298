"""Fits what adapts to a field, on all training fields or with a fold held out."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from fieldjax.adapt.blend import HELD_OPEN, Blend, Statistics, Terms, inputs
from fieldjax.adapt.known import KNOWN
from fieldjax.adapt.labels import DEFAULTS
from fieldjax.adapt.labels.mix import AnyMix, FixedMix, FreeMix
from fieldjax.adapt.model import Adapter
from fieldjax.adapt.moments import residuals
from fieldjax.adapt.plan import BATCH_ROWS
from fieldjax.adapt.runs import Runs
from fieldjax.adapt.style.gaussian import StylePrior
from fieldjax.adapt.style.gaussian_fit import GaussianStyleLearner
from fieldjax.adapt.training.config import FieldConfig
from fieldjax.adapt.training.samples import Samples
from fieldjax.adapt.training.table import TrainingTable
from fieldjax.core._devices import summed

# A fixed mix keeps the raw view's style from running away, so it can be trusted more. Little style
# is left once a field is standardised.
_STYLE_WEIGHTS = 1.0, 1.5, 0.6
_SPREAD_ROWS = 2**15  # of the first fields, which come in a random order
_FIXED_RUN = Terms(evidence=1, fixed_likelihood=1, fixed_mix=1)  # that run's own answer


def fit_adapter(samples: Samples, config: FieldConfig, fold: int | None) -> Adapter:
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
    one_class = config.named_mix == "one_class"
    count = 1 if one_class else 1 + views  # one label needs no fixed mix
    mixes = _stacked([AnyMix(free, FixedMix(table.mix, s)) for s in slacks[:count]])
    pure = np.eye(views, dtype="f4")
    runs = Runs(
        styles=_stacked(styles),
        views=np.array([0, *range(views)][:count], np.int32),
        evidence_weights=np.vstack([pure[0], pure.mean(0), pure[1:]])[:count],
        style_weights=np.array(_STYLE_WEIGHTS[:count], "f4"),
        mixes=mixes,
        config=config.inference,
    )
    sizes = summed(np.bincount(table.own.field, samples.own.votes, table.fields))
    usual = np.float32(min(np.quantile(sizes, 0.25), max(BATCH_ROWS, table.classes)))
    return Adapter(
        views=samples.views,
        runs=runs,
        blend=starting_blend(config),
        geometry=geometry,
        mix=table.mix,
        usual_size=usual,
        usual_spread=_usual_spread(table, geometry),
        adapts=np.True_,
        locality=np.float32(KNOWN.untried_locality),
        chain=None,
        label_prior=config.label_prior,
        one_class=one_class,
    )


def _usual_spread(table: TrainingTable, geometry: StylePrior) -> np.float32:
    """Where one class fills most of every field, a whole field is narrow too."""
    x, field = table.x[:_SPREAD_ROWS], table.field[:_SPREAD_ROWS]
    variances = np.bincount(field, inputs.reach(geometry, residuals(x, field))) / np.bincount(field)
    return np.float32(np.median(inputs.spread(geometry, variances)))


def _stacked(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *a: np.stack(a), *trees)


def with_style_weight(adapter: Adapter, weight: float) -> Adapter:
    weights = adapter.runs.style_weights * np.float32(weight)
    return replace(adapter, runs=replace(adapter.runs, style_weights=weights))


def with_mix(adapter: Adapter, mix: np.ndarray) -> Adapter:
    """Only the fixed run's own answer has that mix, so its terms get one weight again."""
    mix, mixes = np.maximum(mix, 1e-9).astype(np.float32), adapter.runs.mixes
    fixed = replace(mixes.fixed, mix=np.tile(mix, (len(adapter.runs), 1)))
    runs = replace(adapter.runs, mixes=replace(mixes, fixed=fixed))
    weights, used = adapter.blend.weights.copy(), np.array(_FIXED_RUN) > 0
    weights[0] = used * weights[0, used].mean()
    return replace(adapter, mix=mix, runs=runs, blend=replace(adapter.blend, weights=weights))


def starting_blend(config: FieldConfig) -> Blend:
    """A declared mix holds the gates open. A field too small to show it goes row by row."""
    prior = config.blend
    if config.named_mix == "auto":
        return prior
    fixed, style_gate, style_bias = _FIXED_RUN, Statistics(), HELD_OPEN
    if config.named_mix == "as_trained":
        fixed = Terms._make(prior.weights[0])
    if config.named_mix == "one_class":  # the second gate learns how sure more rows make a field
        fixed, style_gate, style_bias = (
            Terms(field_evidence=2),
            Statistics(log_rows_per_class=0.3),
            0,
        )
    return Blend.of(
        single=prior.single,
        fixed=fixed,
        free=Terms(),
        mix_gate=Statistics(),
        style_gate=style_gate,
        biases=(HELD_OPEN, style_bias),
        log_half_size=HELD_OPEN,
    )
