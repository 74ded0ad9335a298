"""Fits the whole regression model, with every setting chosen on held-out training fields."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from fieldjax.adapt.columns.views import show
from fieldjax.adapt.evidence import Pool
from fieldjax.adapt.moments import group_means, residuals
from fieldjax.adapt.regression.adaptation import SIGNS, TERMS, Adaptation, Reading
from fieldjax.adapt.regression.adaptation_fit import fit_gate, fit_weights
from fieldjax.adapt.regression.answers import explain_fields
from fieldjax.adapt.regression.config import RegressionConfig
from fieldjax.adapt.regression.effects import Effects
from fieldjax.adapt.regression.effects_fit import fit_effects
from fieldjax.adapt.regression.episodes import (
    NARROW,
    NARROW_SHARES,
    REGIMES,
    WHOLE,
    draw_episodes,
    with_random_folds,
)
from fieldjax.adapt.regression.model import RegressionModel, Rows, read
from fieldjax.adapt.regression.pooling import LEAST_ERROR, fit_pools
from fieldjax.adapt.regression.sources_fit import kinship_of, remember_sources
from fieldjax.adapt.regression.target import Target, bins_of, fit_target
from fieldjax.adapt.stages import over_fields, run, unpadded, views_of
from fieldjax.adapt.training.arguments import checked, with_targets
from fieldjax.adapt.training.episodes import Episodes
from fieldjax.adapt.training.evidence import fit_classifiers, held_out_scores
from fieldjax.adapt.training.hosts import shared_sample, with_whole_plan
from fieldjax.adapt.training.quantiles import surprises
from fieldjax.adapt.training.samples import Samples
from fieldjax.adapt.training.table import TrainingTable, training_table, without_copies
from fieldjax.core._batches import Fields
from fieldjax.core._devices import from_each_host

_DEFAULTS = RegressionConfig()
Learned = list[tuple[int, int]]  # the view, and the place in the config, of each that applies


class HeldOut(NamedTuple):
    """The rows of the validation episodes."""

    episodes: Episodes
    rows: Rows
    y: np.ndarray  # standard scores
    weights: np.ndarray  # the rows of one episode err together, so a long one's count for less
    is_whole: np.ndarray
    sources: int


def fit_field_regression(
    x: ArrayLike,
    y: ArrayLike,
    field: ArrayLike,
    config: RegressionConfig = _DEFAULTS,
    seed: int = 0,
    *,
    weights: ArrayLike | None = None,
    time: ArrayLike | None = None,
    evidence: ArrayLike | None = None,
) -> RegressionModel:
    """Learns a regressor of single rows, how far to adapt it, and how fields differ in the target.

    It loops on the host, so it cannot be traced. The arguments are those of `fit_field_model`, but:

    Args:
      y: [rows] finite numbers, in any units.
      evidence: [rows] predictions by a regressor of your own, each from a fit that did not see the
        row's field. `regress_field` then needs that regressor's too.
    """
    own, seed = with_targets(checked(x, y, field, weights, time, evidence)), from_each_host(seed)[0]
    ordered = config.ordered or own.time is not None
    data = shared_sample(own, np.zeros(len(own.y), np.int32), ordered)
    if not ordered and not np.ptp(data.field, 0).any():  # before the bins, which count rows
        data, _ = without_copies(data, data.y)
    embedding, table = training_table(data, bins_of(data.y), ordered, config.columns, seed)
    if len(table.y) < 2:
        raise ValueError("There is only 1 sample, or copies of it. Regression needs two at least.")
    table = with_whole_plan(with_random_folds(table), own)
    target = fit_target(np.sort(data.y), config.columns)
    views = table.plan.views if evidence is None else 1
    samples = Samples.of(table, views, config.columns, target.scores(table.given.y).astype("f4"))

    held_out, learned, pools = _hold_out(samples, target, config)
    adaptation, misses = _fit_adaptation(held_out, table, config)
    effects = _fit_effects(held_out, misses, table, config)
    styles, whole = group_means(table.x, table.field, table.field.max() + 1), held_out.is_whole
    standardised = pools[[view > 0 for view, _ in learned], 1:].sum(0)
    model = RegressionModel(
        embedding,
        target,
        samples.views,
        () if evidence is not None else _final_pools(samples, config, learned, pools),
        adaptation,
        effects,
        surprises=_surprises(held_out, misses, adaptation, effects, table),
        standardising=np.float32((standardised * adaptation.weights[0, [0, 2]]).max().clip(0)),
        usual_style=np.sqrt(np.mean(styles**2) + LEAST_ERROR, dtype="f4"),
        kinship=kinship_of(misses[whole], held_out.episodes.rows[whole], table),
        validation=_errors(held_out, misses, target) if table.has_fields else {},
        levels=table.levels,
        sources=None,
        plan=table.plan,
        ordered=ordered,
    )
    return replace(model, sources=remember_sources(model, own))


def _hold_out(
    samples: Samples, target: Target, config: RegressionConfig
) -> tuple[HeldOut, Learned, np.ndarray]:
    """The episodes, pooled by learners that lacked their folds, and the weights of those."""
    table, episodes = samples.table, draw_episodes(samples.table)
    assert samples.target is not None
    x, y = table.x[episodes.rows], samples.target[episodes.rows].astype(float)
    viewed, informative, votes = views_of(
        samples.views, x, table.seen[episodes.rows], episodes.fields
    )
    if table.given.evidence is None:
        learners = [learner for learner, _ in config.learners]
        by_view = held_out_scores(samples, learners, episodes.rows, viewed, 1)
        first = np.array([config.learners[k][1] for k in by_view[0]])
    else:
        by_view, first = [{0: target.scores(table.given.evidence[episodes.rows, None])}], np.ones(1)
    learned = [(view, k) for view, scores in enumerate(by_view) for k in scores]
    scores = np.hstack([by_view[view][k] for view, k in learned], dtype=float)
    if not np.isfinite(scores).all():
        raise ValueError("Training overflowed float32. Look for extreme values in x and y.")

    weights = (
        table.weights[episodes.rows] / np.sqrt(np.bincount(episodes.episode))[episodes.episode]
    )
    whole = episodes.regime == REGIMES.index(WHOLE)
    sources = len(np.unique(table.source[episodes.rows])) if table.has_fields else whole.sum()
    by_row = (a[whole] for a in (scores, y, weights, episodes.episode))
    pools = fit_pools(*by_row, first / first.sum(), sources, config.pools)  # type: ignore[call-arg]
    rows = Rows(
        x, informative, votes, (scores @ pools).astype(np.float32), None, episodes.links(table)
    )
    return HeldOut(episodes, rows, y, weights, whole, sources), learned, pools


def _final_pools(
    samples: Samples, config: RegressionConfig, learned: Learned, pools: np.ndarray
) -> tuple[Pool, ...]:
    """A learner without any weight is not fitted again."""

    def pool(view: int) -> Pool:
        kept = [at for at, (own, _) in enumerate(learned) if own == view and pools[at].any()]
        learners = [config.learners[learned[at][1]][0] for at in kept]
        fitted = fit_classifiers(samples(view, None), learners)
        return Pool(tuple(fitted), pools[kept], np.float32(0))

    return tuple(map(pool, range(len(samples.views))))


@over_fields
def _read(adaptation: Adaptation, rows: Rows, weights: Array) -> tuple:
    rows = unpadded(rows, weights)
    reading = read(adaptation, rows, show(rows.x, rows.weights, rows.votes, None), None)
    return reading.terms, reading[1:]


def _fit_adaptation(
    held_out: HeldOut, table: TrainingTable, config: RegressionConfig
) -> tuple[Adaptation, np.ndarray]:
    """And what it misses in each held-out row."""
    episodes, rows, whole = held_out.episodes, held_out.rows, held_out.is_whole
    field, misses = episodes.episode[whole], held_out.y - rows.pooled[:, 0]
    within = residuals(np.c_[rows.pooled[whole, 0], rows.x[whole]], field)
    usual = np.median(group_means(within**2, field, field.max() + 1), 0) + np.float32(1e-5)
    adaptation = Adaptation(
        usual_spread=usual[0],
        usual_variances=usual[1:],
        target_direction=(held_out.y[whole] @ within[:, 1:] / len(within)).astype(np.float32),
        gate=np.zeros(SIGNS, np.float32),
        weights=np.zeros((2, TERMS), np.float32),
    )
    if not table.has_fields:
        return adaptation, misses
    terms, by_episode = run(_read, adaptation, episodes.fields, rows, rows.x.shape[1])
    terms[:, 1] -= _training_means(held_out, table)
    reading, first = Reading(terms, *by_episode), np.unique(episodes.episode, return_index=True)[1]
    is_narrow = _are_narrow(held_out, table.field[episodes.rows[first]])
    gate = fit_gate(reading.signs, is_narrow, episodes.regime[first], config.adaptation)
    by_row = misses, episodes, held_out.weights, table.fold[episodes.rows]
    caution = config.adaptation.caution / held_out.sources
    weights, misses = fit_weights(reading, gate, *by_row, caution, config.adaptation)
    return replace(adaptation, gate=gate, weights=weights), misses


def _are_narrow(held_out: HeldOut, field: np.ndarray) -> np.ndarray:
    """Whether each episode's targets spread over as little of its `field`'s as a narrow cut."""
    episode = held_out.episodes.episode
    squares = residuals(held_out.y[:, None], episode)[:, 0] ** 2
    variance = np.bincount(episode, squares) / np.bincount(episode)
    wholes = np.unique(episode[held_out.is_whole])
    of_field = np.bincount(field[wholes], variance[wholes], field.max() + 1)
    return variance < NARROW_SHARES[1] ** 2 * of_field[field]


def _training_means(held_out: HeldOut, table: TrainingTable) -> np.ndarray:
    """For each held-out row, the mean target of the other folds.

    A level is shrunk toward that. The mean of all folds would leak the held-out field's own level.
    """
    fold, whole = table.fold[held_out.episodes.rows], held_out.is_whole
    weights = table.weights[held_out.episodes.rows] * whole
    totals, counts = np.bincount(fold, weights * held_out.y), np.bincount(fold, weights)
    others = (totals.sum() - totals) / (counts.sum() - counts + LEAST_ERROR)
    return (others - totals.sum() / counts.sum())[fold]


def _fit_effects(
    held_out: HeldOut, misses: np.ndarray, table: TrainingTable, config: RegressionConfig
) -> Effects:
    episodes, rows, some = held_out.episodes, held_out.rows, np.flatnonzero(held_out.is_whole)
    some = some[np.argsort(table.uniform(episodes.rows[some], 3))]
    given = rows.x[some], rows.pooled[some, 0], misses[some], table.weights[episodes.rows[some]]
    fields = Fields.numbered(episodes.episode[some]) if table.has_fields else None
    return fit_effects(given, fields, table.seed, config.effects)


def _surprises(
    held_out: HeldOut,
    misses: np.ndarray,
    adaptation: Adaptation,
    effects: Effects,
    table: TrainingTable,
) -> np.ndarray:
    """Intervals of this many standard deviations cover both whole fields and narrow ones."""
    episodes = held_out.episodes
    variance = explain_fields(adaptation, effects, held_out.rows, episodes.fields)[0].variance
    scores = abs(misses) / np.sqrt(variance)
    kinds = (episodes.regime == REGIMES.index(regime) for regime in (WHOLE, NARROW))
    each = [surprises(scores[k], episodes.take(k), table) for k in kinds if k.any()]
    return np.max(each, 0).astype(np.float32)


def _errors(held_out: HeldOut, misses: np.ndarray, target: Target) -> dict[str, dict[str, float]]:
    truth, regime = target.values(held_out.y), held_out.episodes.regime
    scores = {"adapted": held_out.y - misses, "single rows": held_out.rows.pooled[:, 0]}
    errors = {name: abs(target.values(s.clip(*target.span)) - truth) for name, s in scores.items()}
    return {
        REGIMES[k].name: {name: float(e[regime == k].mean()) for name, e in errors.items()}
        for k in np.unique(regime)
    }
