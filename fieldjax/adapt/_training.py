"""Fits the whole model, with every setting chosen on held-out training fields."""

import dataclasses
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fieldjax.adapt._blend import Blend, starting_blend
from fieldjax.adapt._blend_fit import FLOOR, Objective, ValidationRows, fit_blend, fit_single
from fieldjax.adapt._candidates import MANY_CLASSES
from fieldjax.adapt._chain_fit import fit_chain, untried_chain
from fieldjax.adapt._config import FieldConfig
from fieldjax.adapt._episodes import REGIMES, Episodes, draw_episodes, ordered_episodes
from fieldjax.adapt._evidence import suits_numpy
from fieldjax.adapt._evidence_fit import EvidenceFitter
from fieldjax.adapt._explanation import Explanation
from fieldjax.adapt._folds import FoldFitter, with_style_weights
from fieldjax.adapt._hypotheses import VIEWS, Adapter
from fieldjax.adapt._markov import Chain
from fieldjax.adapt._model import FieldModel
from fieldjax.adapt._table import TrainingTable, checked, training_table
from fieldjax.adapt._trust import Trust, fit_trust
from fieldjax.adapt._validation import Validator
from fieldjax.core._arrays import numpy_if
from fieldjax.core._threads import in_threads, one_blas_thread

_BLEND_ROWS = 768  # of each regime, about, and three times as many of whole fields
_LEAST_GAIN = 0.02  # of the log loss of single rows
_UNEVEN = 3.0  # dispersion, from which the training fields plainly have mixes of their own
_UNVALIDATED_STYLE_WEIGHT = 0.4
_DEFAULTS = FieldConfig()


class _Choices(NamedTuple):
    """What validation settled."""

    style_weights: np.ndarray | float
    blend: Blend
    chain: Chain | None
    helps: bool
    errors: dict[str, dict[str, float]]
    trust: Trust | None


def fit_field_model(
    x: ArrayLike,
    y: ArrayLike,
    field: ArrayLike,
    config: FieldConfig = _DEFAULTS,
    seed: int = 0,
    *,
    weights: ArrayLike | None = None,
    time: ArrayLike | None = None,
    evidence: ArrayLike | None = None,
) -> FieldModel:
    """Learns the evidence, the style prior and the label priors, and how far to trust each.

    It loops on the host, so it cannot be traced. The order of the rows plays no part unless
    `config.ordered` is set or `time` is given.

    Args:
      x: [rows, features] in any units, with NaN for missing cells.
      y: [rows] class numbers, from 0.
      field: [rows] field numbers, from 0.
      config: the settings.
      seed: of the folds, the validation episodes and the samples of rows.
      weights: [rows]. A row of weight 0 is as if absent.
      time: [rows] numbers that order each field's rows. A long gap breaks the chain.
      evidence: [rows, classes] log probabilities from a classifier of your own, each from a fit
        that did not see the row's field. `classify_field` then needs that classifier's too.
    """
    data = checked(x, y, field, weights, time, evidence)
    classes = int(data.y.max()) + 1
    mix, log_class_weights = config.declared_mix(classes), config.log_weights(classes)
    embedding, table, class_means = training_table(data, config.ordered, seed)
    views = len(VIEWS) if table.has_fields and mix is None and classes < MANY_CLASSES else 1
    declared = mix is not None or config.class_mix == "as_trained"
    start = starting_blend(classes, views, declared, table.balance)
    episodes = draw_episodes(
        table, list(REGIMES) if table.has_fields and not declared else ["whole"]
    )

    # Validation takes a bounded sample, on which compiling would cost more than it saves.
    is_bounded = suits_numpy(classes, config.learners)
    with one_blas_thread(), numpy_if(is_bounded):
        fitter = FoldFitter(table, views)
        *adapters, adapter = in_threads(fitter.adapter, [*range(table.folds), None])
        sources = EvidenceFitter(fitter, config.learners)
        if episodes:
            validator = Validator(episodes, sources)
            chosen = _choose(validator, sources, adapters, start, config.style_weights)
        else:
            chain = None if table.links is None else untried_chain(table)
            chosen = _Choices(_UNVALIDATED_STYLE_WEIGHT, start, chain, False, {}, None)
    with numpy_if(is_bounded):  # with all of BLAS's threads, for the largest kernels
        pools = sources.final()

    # The declared mix enters only now, because the validation episodes have the training mix.
    fixed = adapter.mix if mix is None else np.maximum(mix, 1e-9).astype(np.float32)
    adapter = with_style_weights(adapter, chosen.style_weights)
    adapter = dataclasses.replace(adapter, mix=fixed, chain=chosen.chain)
    adapts = np.array(mix is not None or chosen.helps)  # the training fields need not confirm a mix
    parts = embedding, fitter.reference, pools, sources.calibration, adapter, chosen.blend, adapts
    return FieldModel(*parts, log_class_weights, class_means, chosen.trust, chosen.errors)


def _choose(
    validator: Validator,
    sources: EvidenceFitter,
    adapters: list[Adapter],
    start: Blend,
    grid: tuple,
) -> _Choices:
    """The style weights, then the blend, and then the chain: so order changes neither of those."""
    table, episodes = sources.table, validator.episodes
    grid = grid if table.has_fields else (_UNVALIDATED_STYLE_WEIGHT,)
    style_weights = validator.style_weights(adapters, start.names, grid)
    adapters = [with_style_weights(adapter, style_weights) for adapter in adapters]
    found = validator.explain(adapters, start.names)
    sample = _validation_rows(found, episodes, table, start, _BLEND_ROWS)
    if table.has_fields:
        blend = fit_blend(start, sample)
    else:
        blend = dataclasses.replace(start, single=fit_single(start, sample))

    rows = _validation_rows(found, episodes, table, start, np.inf)
    objective = Objective(blend.single, rows)
    adapted, plain = objective.probabilities(blend), objective.plain_probabilities
    errors, helps = _judge(adapted, plain, rows.regimes, table.dispersion)
    errors, helps = (errors, helps) if table.has_fields else ({}, False)
    trust = fit_trust(adapted if helps else plain, plain, found.strangeness, episodes, table)
    if table.links is None:
        return _Choices(style_weights, blend, None, helps, errors, trust)

    recordings = Validator(ordered_episodes(table), sources)
    chain, p, strangeness = fit_chain(recordings, adapters, blend, helps, table)
    in_order = fit_trust(p, p, strangeness, recordings.episodes, table)
    # A new field may turn out to have no order, so sets must cover both cases.
    least = np.minimum(trust.adapted, in_order.adapted)
    trust = dataclasses.replace(in_order, adapted=least, single=trust.single)
    return _Choices(style_weights, blend, chain, helps, errors, trust)


def _validation_rows(
    found: Explanation, episodes: Episodes, table: TrainingTable, blend: Blend, most: float
) -> ValidationRows:
    """A sample of about `most` rows of each regime."""
    episode, stakes = episodes.fields.of_row, np.array([r.stake for r in REGIMES.values()], "f4")
    regime, statistics = episodes.regimes[episode], np.array(found.statistics)
    # Thinning makes every uneven field a small one. Real ones may be large, so some pose as such.
    posing = episode % 6 < 6 * np.array([r.posing for r in REGIMES.values()])[regime]
    statistics[posing, blend.statistics.index("size")] = 0
    share = most * stakes.clip(1, 3)[regime] / np.bincount(regime)[regime]
    kept = (table.uniform(episodes.rows, 2) + episode * np.sqrt(2)) % 1 < share
    # The rows of one field err together, so a long one counts for less than its length.
    say = table.weights[episodes.rows] / np.sqrt(episodes.fields.sizes, dtype="f4")[episode]
    weights = (regime[kept] == np.arange(len(REGIMES))[:, None]) * say[kept]
    weights /= np.maximum(weights.sum(1, keepdims=True), 1e-12)
    by_row = statistics[kept], found.size[kept], found.fullness[kept], found.strangeness[kept]
    some = Explanation(found.terms[:, kept], *by_row, found.info)
    stakes[0] *= 1 + table.balance  # new fields will likely follow the same plan
    return ValidationRows(some, weights, stakes, len(np.unique(episodes.sources)))


def _judge(
    adapted: np.ndarray, plain: np.ndarray, regimes: np.ndarray, dispersion: float
) -> tuple[dict[str, dict[str, float]], bool]:
    """The errors in each regime, and whether adapting pays."""
    wrong = {"adapted": adapted.argmax(0) > 0, "single rows": plain.argmax(0) > 0}
    errors = {
        name: {method: float(weights @ rows) for method, rows in wrong.items()}
        for name, weights in zip(REGIMES, regimes, strict=True)
        if weights.any()
    }
    # Where fields have mixes of their own, new ones may well be skewed.
    weights = regimes.sum(0) if dispersion > _UNEVEN else regimes[0]
    fewer = weights @ wrong["adapted"] <= weights @ wrong["single rows"]
    after, before = (weights @ -np.log(p[0] + FLOOR) for p in (adapted, plain))
    surer = before - after > _LEAST_GAIN * abs(before)
    return errors, bool(fewer and surer)
