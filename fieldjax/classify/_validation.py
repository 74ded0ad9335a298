"""Classifies validation episodes by the pipeline's stages, as new fields will be classified."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import numpy as np

from fieldjax.classify._adapter import Adapter
from fieldjax.classify._blend import BlendInputs
from fieldjax.classify._blend_fit import ValidationSample
from fieldjax.classify._known import fit_locality
from fieldjax.classify._pipeline import Posterior, adapt, with_known_column
from fieldjax.classify._pool_fit import padding_penalty, truth_first
from fieldjax.classify._regimes import CLASS_REGIMES, WHOLE_FIELDS
from fieldjax.core._batches import Fields, place, take
from fieldjax.core._groups import numbered
from fieldjax.core._progress import progress
from fieldjax.sources._episodes import Episodes
from fieldjax.sources._fields import FieldRows, batched
from fieldjax.sources._training_table import TrainingTable

SAMPLE_ROWS, RIVALS = 8192, 5  # that the blend is fitted to. One size needs only one program.
_LOCAL_FIELDS, _LOCAL_ROWS = 12, 256  # that show how far errors come in clumps
_LEAST_GAIN = 0.02  # of the log loss of single rows
_EASY_LOSS = 0.03  # below which held-out fields are too easy to show a gain
_UNEVEN = 3.0  # a dispersion from which the training fields plainly have mixes of their own
_REGIME_WEIGHTS = np.array([regime.weight for regime in CLASS_REGIMES])


def adapt_fields(
    adapter: Adapter, rows: FieldRows, fields: Fields, extras: Collection[str] = ()
) -> Posterior:
    """The stage `adapt`, on rows that have their base scores."""
    run = batched(fields, width=adapter.width, extras=extras)
    return run(adapt, adapter, with_known_column(rows))[0]


def by_fold(
    function: Callable[[Adapter, np.ndarray, Fields], Any],
    adapters: Mapping[int, Adapter],
    episodes: Episodes,
    table: TrainingTable,
) -> Any:
    """Joins `function(adapter, places, fields)` over the folds.

    Each gets the adapter that was fitted without it, and the places of its rows in `episodes`.
    """
    first = episodes.fields.first  # a pooled episode spans several folds
    whole, folds = None, table.fold[episodes.rows[first]][episodes.episode]
    for fold in progress(np.unique(folds), "Validation"):
        own = np.flatnonzero(folds == fold)
        found = function(adapters[fold], own, episodes.take(own).fields)
        whole = place(whole, len(folds), own, found)
    return whole


def read_blend_inputs(
    adapter: Adapter, rows: FieldRows, fields: Fields, y: np.ndarray
) -> tuple[BlendInputs, np.ndarray, np.ndarray]:
    """By row: the blend's inputs, whether the true class was a candidate, and the novelty signs.

    The terms are [rows, terms, 1 + RIVALS]: those of the true class, and of its strongest rivals.
    """
    extras = "terms", "candidates", "blend_inputs", "novelty_signs"
    posterior = adapt_fields(adapter, rows, fields, extras)
    terms, candidates = posterior.terms, posterior.candidates
    if not np.isfinite(terms).all():
        raise ValueError("Training overflowed float32. Look for extreme values in x.")
    is_true = (np.arange(terms.shape[2]) if candidates is None else candidates) == y[:, None]
    truth = np.where(is_true.any(1), is_true.argmax(1), terms.shape[2] - 1)
    strength = np.einsum("ht,ntc->hnc", adapter.blend.weights, terms).max(0)
    terms = np.take_along_axis(terms, truth_first(strength, truth, RIVALS)[:, None], 2)
    return posterior.blend_inputs._replace(terms=terms), is_true.any(1), posterior.novelty_signs


def draw_sample(episodes: Episodes, table: TrainingTable) -> tuple[np.ndarray, np.ndarray]:
    """Up to `SAMPLE_ROWS` places in `episodes`, drawn by regime, and their weights."""
    lengths = episodes.lengths
    totals = np.bincount(episodes.regime, lengths**-0.5, len(CLASS_REGIMES))
    wanted = (_REGIME_WEIGHTS / np.maximum(totals, 1))[episodes.regime] / np.sqrt(lengths)
    turns = ((table.uniform(episodes.rows, 2) + episodes.episode * np.sqrt(2)) % 1) / wanted
    kept, chance = np.argsort(turns)[:SAMPLE_ROWS], np.ones(len(turns))
    if len(turns) > SAMPLE_ROWS:
        chance = np.minimum(wanted * turns[kept[-1]], 1)
    return kept, (episodes.weights(table) / chance)[kept]


def validation_sample(
    inputs: BlendInputs,
    *,
    regime: np.ndarray,
    episode: np.ndarray,
    weights: np.ndarray,
    classes: int,
    sources: int,
    dispersion: float = 0.0,
) -> ValidationSample:
    """The rows that `read_blend_inputs` gave, padded to `SAMPLE_ROWS` and with the rows last."""
    padding = -len(regime) % SAMPLE_ROWS
    inputs, episode = take((inputs, episode), np.arange(len(regime) + padding) % len(regime))
    regimes = (regime == np.arange(len(CLASS_REGIMES))[:, None]) * weights
    regimes = np.pad(regimes / (regimes.sum(1, keepdims=True) + 1e-12), [(0, 0), (0, padding)])
    sample = ValidationSample(
        inputs=jax.tree.map(lambda a: np.moveaxis(a, 0, -1), inputs),
        excluded=padding_penalty(classes, RIVALS),
        regimes=regimes,
        regime_weights=_REGIME_WEIGHTS * regimes.any(1),
        episode=numbered(np.c_[episode, np.pad(regime, (0, padding))]),
        sources=sources,
        dispersion=dispersion,
    )
    return jax.tree.map(lambda a: np.asarray(a, np.float32, order="C"), sample)


def is_wrong(p: np.ndarray) -> np.ndarray:
    """Of probabilities [candidates, rows] with the true class first. A tie is wrong."""
    return ~(p[0] > p[1:].max(0))


def errors_by_regime(
    sample: ValidationSample, *, adapted: np.ndarray, single: np.ndarray
) -> dict[str, dict[str, float]]:
    wrong = {"adapted": is_wrong(adapted), "single rows": is_wrong(single)}
    return {
        regime.name: {method: float(weights @ rows) for method, rows in wrong.items()}
        for regime, weights in zip(CLASS_REGIMES, sample.regimes, strict=True)
        if weights.any()
    }


def adapting_pays(sample: ValidationSample, *, adapted: np.ndarray, single: np.ndarray) -> bool:
    """Whether it adds no errors, and lowers the log loss, on the held-out fields."""
    weights = sample.regimes[0]
    if sample.dispersion > _UNEVEN:  # new fields may well be skewed too
        weights = sample.regime_weights @ sample.regimes / sample.regime_weights.sum()
    fewer = weights @ is_wrong(adapted) <= weights @ is_wrong(single)
    after, before = (weights @ -np.log(p[0] + 0.003) for p in (adapted, single))
    return bool(fewer and (after < (1 - _LEAST_GAIN) * before or before < _EASY_LOSS))


def held_out_locality(
    adapters: Mapping[int, Adapter], rows: FieldRows, episodes: Episodes, table: TrainingTable
) -> np.float32:
    """`fit_locality` on the first few episodes, which are whole fields of different sources."""

    def classified(own: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        some = episodes.take(own)
        adapter, y = adapters[table.fold[some.rows[0]]], table.y[some.rows]
        log_p = adapt_fields(adapter, take(rows, own), some.fields).log_probabilities
        kept = slice(None, None, len(own) // _LOCAL_ROWS + 1)
        return rows.x[own[kept]] @ adapter.style_prior.basis, log_p[kept].copy(), y[kept]

    is_whole, first = episodes.of(WHOLE_FIELDS), episodes.fields.rows()[:_LOCAL_FIELDS]
    return fit_locality(classified(own) for own in first if is_whole[own[0]])
