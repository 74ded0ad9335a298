"""Learns the Markov chain from the training fields, and how far to trust it from held-out ones."""

import itertools
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from fieldjax.adapt.labels.markov import Chain, Markov, autocorrelation, fit_affinity
from fieldjax.adapt.model import Adapter, Answer, Rows
from fieldjax.adapt.stages import conclude_fields
from fieldjax.adapt.training.episodes import Episodes
from fieldjax.adapt.training.table import TrainingTable
from fieldjax.adapt.training.validation import answered, by_fold
from fieldjax.core._batches import Fields

_ORDER_SHOWN = 0.75  # of a low held-out field's autocorrelation earns the chain its full trust
_LEAST_AUTOCORRELATION = 0.1
_TEMPERATURES, _WEIGHTS = (1.0, 3.0, 9.0), (0.0, 0.5, 1.0, 2.0, 4.0)
_INDIFFERENCE = 0.02  # a setting with this share more errors than the best gets 1 / e of its weight


def untried_chain(table: TrainingTable, fold: int | None = None) -> Chain:
    """Without the rows of `fold`, and with middling settings."""
    assert table.links is not None
    affinity = fit_affinity(table.y, table.field, table.links * (table.fold != fold), table.classes)
    markov = Markov(affinity, np.float32(_TEMPERATURES[1]), np.float32(1))
    return Chain(markov, markov, np.float32(_LEAST_AUTOCORRELATION))


def fit_chain(
    adapters: Mapping[int, Adapter], rows: Rows, episodes: Episodes, table: TrainingTable
) -> tuple[Chain, np.ndarray, np.ndarray]:
    """The chain, and under it the episodes' probabilities [rows, classes] and strangeness.

    A chain that mends too few of the episodes' labels gets no weight.
    """
    p, y = softmax(rows.evidence[:, 0], 1), table.y[episodes.rows]
    shown = [autocorrelation(p[r], rows.weights[r], rows.links[r]) for r in episodes.fields.rows()]
    usual = np.float32(max(_ORDER_SHOWN * np.quantile(shown, 0.25), _LEAST_AUTOCORRELATION))

    def chain(fold: int | None, inner: float, temperature: float, weight: float) -> Chain:
        start = untried_chain(table, fold).final
        final = Markov(start.affinity, np.float32(temperature), np.float32(weight))
        return Chain(replace(start, weight=np.float32(inner)), final, usual)

    def under(*settings: float) -> dict[int, Adapter]:
        return {fold: replace(a, chain=chain(fold, *settings)) for fold, a in adapters.items()}

    def error(logits: np.ndarray) -> float:
        margins = logits[np.arange(len(y)), y] - np.where(
            np.eye(table.classes)[y], -np.inf, logits
        ).max(1)
        return np.average(1 - np.tanh(1.5 * margins), weights=table.weights[episodes.rows])

    def messages(answer: Answer, temperature: float) -> np.ndarray:
        adapters = under(0, temperature, 1)
        return (
            by_fold(_concluded, adapters, (rows, answer), episodes, table)
            - answer.log_probabilities
        )

    answers = [by_fold(answered, under(inner, 1, 1), rows, episodes, table) for inner in (0, 1)]
    errors = np.zeros((2, len(_TEMPERATURES), len(_WEIGHTS)))
    for (i, answer), (t, temperature) in itertools.product(
        enumerate(answers), enumerate(_TEMPERATURES)
    ):
        added = messages(answer, temperature)
        errors[i, t] = [error(answer.log_probabilities + weight * added) for weight in _WEIGHTS]
    # Near ties share the choice, which is steadier than taking the best.
    shares = softmax(-errors / (_INDIFFERENCE * errors.min() + 1e-4))
    temperature = np.exp(shares.sum((0, 2)) @ np.log(_TEMPERATURES))
    inner, weight = shares[1].sum(), shares.sum((0, 1)) @ _WEIGHTS
    answer = answers[round(inner)]
    p = softmax(answer.log_probabilities + weight * messages(answer, temperature), 1)
    # The smooth error also rewards a chain that only makes answers surer, so labels decide.
    unordered, weights = softmax(answers[0].log_probabilities, 1), table.weights[episodes.rows]
    if weights @ (p.argmax(1) != y) >= (1 - _INDIFFERENCE) * weights @ (unordered.argmax(1) != y):
        return chain(None, 0, temperature, 0), unordered, answers[0].strangeness
    return chain(None, inner, temperature, weight), p, answer.strangeness


def _concluded(adapter: Adapter, rows: tuple, fields: Fields, y: np.ndarray) -> np.ndarray:
    return conclude_fields(adapter, rows[0], fields, rows[1])
