"""Fits the blend to validation episodes.

The problem is small, and compiling it would take longer than solving it. So it is in NumPy, with
its gradient written out; arrays are [hypotheses or terms, classes, rows], the true class first.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from fieldjax.adapt._blend import SINGLE_ROW_TERMS, Blend
from fieldjax.adapt._explanation import Explanation
from fieldjax.adapt._pool import fit_weights

_HARM = (
    1.0  # the surcharge on doing worse than single rows, as a multiple of what doing better earns
)
_HARM_ONSET = 0.01  # the width of that surcharge's rounded corner
FLOOR = float(np.exp(-6))  # a whole class that one field gets wrong must not decide everything
# The cost of a squared move from the start, over the number of fields. A gate's cost is over the
# square of that number: every cut of a field informs it, but two or three fields mislead it badly.
_CAUTION, _SINGLE_CAUTION, _GATE_CAUTION, _BIAS_CAUTION = 8.0, 1.0, 0.8, 2.0
_PACE = 4.0  # gates have this much further to go than weights
_STEPS = 30


class ValidationRows(NamedTuple):
    """Validation rows."""

    explanation: Explanation  # with statistics and sizes for each row
    regimes: np.ndarray  # [regimes, rows] weights. Each regime's add up to 1, or to 0 if absent.
    stakes: np.ndarray  # [regimes]
    fields: int  # how many real ones the rows came from


def _softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(-2, keepdims=True))
    return odds / odds.sum(-2, keepdims=True)


def _losses(p: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's log loss and smooth error, and their slopes in its true class and best rival."""
    right, rival = p[0] + 1e-9, p[1:].max(0) + 1e-9
    error = rival**2 / (rival**2 + right**2)
    steepness = 2 * error * (1 - error)
    by_right = np.stack([-1 / (right + FLOOR), -steepness / right])
    return np.stack([-np.log(right + FLOOR), error]), by_right, steepness / rival


class Objective:
    """Log loss and error against single rows', with a surcharge on any regime that is harmed."""

    def __init__(self, single: np.ndarray, rows: ValidationRows) -> None:
        self.found, self.regimes, self.stakes = rows.explanation, rows.regimes, rows.stakes
        self.terms = np.ascontiguousarray(self.found.terms.swapaxes(1, 2))
        self.single = np.tensordot(single, self.terms[: len(single)], 1)
        self.plain_probabilities = _softmax(self.single)
        self.plain = _losses(self.plain_probabilities)[0] @ self.regimes.T
        self.unit = self.plain.mean(1, keepdims=True) + 0.02

    def probabilities(self, blend: Blend) -> np.ndarray:
        """`blended`, as probabilities [classes, rows]."""
        return self._forward(blend)[0]

    def _forward(self, blend: Blend) -> tuple[np.ndarray, tuple]:
        others = np.maximum(self.found.size - 1, 0)
        say = np.tile(others / (others + np.exp(blend.log_half_size)), (len(blend.weights), 1))
        say[0] = 1
        surplus = np.tensordot(blend.weights, self.terms, 1) - self.single
        answers = _softmax(self.single + say[:, None] * surplus)
        opened = expit(blend.gates @ self.found.statistics.T + blend.biases[:, None])
        gates = np.vstack([opened[:1] * self.found.fullness, opened[1:], np.ones_like(say[:1])])
        left = np.cumprod(np.vstack([np.ones_like(say[:1]), 1 - gates[:-1]]), 0)
        p = np.einsum("hn,hcn->cn", left * gates, answers)
        return p, (say, surplus, answers, opened, gates, left)

    def __call__(self, blend: Blend) -> tuple[float, tuple[np.ndarray, ...]]:
        """The value, and its slopes in the weights, gates, biases and log half size."""
        p, (say, surplus, answers, opened, gates, left) = self._forward(blend)
        losses, by_right, by_rival = _losses(p)
        excess = (losses @ self.regimes.T - self.plain) / self.unit
        harm = _HARM_ONSET * np.logaddexp(excess / _HARM_ONSET, 0)
        value = (excess + _HARM * harm).sum(0) @ self.stakes

        pull = (1 + _HARM * expit(excess / _HARM_ONSET)) * self.stakes / self.unit @ self.regimes
        by_p = (p == p[1:].max(0)) * (pull[1] * by_rival)
        by_p[0] = (pull * by_right).sum(0)
        by_share = np.einsum("cn,hcn->hn", by_p, answers)
        by_logits = (left * gates)[:, None] * answers * (by_p - by_share[:, None])
        by_weights = np.tensordot(say[:, None] * by_logits, self.terms, ((1, 2), (1, 2)))
        by_half = -(np.einsum("hcn,hcn->hn", by_logits, surplus) * say * (1 - say)).sum()
        rest, by_gates = by_share[-1], np.empty_like(opened)
        for h in reversed(range(len(opened))):
            by_gates[h] = left[h] * (by_share[h] - rest) * gates[h] * (1 - opened[h])
            rest = gates[h] * by_share[h] + (1 - gates[h]) * rest
        return value, (by_weights, by_gates @ self.found.statistics, by_gates.sum(1), by_half)


def fit_single(start: Blend, rows: ValidationRows) -> np.ndarray:
    """The weights for rows without a field, from the first regime."""
    some = rows.regimes[0] > 0
    terms = rows.explanation.terms[: len(SINGLE_ROW_TERMS), some]
    margins = np.ascontiguousarray((terms - terms[..., :1]).swapaxes(1, 2))
    bounds = [(0, None), (0, None), (-1, 1)]
    caution = _SINGLE_CAUTION / rows.fields
    return fit_weights(margins, rows.regimes[0, some], start.single, caution, bounds)[0].astype(
        "f4"
    )


def fit_blend(start: Blend, rows: ValidationRows) -> Blend:
    """Moves from `start`, whose gates are for centred statistics, as far as the rows bear out.

    A weight or gate that starts at 0 stays there, and no other changes its sign.
    """
    found, single = rows.explanation, fit_single(start, rows)
    mean = np.average(found.statistics, 0, rows.regimes.sum(0) * found.fullness + 1e-12)
    centred = found._replace(statistics=(found.statistics - mean).astype("f4"))
    objective = Objective(single, rows._replace(explanation=centred))
    parts = start.weights, start.gates, start.biases, start.log_half_size

    def flat(*values: float | np.ndarray) -> np.ndarray:
        pairs = zip(values, parts, strict=True)
        return np.concatenate([np.broadcast_to(v, np.shape(part)).ravel() for v, part in pairs])

    def blend_at(point: np.ndarray) -> Blend:
        pieces = np.split(np.float32(point * pace), np.cumsum(list(map(np.size, parts)))[:-1])
        shaped = (a.reshape(np.shape(b)) for a, b in zip(pieces, parts, strict=True))
        weights, gates, biases, half = shaped
        return Blend(single, weights, gates, biases, half, *start.names)

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        (value, slopes), move = objective(blend_at(point)), point * pace - flat(*parts)
        return value + caution @ move**2, (flat(*slopes) + 2 * caution * move) * pace

    pace = flat(1, _PACE, _PACE, _PACE)
    of_gates = _GATE_CAUTION / rows.fields, _BIAS_CAUTION / rows.fields
    caution = flat(_CAUTION, *of_gates, _CAUTION / 10) / rows.fields
    signs = flat(np.sign(start.weights), np.sign(start.gates), np.nan, np.nan)
    bounds = np.c_[np.where(signs >= 0, 0, -np.inf), np.where(signs <= 0, 0, np.inf)]
    options = {"maxiter": _STEPS, "ftol": 1e-5}
    blend = blend_at(
        minimize(loss, flat(*parts) / pace, jac=True, bounds=bounds, options=options).x
    )
    return dataclasses.replace(blend, biases=np.float32(blend.biases - blend.gates @ mean))
