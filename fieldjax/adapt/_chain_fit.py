"""Learns the Markov chain from the training fields, and how far to trust it from held-out ones."""

import dataclasses
import functools

import jax
import numpy as np
from jax import Array
from scipy.special import softmax

from fieldjax.adapt._blend import Blend
from fieldjax.adapt._explanation import Explanation, explain
from fieldjax.adapt._hypotheses import Adapter, Rows
from fieldjax.adapt._markov import Chain, autocorrelation
from fieldjax.adapt._model import conclude
from fieldjax.adapt._table import TrainingTable
from fieldjax.adapt._validation import Validator, say_of, soft_errors
from fieldjax.core._arrays import xp
from fieldjax.core._compile import lean_jit

_SCRIPT_SHARE = 0.5  # of the changes of label that follow training's. The rest may go anywhere.
_IMAGINED_PAIRS = 2.0  # of each two classes, as if a change of label could go anywhere
_ORDER_SHOWN = 0.75  # of a low held-out field's autocorrelation earns the chain its full trust
_LEAST_AUTOCORRELATION = 0.1
_TEMPERATURES = 1.0, 3.0, 9.0
_WEIGHTS = 0.0, 0.5, 1.0, 2.0
_INDIFFERENCE = 0.02  # the settings share their rows and fields, so small differences count
_PLAINLY, _RETURNS = 4, 1.1  # times fewer runs than by chance, and runs for each class of a field


def comes_in_runs(y: np.ndarray, field: np.ndarray) -> bool:
    """Whether each field's labels, as they stand, keep and come back as a recording's do."""
    order = np.argsort(field, kind="stable")
    cells = field[order].astype(np.int64) * (y.max() + 1) + y[order]
    present, counts = np.unique(cells, return_counts=True)
    sizes = np.bincount(field)[present // (y.max() + 1)]
    runs, by_chance = 1 + np.count_nonzero(np.diff(cells)), counts @ (1 - (counts - 1) / sizes)
    return bool(_RETURNS * len(present) < runs < by_chance / _PLAINLY)  # sorted labels never return


def fit_affinity(y: np.ndarray, field: np.ndarray, links: np.ndarray, classes: int) -> np.ndarray:
    """Counts of neighbouring labels, over those of each field shuffled."""
    after = np.flatnonzero(links)
    seen, (before, now) = np.zeros((classes, classes)), np.zeros((2, field.max() + 1, classes))
    np.add.at(seen, (y[after - 1], y[after]), 1)
    np.add.at(before, (field[after], y[after - 1]), 1)
    np.add.at(now, (field[after], y[after]), 1)
    chance = (before / np.maximum(before.sum(1, keepdims=True), 1)).T @ now
    changes = 1 - np.eye(classes)
    rate = ((seen * changes).sum() + 1) / ((chance * changes).sum() + 1)
    affinity = (seen + _IMAGINED_PAIRS * np.where(changes, rate, 1)) / (chance + _IMAGINED_PAIRS)
    loosened = _SCRIPT_SHARE * affinity + (1 - _SCRIPT_SHARE) * rate
    return np.where(changes, loosened, affinity).astype(np.float32)


def untried_chain(table: TrainingTable, fold: int | None = None) -> Chain:
    """Without the rows of `fold`, and with middling settings."""
    assert table.links is not None
    links = table.links * (table.fold != fold)
    affinity = fit_affinity(table.y, table.field, links, table.classes)
    return Chain(affinity, *np.array([_TEMPERATURES[1], _LEAST_AUTOCORRELATION, 0, 1], "f4"))


def _usual_autocorrelation(validator: Validator) -> np.float32:
    starts = np.flatnonzero(np.diff(validator.episodes.fields.of_row)) + 1
    by_row = softmax(validator.rows.evidence[:, 0], 1), validator.rows.links
    parts = zip(*(np.split(a, starts) for a in by_row), strict=True)
    shown = [autocorrelation(p, np.ones_like(links), links) for p, links in parts]
    return np.float32(max(_ORDER_SHOWN * np.quantile(shown, 0.25), _LEAST_AUTOCORRELATION))


@lean_jit
def _answers(
    blend: Blend, adapts: Array, adapters: Adapter, rows: Rows, y: Array, weights: Array
) -> tuple:
    def one_field(chain: Chain, found: Explanation, weights: Array) -> tuple:
        answer, _ = conclude(blend, adapts, chain, found, None, weights)
        return answer.log_probabilities, answer.log_messages, found.strangeness

    found = xp.over_fields(functools.partial(explain, blend.names))(adapters, rows, weights)
    return xp.vmap(one_field)(adapters.chain, found, weights), ()


def fit_chain(
    validator: Validator, adapters: list[Adapter], blend: Blend, adapts: bool, table: TrainingTable
) -> tuple[Chain, np.ndarray, np.ndarray]:
    """The chain, and under it the episodes' probabilities (true class first) and strangeness."""
    chains, y = [untried_chain(table, fold) for fold in range(len(adapters))], validator.y
    truth_first = np.argsort(np.arange(table.classes) != y[:, None], 1, kind="stable")
    settings = {"autocorrelation": _usual_autocorrelation(validator)}

    def answers(**changes: float) -> tuple[np.ndarray, ...]:
        tried = jax.tree.map(np.float32, settings | changes)
        pairs = zip(adapters, chains, strict=True)
        ready = [dataclasses.replace(a, chain=dataclasses.replace(c, **tried)) for a, c in pairs]
        stage = functools.partial(_answers, blend, np.array(adapts))
        (*logs, strangeness), _ = validator.run(stage, ready)
        return *(np.take_along_axis(a, truth_first, 1) for a in logs), strangeness

    def error(logits: np.ndarray) -> float:
        return np.average(soft_errors(3 * logits), weights=validator.weights)

    errors = []
    for temperature in _TEMPERATURES:
        log_p, messages, _ = answers(temperature=temperature, final_weight=0)
        errors += [error(log_p + weight * messages) for weight in _WEIGHTS]
    say = say_of(np.array(errors), _INDIFFERENCE).reshape(len(_TEMPERATURES), -1)
    settings["temperature"] = np.float32(np.exp(np.log(_TEMPERATURES) @ say.sum(1)))
    settings["final_weight"] = np.float32(say.sum(0) @ _WEIGHTS)
    outside, inside = (answers(inner_weight=weight) for weight in (0, 1))
    inner = say_of(np.array([error(outside[0]), error(inside[0])]), _INDIFFERENCE)[1]
    chain = dataclasses.replace(untried_chain(table), inner_weight=np.float32(inner), **settings)
    log_p, _, strangeness = inside if inner > 0.5 else outside
    return chain, np.exp(log_p.T), strangeness
