"""Fits the regressor, with every setting chosen on held-out training fields."""

import dataclasses
import functools
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from fieldjax.core._batches import Fields
from fieldjax.core._devices import from_each_host, from_first_host, summed
from fieldjax.core._groups import group_means
from fieldjax.learners._gaussian_process import fit_kernel_regression, fit_linear_regression
from fieldjax.learners._learner import Learner, Pool
from fieldjax.learners._trees import fit_boosted_trees, fit_regression_trees
from fieldjax.learners._views import fit_views
from fieldjax.regress._adaptation_fit import fit_adaptation
from fieldjax.regress._effects_fit import fit_effects, fit_source_correlation
from fieldjax.regress._pipeline import RegressionModel, add_parts, zero_score
from fieldjax.regress._pool_fit import LEAST_ERROR, fit_score_weights
from fieldjax.regress._regimes import (
    NARROW_RANGE,
    TARGET_REGIMES,
    WHOLE_RANGE,
    independent_units,
    target_episodes,
)
from fieldjax.regress._stats import TargetStats
from fieldjax.regress._target import Bounds, Target, bins_of, fit_target
from fieldjax.sources._arguments import TrainingData, check_regression, check_training_data
from fieldjax.sources._episodes import Episodes, residual_quantiles
from fieldjax.sources._fields import FieldRows, batched
from fieldjax.sources._hosts import shared_sample, sources_of, with_whole_plan
from fieldjax.sources._profiles import summarise_table
from fieldjax.sources._samples import Samples, held_out_scores
from fieldjax.sources._tables import NewTable
from fieldjax.sources._training_table import training_table, without_copies

_MOST_NUMBERS = 2**22  # in the training sources' profiles together


@dataclasses.dataclass(frozen=True)
class RegressionConfig:
    """The settings of `fit_field_regression`. All else is chosen on held-out training fields.

    Attributes:
      ordered: whether each field's rows come in time order.
      learners: the base regressors. Each is a `Learner` whose model has one output, with a weight
        above 0 that held-out fields then revise. The default is two kernel regressions, ridge
        regression, extra trees and boosted trees. The trees start with most of the weight, as they
        never leave the range of the targets.
      bounds: the least and the greatest possible target, each of which may be None. By default, a
        target that is never negative in training stays so, unless a known target is negative.
    """

    ordered: bool = False
    learners: tuple[tuple[Learner, float], ...] = (
        (fit_kernel_regression, 0.25),
        (functools.partial(fit_kernel_regression, within_fields=False), 0.25),
        (fit_linear_regression, 0.1),
        (fit_regression_trees, 3.0),
        (fit_boosted_trees, 3.0),
    )
    bounds: Bounds = None


_DEFAULT_CONFIG = RegressionConfig()


def fit_field_regression(
    x: ArrayLike,
    y: ArrayLike,
    field: ArrayLike,
    config: RegressionConfig = _DEFAULT_CONFIG,
    seed: int = 0,
    *,
    weights: ArrayLike | None = None,
    time: ArrayLike | None = None,
    evidence: ArrayLike | None = None,
) -> RegressionModel:
    """Learns a regressor of single rows, how far to adapt it, and how fields differ in the target.

    This is what `FieldRegressor.fit` calls. It loops on the host, so it cannot be traced.

    Args:
      x: [rows, features] in any units, with NaN for missing cells.
      y: [rows] finite targets, in any units.
      field: [rows] field numbers from 0, or [rows, levels] with the outermost level first.
      config: the settings, and any learners of your own.
      seed: of the validation episodes, the samples of rows and the trees.
      weights: [rows] sample weights. A row of weight 0 is as if absent.
      time: [rows] numbers that order each field's rows. A long gap breaks the sequence.
      evidence: [rows] predictions by a regressor of your own, each from a fit that did not see the
        row's field. `regress_field` then needs that regressor's too.

    Returns:
      The model, for `regress_field`.

    Raises:
      ValueError: if an argument has the wrong shape or is not finite, or there is only one row.
    """
    own = check_training_data(x, y, field, weights=weights, time=time, evidence=evidence)
    own, ordered = check_regression(own), config.ordered or own.time is not None
    data = shared_sample(own, np.zeros(len(own.y), np.int32), ordered=ordered)
    if not ordered and not np.ptp(data.field, 0).any():  # before the bins, which count rows
        data, _ = without_copies(data, data.y)
    seed = from_each_host(seed)[0]
    embedding, table = training_table(data, bins_of(data.y), ordered=ordered, seed=seed)
    if len(table.y) < 2:
        raise ValueError("There is only 1 sample, or copies of it. Regression needs two at least.")
    # Folds are random. Holding out clusters of fields would test extrapolation, at which a
    # regressor can be many times worse, and its weights and intervals would then be for that.
    table = with_whole_plan(replace(table, fold=table.source % table.plan.folds), own)
    target = fit_target(np.sort(data.y), config.bounds)
    count = table.plan.views if evidence is None else 1
    views = fit_views(table.x, table.y, table.field, count=count)
    scores = target.scores(table.given.y).astype("f4")
    samples, episodes = Samples.of(table, views, scores), target_episodes(table)

    truth = scores[episodes.rows].astype(float)
    rows, pool_weights = _score_target_episodes(samples, episodes, truth, target, config)
    adaptation, errors = fit_adaptation(rows, truth, episodes, table)
    effects = fit_effects(rows, errors, episodes, table)
    run = batched(episodes.fields, width=effects.size)
    deviations = np.sqrt(
        run(add_parts, (adaptation, effects, zero_score(target)), rows)[0].variance
    )
    quantiles = residual_quantiles(
        abs(errors) / deviations, episodes, table, regimes=[WHOLE_RANGE, NARROW_RANGE]
    )
    standardised = sum((w[1:] for view in pool_weights[1:] for w in view.values()), np.zeros(2))
    styles = group_means(table.x, table.field, table.field.max() + 1)
    predicted = {"adapted": truth - errors, "single rows": rows.scores[:, 0]}
    model = RegressionModel(
        embedding=embedding,
        target=target,
        views=views,
        evidence=_fit_pools(samples, config, pool_weights) if evidence is None else (),
        adaptation=adaptation,
        effects=effects,
        residual_quantiles=quantiles.astype(np.float32),
        standardising=np.float32((standardised * adaptation.weights[0, [0, 2]]).max().clip(0)),
        usual_style=np.sqrt(np.mean(styles**2) + LEAST_ERROR, dtype="f4"),
        within_source_correlation=fit_source_correlation(errors, episodes, table),
        validation=_absolute_errors(predicted, truth, episodes, target) if table.has_fields else {},
        levels=table.levels,
        sources=None,
        plan=table.plan,
        ordered=ordered,
    )
    model = from_first_host(model)
    return replace(model, sources=_source_stats(model, own))


def _score_target_episodes(
    samples: Samples,
    episodes: Episodes,
    truth: np.ndarray,
    target: Target,
    config: RegressionConfig,
) -> tuple[FieldRows, list[dict[int, np.ndarray]]]:
    """The episodes' rows, scored by learners that lacked their folds.

    Also, for each view, the three weights of each learner that applies, by its position.
    """
    table = samples.table
    rows, viewed = episodes.view(table, samples.views)
    if table.given.evidence is None:
        learners = [learner for learner, _ in config.learners]
        by_view = held_out_scores(samples, learners, rows=episodes.rows, viewed=viewed, outputs=1)
        first = np.array([config.learners[k][1] for k in by_view[0]])
    else:
        by_view, first = [{0: target.scores(table.given.evidence[episodes.rows, None])}], np.ones(1)
    scores = np.hstack([column for view in by_view for column in view.values()], dtype=float)
    if not np.isfinite(scores).all():
        raise ValueError("Training overflowed float32. Look for extreme values in x and y.")
    whole = episodes.of(WHOLE_RANGE)
    weights = fit_score_weights(
        scores[whole],
        truth[whole],
        weights=episodes.weights(table)[whole],
        field=episodes.episode[whole],
        first=first / first.sum(),
        sources=independent_units(episodes, table),
    )
    weights = from_first_host(weights)  # so that all hosts keep the same learners
    in_turn = iter(weights)
    by_learner = [{k: next(in_turn) for k in view} for view in by_view]
    return rows._replace(scores=(scores @ weights).astype(np.float32)), by_learner


def _fit_pools(
    samples: Samples, config: RegressionConfig, weights: list[dict[int, np.ndarray]]
) -> tuple[Pool, ...]:
    """Fits the learners to all rows, but for those that got no weight."""
    pools = []
    for view, by_learner in enumerate(weights):
        sample, kept = samples(view, None), {k: w for k, w in by_learner.items() if w.any()}
        fitted = [config.learners[k][0](sample) for k in kept]
        pool = Pool(
            classifiers=tuple(model for model in fitted if model is not None),
            weights=np.array(list(kept.values()), np.float32).reshape(-1, 3),
            bias=np.float32(0),
        )
        pools.append(pool)
    return tuple(pools)


def _absolute_errors(
    predicted: dict[str, np.ndarray], truth: np.ndarray, episodes: Episodes, target: Target
) -> dict[str, dict[str, float]]:
    """The mean of each method in each regime, in the target's units."""
    errors = {
        method: abs(target.values(target.clip(scores)) - target.values(truth))
        for method, scores in predicted.items()
    }
    return {
        regime.name: {method: float(e[episodes.of(regime)].mean()) for method, e in errors.items()}
        for regime in TARGET_REGIMES
        if episodes.of(regime).any()
    }


def _source_stats(model: RegressionModel, own: TrainingData) -> TargetStats | None:
    """Of each training source, stacked. Their effects are what the final model still misses."""
    sources = sources_of(own)
    if not 1 < len(sources.ids) <= _MOST_NUMBERS / model.effects.size**2:
        return None

    def standardise(values: np.ndarray) -> np.ndarray:
        return model.target.scores(values).astype(np.float32)

    table = NewTable(
        x=own.x,
        fields=Fields.numbered(sources.of_row),
        known=standardise(own.y),
        time=own.time,
        evidence=None if own.evidence is None else standardise(own.evidence[:, None]),
        level_ids=own.field,
    )
    return summed(summarise_table(model, table, by=sources))
