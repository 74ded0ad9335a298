"""What is read off the regressor's answer: intervals, diagnostics, cleaned rows and suggestions."""

from dataclasses import replace

import numpy as np

from fieldjax.core._groups import group_sums
from fieldjax.regress._adaptation import size_trust
from fieldjax.regress._pipeline import Regression, RegressionModel
from fieldjax.regress._stats import TargetStats, pass_on_effects
from fieldjax.sources._episodes import quantile_at
from fieldjax.sources._fields import batched, view_rows
from fieldjax.sources._profiles import summarise_table
from fieldjax.sources._tables import NewTable, Part, map_table, unknown_rows

_CANDIDATES = 512  # rows of a field, among which some are suggested


def predictions(model: RegressionModel, found: Regression, known: np.ndarray) -> np.ndarray:
    """In the target's units, with the `known` targets in their rows."""
    target = model.target
    values = target.bounded(target.values(target.clip(found.mean)), is_signed=found.is_signed)
    return np.where(np.isnan(known), values, known)


def prediction_intervals(
    model: RegressionModel, found: Regression, known: np.ndarray, *, coverage: float
) -> np.ndarray:
    """[rows, 2]. They reach the bounds where too few rows were held out to show that `coverage`."""
    target, reach = model.target, np.zeros(2)
    if target.scale:
        deviations = quantile_at(model.residual_quantiles, coverage)
        reach = np.outer(deviations * np.sqrt(found.variance), [-1, 1])
    ends = target.around(target.clip(found.mean)[:, None], reach)
    ends = target.bounded(ends, is_signed=found.is_signed[:, None])
    return np.where(np.isnan(known)[:, None], ends, known[:, None])


def target_sibling_stats(model: RegressionModel, table: NewTable) -> TargetStats:
    """What each field says about its source. Each keeps its own level, so that is left out."""
    assert table.fields is not None
    stats = summarise_table(model, table, table.fields)
    if (effects := stats.effects) is None:
        return stats
    effects = replace(effects, levels=0 * effects.ones, ones=0 * effects.ones)
    to_source = float(model.within_source_correlation) ** 0.5
    return replace(stats, effects=pass_on_effects(effects, to_source))


def target_diagnostics(model: RegressionModel, table: NewTable) -> dict[str, np.ndarray]:
    """The columns of `diagnose`, by row. Changes are in the target's units."""

    def read(part: Part, found: Regression) -> dict[str, np.ndarray]:
        assert part.fields is not None
        rows, field, target = part.rows, part.fields.of_row, model.target
        steps = target.clip(np.cumsum([rows.scores[:, 0], found.change, found.effect], 0))
        change, offset = np.diff(target.values(steps), axis=0)
        styles = group_sums(rows.distinct_weights[:, None] * rows.x, field, field.max() + 1)
        styles /= np.bincount(field, rows.distinct_weights)[:, None]
        size = np.sqrt((styles**2).mean(1))[field] / model.usual_style
        return {
            "style_size": size,
            "narrow": found.narrow,
            "change": abs(change),
            "offset": offset,
            "prediction": target.values(steps[-1]),
        }

    by_row = map_table(model, table, read, extras=("change", "effect", "narrow"))
    return by_row | {"known": table.is_known}


def without_gains(model: RegressionModel, table: NewTable) -> np.ndarray:
    """`Embedding.filled_scores`, standardised in each field as far as its answers rest on that."""

    def read(part: Part, found: Regression) -> np.ndarray:
        assert part.fields is not None
        run = batched(part.fields, width=model.width)
        _, viewed = view_rows(model.views, part.rows, part.earlier, run)
        share = np.minimum(model.standardising * size_trust(found.size) * (1 - found.narrow), 1)
        return share[:, None] * (viewed[:, len(model.views) - 1] - part.rows.x)

    embedding, moves = model.embedding, map_table(model, table, read, extras=("size", "narrow"))
    scores = embedding.filled_scores(table.x)
    scores[:, embedding.kept] += moves if embedding.axes is None else moves @ embedding.axes.T
    return scores


def rows_to_measure(model: RegressionModel, table: NewTable, n: int) -> np.ndarray:
    """For each field in turn, the `n` unknown rows whose targets would teach it the most."""
    doubts = map_table(model, table, lambda _, found: found.doubts, extras=["doubts"])
    candidates = (rows for rows, _ in unknown_rows(table, most=max(_CANDIDATES, n)))
    noise = model.effects.noise
    return np.concatenate([rows[_most_telling(doubts[rows] / noise, n)] for rows in candidates])


def _most_telling(doubts: np.ndarray, n: int) -> np.ndarray:
    """One at a time, the row that takes the most from the variances of all (A-optimal design)."""
    covariance, chosen = doubts.astype(float) @ doubts.T, np.zeros(min(n, len(doubts)), int)
    for k in range(len(chosen)):
        variances = np.diagonal(covariance) + 1
        worth = (covariance**2).sum(1) / variances
        worth[chosen[:k]] = -1
        chosen[k] = best = worth.argmax()
        covariance = covariance - np.outer(covariance[best], covariance[best]) / variances[best]
    return chosen
