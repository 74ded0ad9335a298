"""Labels in time order: a Markov chain, within the field's own class mix."""

from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fieldjax.classify._field import Field
from fieldjax.core._numerics import shares_of
from fieldjax.core._pytree import Leaf, pytree

_BLOCK = 64  # rows that one scan walks. All blocks go at once.
_LAGS = 4  # that show order, so that short runs do not pass for the long ones of training
_SCRIPT_SHARE = 0.5  # of the changes of label that follow training's. The rest may go anywhere.


@pytree
class Markov:
    """A label prior: b follows a with a probability ∝ `affinity`[a, b] times the share of b."""

    affinity: Leaf  # [classes, classes]: how much oftener than chance b follows a in a field
    temperature: Leaf  # of a row's evidence, which overlapping windows repeat
    weight: Leaf  # on the blended answer
    inner_temperature: Leaf  # the same two within inference, where smoothed labels shape the style
    inner_weight: Leaf
    autocorrelation: Leaf  # of the evidence of neighbouring rows, in a training field

    @property
    def inner(self) -> Self:
        return replace(self, temperature=self.inner_temperature, weight=self.inner_weight)

    def trusted_links(self, links: Array, p: Array, weights: Array) -> Array:
        """`links`, weakened where this field shows less order than the training fields did."""
        return links * jnp.clip(autocorrelation(p, weights, links) / self.autocorrelation, 0, 1)

    def init(self, field: Field) -> Array:
        rows, classes = field.evidence.shape
        return jnp.ones((2, -(-rows // _BLOCK), classes), field.evidence.dtype)

    def step(self, edges: Array, field: Field, logits: Array, labels: Array) -> tuple[Array, Array]:
        log_p = jax.nn.log_softmax(logits)
        mix = shares_of(field.weights @ jnp.exp(log_p) + field.earlier_counts + 1)
        power = jnp.minimum(field.weights[:, None], 1) / self.temperature  # a blank row emits none
        emissions = jax.nn.softmax(power * (log_p - jnp.log(mix))) + 1e-9
        transitions = shares_of(self.affinity * mix)
        ratios, edges = forward_backward(transitions, mix, emissions, field.links, edges)
        return edges, self.weight * jnp.log(ratios + 1e-20)


def forward_backward(
    transitions: Array, mix: Array, emissions: Array, links: Array, edges: Array
) -> tuple[Array, Array]:
    """What all other rows say about each row's label, as ratios to `mix`.

    Row i follows `transitions` with probability links[i], and otherwise starts anew from `mix`.
    Each block of rows starts from `edges`, the messages that its neighbours sent in the last call,
    so repeated calls converge to the exact result while no scan is longer than a block.

    Returns:
      The ratios [rows, classes], and the next `edges` [2, blocks, classes].
    """
    (rows, classes), blocks = emissions.shape, edges.shape[1]
    padding = [(0, -rows % (blocks * min(rows, _BLOCK))), (0, 0)]
    emissions, links = (
        jnp.pad(emissions, padding, constant_values=1),
        jnp.pad(links[:, None], padding),
    )
    # Divided by the mix, the forward message obeys the same recursion as the backward one.
    matrices = jnp.stack([mix[:, None] * transitions / mix, transitions.T])

    def by_step(forward: Array, backward: Array) -> Array:
        both = jnp.stack([forward, backward[::-1]])
        return jnp.moveaxis(both.reshape(2, blocks, -1, both.shape[-1]), 2, 0)

    def send(message: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        belief, link = message * row[0], row[1]
        return link / (belief @ mix[:, None]) * (belief @ matrices) + (1 - link), message

    onward = jnp.vstack([links[1:], 0 * links[:1]])
    last, messages = lax.scan(send, edges, (by_step(emissions, emissions), by_step(onward, links)))
    forward, backward = jnp.moveaxis(messages, 0, 2).reshape(2, -1, classes)
    edges = jnp.concat([jnp.ones_like(last[:, :1]), last[:, :-1]], axis=1)
    return (forward * backward[::-1])[:rows], edges


def autocorrelation(p: Leaf, weights: Leaf, links: Leaf) -> Leaf:
    """How alike the probabilities of rows up to a few apart are, less one standard error."""
    p, rows = p - shares_of(weights) @ p, len(p)
    alike, spread, count, linked = 0, 1e-9, 1, 1 + 0 * links
    for lag in range(1, min(_LAGS, rows - 1) + 1):
        linked = linked[1:] * links[1 : rows - lag + 1]
        pairs, later, sooner = linked * weights[lag:], p[lag:], p[:-lag]
        alike += pairs @ (later * sooner).sum(1)
        spread += pairs @ (later**2 + sooner**2).sum(1) / 2
        count += pairs.sum()
    return alike / spread - count**-0.5


def fit_affinity(y: np.ndarray, field: np.ndarray, links: np.ndarray, classes: int) -> np.ndarray:
    """Counts of neighbouring labels over those of shuffled fields, with a prior of two pairs."""
    after = np.flatnonzero(links)
    seen, (before, now) = np.zeros((classes, classes)), np.zeros((2, field.max() + 1, classes))
    np.add.at(seen, (y[after - 1], y[after]), 1)
    np.add.at(before, (field[after], y[after - 1]), 1)
    np.add.at(now, (field[after], y[after]), 1)
    chance = (before / np.maximum(before.sum(1, keepdims=True), 1)).T @ now
    changes = 1 - np.eye(classes)
    rate = ((seen * changes).sum() + 1) / ((chance * changes).sum() + 1)
    affinity = (seen + 2 * np.where(changes, rate, 1)) / (chance + 2)
    loosened = rate + _SCRIPT_SHARE * (affinity - rate)
    return np.where(changes, loosened, affinity).astype(np.float32)


def comes_in_runs(y: np.ndarray, field: np.ndarray) -> bool:
    """Whether each field's labels, in the given order, persist and recur as in a recording."""
    order = np.argsort(field, kind="stable")
    cells = field[order].astype(np.int64) * (y.max() + 1) + y[order]
    present, counts = np.unique(cells, return_counts=True)
    sizes = np.bincount(field)[present // (y.max() + 1)]
    runs, by_chance = 1 + np.count_nonzero(np.diff(cells)), counts @ (1 - (counts - 1) / sizes)
    return bool(1.1 * len(present) < runs < by_chance / 4)  # sorted labels never return
