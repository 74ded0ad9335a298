"""Classifies validation episodes as new fields will be classified."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from fieldjax.adapt.blend import Reading
from fieldjax.adapt.blend.fit import HeldOutRows
from fieldjax.adapt.known import KNOWN, fit_locality
from fieldjax.adapt.model import Adapter, Answer, Rows, Verdict
from fieldjax.adapt.moments import numbered
from fieldjax.adapt.stages import explain_fields
from fieldjax.adapt.training.episodes import REGIMES, WHOLE, Episodes
from fieldjax.adapt.training.evidence import excluded, truth_first
from fieldjax.adapt.training.table import TrainingTable
from fieldjax.core._batches import Fields, place, take
from fieldjax.core._progress import progress

ROWS, RIVALS = 8192, 5  # that the blend is fitted to. One size means one program for all tables.
_LOCAL_FIELDS = 12  # that show how far errors come in clumps
_LEAST_GAIN = 0.02  # of the log loss of single rows
_LEAST_LOSS = 0.03  # below which held-out fields are too easy to show a gain
_UNEVEN = 3.0  # dispersion, from which the training fields plainly have mixes of their own


class Read(NamedTuple):
    """What the blend reads of each row, with its true class first."""

    terms: np.ndarray  # [rows, terms, candidates]
    statistics: np.ndarray
    size: np.ndarray
    fullness: np.ndarray
    strangeness: np.ndarray
    listed: np.ndarray  # whether the true class is on the row's shortlist
    episode: np.ndarray  # the id of the row's field


def _readings(answer: Answer, verdict: Verdict) -> tuple:
    by_row = verdict.reading.terms.transpose(0, 3, 1, 2), answer.strangeness, verdict.among
    return by_row, verdict.reading._replace(terms=None)


def read(adapter: Adapter, rows: Rows, fields: Fields, y: np.ndarray) -> Read:
    (terms, strangeness, among), by_field = explain_fields(adapter, rows, fields, _readings)
    if not np.isfinite(terms).all():
        raise ValueError("Training overflowed float32. Look for extreme values in x.")
    is_true = getattr(among, "lists", np.arange(terms.shape[2])) == y[:, None]
    truth = np.where(is_true.any(1), is_true.argmax(1), terms.shape[2] - 1)
    strength = np.einsum("ht,ntc->hnc", adapter.blend.weights, terms).max(0)
    terms = np.take_along_axis(terms, truth_first(strength, truth, RIVALS)[:, None], 2)
    statistics, size, fullness = take(by_field[1:], fields.of_row)
    return Read(
        terms, statistics, size, fullness, strangeness, is_true.any(1), fields.ids[fields.of_row]
    )


def _answer(answer: Answer, verdict: Verdict) -> tuple:
    return answer, ()


def answered(adapter: Adapter, rows: Rows, fields: Fields, y: np.ndarray) -> Answer:
    return explain_fields(adapter, rows, fields, _answer)[0]


def by_fold(
    stage: Any,
    adapters: Mapping[int, Adapter],
    rows: Rows | tuple[Rows, Answer],
    episodes: Episodes,
    table: TrainingTable,
) -> Any:
    """`stage(adapter, rows, fields, y)` for each episode, under the adapter of its own fold."""
    first = episodes.fields.first  # a pooled one spans several folds
    whole, folds = None, table.fold[episodes.rows[first]][episodes.episode]
    for fold in progress(np.unique(folds), "Validation"):
        own = np.flatnonzero(folds == fold)
        some = episodes.take(own)
        given = rows if len(own) == len(folds) else take(rows, own)
        found = stage(adapters[fold], given, some.fields, table.y[some.rows])
        whole = place(whole, len(folds), own, found)
    return whole


def locality(
    adapters: Mapping[int, Adapter], rows: Rows, episodes: Episodes, table: TrainingTable
) -> np.float32:
    """From the first few episodes, which are whole fields of different sources."""

    def shown(own: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        some, given = episodes.take(own), take(rows, own)
        adapter, y = adapters[table.fold[some.rows[0]]], table.y[some.rows]
        log_p = answered(adapter, given, some.fields, y).log_probabilities
        kept = slice(None, None, len(own) // KNOWN.most_rows + 1)
        return given.x[kept] @ adapter.geometry.basis, log_p[kept].copy(), y[kept]

    is_whole = episodes.of(WHOLE)
    first = episodes.fields.rows()[:_LOCAL_FIELDS]
    return fit_locality(shown(own) for own in first if is_whole[own[0]])


def sample_of(episodes: Episodes, table: TrainingTable) -> tuple[np.ndarray, np.ndarray]:
    """Up to `ROWS` places among the episodes' rows, by the regimes' stakes, and their weights.

    The rows of one episode err together, so a long one counts for less than its length.
    """
    lengths, stakes = (
        np.bincount(episodes.episode)[episodes.episode],
        np.array([r.stake for r in REGIMES]),
    )
    weights = table.weights[episodes.rows] / np.sqrt(lengths)
    wanted = (stakes / np.maximum(np.bincount(episodes.regime, lengths**-0.5, len(stakes)), 1))[
        episodes.regime
    ] / np.sqrt(lengths)
    turns = ((table.uniform(episodes.rows, 2) + episodes.episode * np.sqrt(2)) % 1) / wanted
    kept = np.argsort(turns)[:ROWS]
    chance = np.minimum(wanted * turns[kept[-1]], 1) if len(turns) > ROWS else np.ones(len(turns))
    return kept, (weights / chance)[kept]


def held_out_rows(
    found: Read, regime: np.ndarray, weights: np.ndarray, classes: int, fields: int
) -> HeldOutRows:
    """Padded to `ROWS`."""
    padding = -len(regime) % ROWS
    some = take(found, np.arange(len(regime) + padding) % len(regime))
    regimes = (regime == np.arange(len(REGIMES))[:, None]) * weights * found.listed
    regimes = np.pad(regimes / (regimes.sum(1, keepdims=True) + 1e-12), [(0, 0), (0, padding)])
    stakes = _stakes(regimes)
    reading = Reading(some.terms.transpose(1, 2, 0), some.statistics.T, some.size, some.fullness)
    episode = numbered(np.c_[some.episode, np.pad(regime, (0, padding))])
    rows = HeldOutRows(reading, excluded(classes, RIVALS), regimes, stakes, episode, fields)
    return jax.tree.map(lambda a: np.asarray(a, np.float32, order="C"), rows)


def is_wrong(p: np.ndarray) -> np.ndarray:
    """Of probabilities [candidates, rows] with the true class first. A tie is wrong."""
    return ~(p[0] > p[1:].max(0))


def _stakes(regimes: np.ndarray) -> np.ndarray:
    """Each regime's, or 0 where it has no rows."""
    return np.array([regime.stake for regime in REGIMES]) * regimes.any(1)


def judge(
    adapted: np.ndarray, single: np.ndarray, regimes: np.ndarray, dispersion: float
) -> tuple[dict[str, dict[str, float]], bool]:
    """The errors in each regime, and whether adapting pays. The true class comes first."""
    wrong = {"adapted": is_wrong(adapted), "single rows": is_wrong(single)}
    errors = {
        regime.name: {method: float(weights @ rows) for method, rows in wrong.items()}
        for regime, weights in zip(REGIMES, regimes, strict=True)
        if weights.any()
    }
    # Where fields have mixes of their own, new ones may well be skewed.
    stakes = _stakes(regimes)
    weights = stakes @ regimes / stakes.sum() if dispersion > _UNEVEN else regimes[0]
    fewer = weights @ wrong["adapted"] <= weights @ wrong["single rows"]
    after, before = (weights @ -np.log(p[0] + 0.003) for p in (adapted, single))
    return errors, bool(fewer and (after < (1 - _LEAST_GAIN) * before or before < _LEAST_LOSS))
