"""Fits the whole model, with every setting chosen on held-out training fields."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fieldjax.adapt._blend import Blend, starting_blend
from fieldjax.adapt._blend_fit import Objective, ValidationRows, fit_blend, fit_single
from fieldjax.adapt._candidates import MANY_CLASSES
from fieldjax.adapt._config import FieldConfig
from fieldjax.adapt._episodes import REGIMES, Episodes, draw_episodes
from fieldjax.adapt._evidence import Evidence
from fieldjax.adapt._folds import FoldFitter, with_settings
from fieldjax.adapt._model import FieldModel
from fieldjax.adapt._table import TrainingTable, checked, training_table
from fieldjax.adapt._trust import Trust, fit_trust
from fieldjax.adapt._validation import Validator
from fieldjax.core._batches import in_threads

_BLEND_ROWS = 768  # of each regime, at most
_LEAST_GAIN = 0.02  # of the probability that single rows give to wrong classes
_UNEVEN = 3.0  # dispersion, from which the training fields plainly have mixes of their own
_UNVALIDATED_SHARPNESS, _UNVALIDATED_STYLE_WEIGHT = 5.0, 0.4


@dataclasses.dataclass(frozen=True)
class _Choices:
    """What validation settled."""

    learners: list[list]  # for each view
    pools: list[Evidence]  # for each view, without their classifiers
    calibration: Evidence | None
    settings: dict[str, Any]
    blend: Blend
    helps: bool = False
    errors: dict[str, dict[str, float]] = dataclasses.field(default_factory=dict)
    trust: Trust | None = None


def fit_field_model(
    x: ArrayLike,
    y: ArrayLike,
    field: ArrayLike,
    config: FieldConfig = FieldConfig(),  # noqa: B008 (it is frozen)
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
    adaptive = data.field.min() < data.field.max()
    fitter = FoldFitter(
        table, views=3 if adaptive and mix is None and classes < MANY_CLASSES else 1
    )
    declared = not isinstance(config.class_mix, str) or config.class_mix == "as_trained"
    choices = _choose(fitter, config, declared, adaptive)

    def fit_view(view: int) -> Evidence:
        fitted = (fitter.classifier(learner, view, None) for learner in choices.learners[view])
        return dataclasses.replace(choices.pools[view], classifiers=tuple(fitted))

    pools = tuple(in_threads(fit_view, range(len(choices.pools))))
    adapter = with_settings(fitter.adapter(None), **choices.settings)
    if mix is not None:  # only now, because the validation episodes have the training mix
        adapter = dataclasses.replace(adapter, mix=np.maximum(mix, 1e-9).astype(np.float32))
    # A declared mix is knowledge that the training fields need not confirm.
    adapts = np.array(mix is not None or choices.helps)
    parts = embedding, fitter.reference, pools, choices.calibration, adapter, choices.blend, adapts
    return FieldModel(*parts, log_class_weights, class_means, choices.trust, choices.errors)


def _choose(fitter: FoldFitter, config: FieldConfig, declared: bool, adaptive: bool) -> _Choices:
    table, views = fitter.table, fitter.reference.views
    start = starting_blend(views, table.links is not None, declared)
    episodes = draw_episodes(table, list(REGIMES) if adaptive and not declared else ["whole"])
    own_views = range(views if table.evidence is None else 0)
    if episodes is None:
        pool = Evidence((), np.float32([_UNVALIDATED_SHARPNESS]), np.zeros_like(table.mix))
        learners, settings = list(config.learners[:1]), {"style_weights": _UNVALIDATED_STYLE_WEIGHT}
        return _Choices([learners] * len(own_views), [pool] * len(own_views), None, settings, start)

    validator = Validator(fitter, episodes, start.names)
    chosen = [validator.choose_evidence(config.learners, view) for view in own_views]
    calibration = None if table.evidence is None else validator.calibrate(table.evidence)
    settings = validator.choose_settings(
        config.style_weights if adaptive else (_UNVALIDATED_STYLE_WEIGHT,)
    )
    found = validator.explain(np.ones(len(episodes.rows), bool), **settings)
    if not np.isfinite(found.terms).all():
        raise ValueError("Training overflowed float32. Look for extreme values in the features.")
    sample = _validation_rows(found, episodes, table, start, _BLEND_ROWS)
    if adaptive:
        blend = fit_blend(start, sample)
    else:
        blend = dataclasses.replace(start, single=fit_single(start, sample))

    rows = _validation_rows(found, episodes, table, start, None)
    objective = Objective(blend.single, rows)
    adapted, plain = objective.probabilities(blend), objective.plain_probabilities
    errors, helps = (
        _judge(adapted, plain, rows.regimes, fitter.dispersion) if adaptive else ({}, False)
    )
    trust = fit_trust(adapted if helps else plain, plain, found.misfit, episodes, table)
    learners, pools = [kept for kept, _ in chosen], [pool for _, pool in chosen]
    return _Choices(learners, pools, calibration, settings, blend, helps, errors, trust)


def _validation_rows(
    found: Any, episodes: Episodes, table: TrainingTable, blend: Blend, most: int | None
) -> ValidationRows:
    """About `most` rows of each regime, and three times as many of whole fields."""
    episode, stakes = episodes.fields.of_row, np.float32([r.stake for r in REGIMES.values()])
    regime, statistics = episodes.regimes[episode], found.statistics.copy()
    # Thinning makes every uneven field a small one. Real ones may be large, so some pose as such.
    posing = episode % 6 < 6 * np.array([r.posing for r in REGIMES.values()])[regime]
    statistics[posing, blend.statistics.index("size")] = 0
    kept = np.arange(len(regime))
    if most:
        share = most * stakes.clip(1, 3)[regime] / np.bincount(regime)[regime]
        kept = kept[(table.uniform(episodes.rows, 2) + episode * 0.618) % 1 < share]
    weights = (regime[kept] == np.arange(len(REGIMES))[:, None]) * table.weights[
        episodes.rows[kept]
    ]
    weights /= np.sqrt(episodes.fields.sizes, dtype="f4")[
        episode[kept]
    ]  # rows of one field err together
    weights /= np.maximum(weights.sum(1, keepdims=True), 1e-12)
    by_row = {"statistics": statistics, "size": found.size, "fullness": found.fullness}
    found = found._replace(terms=found.terms[:, kept], **{k: a[kept] for k, a in by_row.items()})
    return ValidationRows(found, weights, stakes, len(np.unique(episodes.sources)))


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
    surer = weights @ (adapted[0] - plain[0]) > _LEAST_GAIN * weights @ (1 - plain[0])
    return errors, bool(fewer and surer)
