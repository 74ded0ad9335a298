"""All that adapts the base classifiers' scores to a field, and how it is fitted.

A field's class mix is not known, and a wrong assumption about it would distort the style. So
inference runs under three hypotheses:

    0. The mix is free, and the rows are raw.
    1. The mix is that of training, and the rows are raw.
    2. The mix is that of training, and the rows are standardised within their field.

A model with one view has no third run, and one whose fields have one label has only the first.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from fieldjax.classify._blend import FIXED_RUN, HELD_OPEN, Blend, GateStatistics, Terms
from fieldjax.classify._config import FieldConfig
from fieldjax.classify._field import Field, with_known
from fieldjax.classify._inference import InferenceConfig, Problem
from fieldjax.classify._known import UNTRIED_LOCALITY
from fieldjax.classify._label_priors import SLACK, AnyMix, FixedMix, FreeMix, LabelPrior
from fieldjax.classify._markov import Markov
from fieldjax.classify._stats import between_classes, reach
from fieldjax.classify._style import StyleModel, StylePrior
from fieldjax.classify._style_fit import GaussianStyleLearner
from fieldjax.core._devices import summed
from fieldjax.core._groups import residuals
from fieldjax.core._pytree import Leaf, pytree, static
from fieldjax.learners._views import Views
from fieldjax.sources._plan import BATCH_ROWS, shortlist_size
from fieldjax.sources._samples import Samples
from fieldjax.sources._training_table import TrainingTable

# A fixed mix keeps the raw view's style from running away, so it can be trusted more. Little style
# is left once a field is standardised.
_STYLE_WEIGHTS = 1.0, 1.5, 0.6
_SPREAD_ROWS = 2**15  # of the first fields, which come in a random order
T = TypeVar("T")


@pytree
class Runs:
    """The hypotheses. Their arrays are stacked, so that one compiled loop serves them all."""

    styles: StyleModel  # stacked over the views, and not over the runs
    views: Leaf  # [runs]: the view in which each infers the style
    evidence_weights: Leaf  # [runs, views]
    style_weights: Leaf  # [runs]
    mixes: AnyMix
    config: InferenceConfig

    def __len__(self) -> int:
        return len(self.views)

    def problems(self, field: Field, label_priors: tuple[LabelPrior, ...], count: int) -> Problem:
        """The first `count` runs, stacked, with these `label_priors` beside that of the mix.

        The `field` has a first axis of views in `z`, `evidence` and `earlier_means`.
        """

        def problem(run: Self) -> Problem:
            by_view = self.styles, field.z, field.earlier_means
            style, x, means = jax.tree.map(lambda a: jnp.asarray(a)[run.views], by_view)
            evidence = with_known(
                jnp.tensordot(run.evidence_weights, field.evidence, 1), field.known
            )
            return Problem(
                field=field._replace(
                    z=style.embed(x),
                    evidence=field.among.narrow(evidence),
                    earlier_means=style.embed(means),
                ),
                style=style,
                style_weight=run.style_weights,
                label_priors=(run.mixes, *label_priors),
                config=self.config,
            )

        by_run = jax.tree.map(lambda a: a[:count], replace(self, styles=None))  # type: ignore[arg-type]
        return jax.vmap(problem)(by_run)


@pytree
class Adapter:
    """The parameters of the pipeline's stages, once the rows have their base scores."""

    views: Views
    runs: Runs
    blend: Blend
    style_prior: StylePrior  # the built-in style model in the raw view, whatever the runs use
    mix: Leaf  # [classes]: the training or the declared one
    usual_size: Leaf  # independent rows in a smallish training field
    usual_spread: Leaf  # the `class_spread` of a typical one
    adapts: Leaf  # if not, only a field with known labels or a profile is adapted to
    locality: Leaf  # how far a field's errors come in clumps, which known labels then mend
    chain: Markov | None  # None where rows have no order
    label_prior: LabelPrior | None  # the user's own
    one_class: bool = static(default=False)  # whether all rows of a field have one label

    @property
    def width(self) -> int:
        return max(self.style_prior.means.shape)

    @property
    def shortlist(self) -> int | None:
        """The plan's `shortlist_size`. A part of the user's own always sees all classes."""
        is_built_in = self.label_prior is None and isinstance(self.runs.styles, StylePrior)
        return shortlist_size(len(self.mix)) if is_built_in else None

    @property
    def inner_priors(self) -> tuple[LabelPrior, ...]:
        """The label priors that act in every run, beside that of the mix."""
        priors = self.chain and self.chain.inner, self.label_prior
        return tuple(prior for prior in priors if prior is not None)

    @property
    def final_priors(self) -> tuple[LabelPrior, ...]:
        """Those that act on the blended answer."""
        return tuple(prior for prior in (self.chain, self.label_prior) if prior is not None)

    def with_style_weight(self, weight: float) -> Self:
        weights = self.runs.style_weights * np.float32(weight)
        return replace(self, runs=replace(self.runs, style_weights=weights))

    def with_mix(self, mix: np.ndarray) -> Self:
        """With a declared mix. Only `FIXED_RUN` as a whole has it, so its terms share a weight."""
        mix, mixes = np.maximum(mix, 1e-9).astype(np.float32), self.runs.mixes
        fixed = replace(mixes.fixed, mix=np.tile(mix, (len(self.runs), 1)))
        weights, used = self.blend.weights.copy(), np.array(FIXED_RUN) > 0
        weights[0] = used * weights[0, used].mean()
        return replace(
            self,
            mix=mix,
            runs=replace(self.runs, mixes=replace(mixes, fixed=fixed)),
            blend=replace(self.blend, weights=weights),
            adapts=np.True_,
        )


def class_spread(prior: StylePrior, variance: Leaf) -> Leaf:
    """A field's `variance` along the axes that separate the classes, over the training mix's."""
    between = between_classes(prior)
    signal = (between**2).sum()
    return (variance.clip(0) + 0.02 * signal + 1e-9) / (signal + between.trace() + 1e-9)


def fit_adapter(samples: Samples, config: FieldConfig, fold: int | None) -> Adapter:
    """Without the rows of `fold`, with a style weight of 1, and with no chain."""
    table, views = samples.table, len(samples.views)
    styles = [config.style(samples(view, fold)) for view in range(views)]
    prior = styles[0]
    if not isinstance(prior, StylePrior):
        prior = GaussianStyleLearner()(samples(0, fold))
    # The raw view's mix is loose enough for random draws, and the other for the training fields'.
    slack = SLACK * table.dispersion
    slacks = np.array([np.inf, min(slack, SLACK), min(slack, 1)], "f4")
    free = FreeMix(prior.mix, prior.concentration)
    one_class = config.named_mix == "one_class"
    count = 1 if one_class else 1 + views  # one label needs no fixed mix
    mixes = _stack([AnyMix(free=free, fixed=FixedMix(table.mix, s)) for s in slacks[:count]])
    pure = np.eye(views, dtype="f4")
    runs = Runs(
        styles=_stack(styles),
        views=np.array([0, *range(views)][:count], np.int32),
        evidence_weights=np.vstack([pure[0], pure.mean(0), pure[1:]])[:count],
        style_weights=np.array(_STYLE_WEIGHTS[:count], "f4"),
        mixes=mixes,
        config=config.inference,
    )
    sizes = summed(np.bincount(table.own.field, samples.own.independence, table.fields))
    usual = np.float32(min(np.quantile(sizes, 0.25), max(BATCH_ROWS, table.classes)))
    return Adapter(
        views=samples.views,
        runs=runs,
        blend=_starting_blend(config),
        style_prior=prior,
        mix=table.mix,
        usual_size=usual,
        usual_spread=_usual_spread(table, prior),
        adapts=np.True_,
        locality=np.float32(UNTRIED_LOCALITY),
        chain=None,
        label_prior=config.label_prior,
        one_class=one_class,
    )


def _usual_spread(table: TrainingTable, prior: StylePrior) -> np.float32:
    """Where one class fills most of every field, a whole field is narrow too."""
    x, field = table.x[:_SPREAD_ROWS], table.field[:_SPREAD_ROWS]
    variances = np.bincount(field, reach(prior, residuals(x, field))) / np.bincount(field)
    return np.float32(np.median(class_spread(prior, variances)))


def _stack(trees: Sequence[T]) -> T:
    return jax.tree.map(lambda *a: np.stack(a), *trees)


def _starting_blend(config: FieldConfig) -> Blend:
    """A declared mix holds the gates open. A field too small to show it goes row by row."""
    prior = config.blend
    if config.named_mix == "auto":
        return prior
    fixed, style_gate, style_bias = FIXED_RUN, GateStatistics(), HELD_OPEN
    if config.named_mix == "as_trained":
        fixed = Terms._make(prior.weights[0])
    if config.named_mix == "one_class":  # the second gate learns how sure more rows make a field
        fixed, style_bias = Terms(field_evidence=2), 0
        style_gate = GateStatistics(log_rows_per_class=0.3)
    return Blend.of(
        single=prior.single,
        fixed=fixed,
        free=Terms(),
        mix_gate=GateStatistics(),
        style_gate=style_gate,
        biases=(HELD_OPEN, style_bias),
        log_half_size=HELD_OPEN,
    )
