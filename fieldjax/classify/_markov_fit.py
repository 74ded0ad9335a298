"""Learns the Markov chain from the training fields, and how far to trust it from held-out ones."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy import special

from fieldjax.classify._adapter import Adapter
from fieldjax.classify._markov import Markov, autocorrelation, fit_affinity
from fieldjax.classify._pipeline import Posterior, apply_known_labels
from fieldjax.classify._validation import adapt_fields, by_fold
from fieldjax.core._batches import Fields, take
from fieldjax.sources._episodes import Episodes
from fieldjax.sources._fields import FieldRows, batched
from fieldjax.sources._training_table import TrainingTable

_ORDER_SHOWN = 0.75  # of a low held-out field's autocorrelation earns the chain its full weight
_LEAST_AUTOCORRELATION = 0.1
_TEMPERATURES, _WEIGHTS = (1.0, 3.0, 9.0), (0.0, 0.5, 1.0, 2.0, 4.0)  # to try
_INDIFFERENCE = 0.02  # a setting with this share more errors than the best gets 1 / e of its weight


def untried_chain(table: TrainingTable, fold: int | None = None) -> Markov:
    """Without the rows of `fold`, and with middling settings."""
    assert table.links is not None
    links = table.links * (table.fold != fold)
    return Markov(
        affinity=fit_affinity(table.y, table.field, links, table.classes),
        temperature=np.float32(_TEMPERATURES[1]),
        weight=np.float32(1),
        inner_temperature=np.float32(_TEMPERATURES[1]),
        inner_weight=np.float32(1),
        autocorrelation=np.float32(_LEAST_AUTOCORRELATION),
    )


def fit_chain(
    adapters: Mapping[int, Adapter], rows: FieldRows, episodes: Episodes, table: TrainingTable
) -> tuple[Markov, np.ndarray, np.ndarray]:
    """The chain, and under it the episodes' probabilities [rows, classes] and novelty signs.

    A chain that mends too few of the episodes' labels gets no weight.
    """
    y, weights = table.y[episodes.rows], table.weights[episodes.rows]
    usual = _usual_autocorrelation(rows, episodes.fields)

    def chain(fold: int | None, **settings: float) -> Markov:
        numbers = {name: np.float32(value) for name, value in settings.items()}
        return replace(untried_chain(table, fold), autocorrelation=usual, **numbers)

    def under(**settings: float) -> dict[int, Adapter]:
        return {fold: replace(a, chain=chain(fold, **settings)) for fold, a in adapters.items()}

    def inferred(inner_weight: float) -> Posterior:
        def of_fold(adapter: Adapter, own: np.ndarray, fields: Fields) -> Posterior:
            return adapt_fields(adapter, take(rows, own), fields, extras=["novelty_signs"])

        return by_fold(of_fold, under(inner_weight=inner_weight), episodes, table)

    def messages(log_p: np.ndarray, temperature: float) -> np.ndarray:
        """What a final chain of weight 1 adds to `log_p`."""

        def of_fold(adapter: Adapter, own: np.ndarray, fields: Fields) -> np.ndarray:
            run = batched(fields, width=adapter.width)
            return run(apply_known_labels, adapter, take(rows, own), log_p=log_p[own])[0]

        return by_fold(of_fold, under(temperature=temperature), episodes, table) - log_p

    def smooth_error(logits: np.ndarray) -> float:
        rivals = np.where(np.eye(table.classes)[y], -np.inf, logits).max(1)
        margins = logits[np.arange(len(y)), y] - rivals
        return np.average(1 - np.tanh(1.5 * margins), weights=weights)

    posteriors = [inferred(inner_weight=0), inferred(inner_weight=1)]
    errors = np.zeros((2, len(_TEMPERATURES), len(_WEIGHTS)))
    for inner, t in np.ndindex(errors.shape[:2]):
        log_p = posteriors[inner].log_probabilities
        added = messages(log_p, _TEMPERATURES[t])
        errors[inner, t] = [smooth_error(log_p + weight * added) for weight in _WEIGHTS]
    # Near ties share the choice, which is steadier than taking the best.
    shares = special.softmax(-errors / (_INDIFFERENCE * errors.min() + 1e-4))
    temperature = np.exp(shares.sum((0, 2)) @ np.log(_TEMPERATURES))
    inner_weight, weight = shares[1].sum(), shares.sum((0, 1)) @ _WEIGHTS
    posterior, unordered = posteriors[round(inner_weight)], posteriors[0]
    log_p = posterior.log_probabilities
    log_p = log_p + weight * messages(log_p, temperature)

    # The smooth error also rewards a chain that only makes answers surer, so labels decide.
    before = weights @ (unordered.log_probabilities.argmax(1) != y)
    if weights @ (log_p.argmax(1) != y) >= (1 - _INDIFFERENCE) * before:
        posterior, log_p, inner_weight, weight = unordered, unordered.log_probabilities, 0, 0
    fitted = chain(None, inner_weight=inner_weight, temperature=temperature, weight=weight)
    return fitted, special.softmax(log_p, 1), posterior.novelty_signs


def _usual_autocorrelation(rows: FieldRows, fields: Fields) -> np.float32:
    p, weights = special.softmax(rows.scores[:, 0], 1), rows.distinct_weights
    shown = [autocorrelation(p[own], weights[own], rows.links[own]) for own in fields.rows()]
    return np.float32(max(_ORDER_SHOWN * np.quantile(shown, 0.25), _LEAST_AUTOCORRELATION))
