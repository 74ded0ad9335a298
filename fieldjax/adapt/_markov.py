"""Labels in time order: a Markov chain, as a label prior on top of a prior of the mix."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from fieldjax.adapt._label_prior import Field, LabelPrior
from fieldjax.core._pytree import Leaf, pytree

_BLOCK = 64  # rows that one scan walks. All blocks go at once.
_LONG_GAP = 10.0  # this many usual steps of time break the chain
_SCRIPT_SHARE = 0.5  # of the changes of label that follow training's. The rest may go anywhere.
_FADE, _DOUBLINGS = 0.9, 5  # of a neighbour's weight with each row, and of their reach
_PLAINLY, _RETURNS = 4, 1.1  # times fewer runs than by chance, and runs for each class of a field
_IMAGINED_PAIRS = 2.0  # of each two classes, as if labels had no order


@pytree
class Chain:
    """What the training fields showed of order."""

    affinity: Leaf  # [classes, classes]: how much oftener than chance b follows a in a field
    temperature: Leaf  # of a row's evidence, which overlapping windows repeat
    autocorrelation: Leaf  # of the evidence of neighbouring rows, in a field with order


def links_of(time: np.ndarray, field: np.ndarray) -> np.ndarray:
    """1 where a row follows the one before without a long gap. Rows are by field, then time."""
    steps, same = np.diff(time), field[1:] == field[:-1]
    moving = np.flatnonzero(same & (steps > 0))
    by_size = moving[np.lexsort((steps[moving], field[moving]))]
    fields, starts, counts = np.unique(field[by_size], return_index=True, return_counts=True)
    usual = np.full(field.max() + 1, np.inf)
    usual[fields] = steps[by_size[starts + (counts - 1) // 2]]
    return np.append(False, same & (steps <= _LONG_GAP * usual[field[1:]])).astype(np.float32)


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
    unscripted = np.where(changes, rate, 1)
    affinity = (seen + _IMAGINED_PAIRS * unscripted) / (chance + _IMAGINED_PAIRS)
    loosened = _SCRIPT_SHARE * affinity + (1 - _SCRIPT_SHARE) * rate
    return np.where(changes, loosened, affinity).astype(np.float32)


def autocorrelation(p: Array, weights: Array, links: Array) -> Array:
    """How alike the probabilities of neighbouring rows are, less one standard error."""
    p = p - weights @ p / (weights.sum() + 1e-12)
    pairs = (links * weights)[1:]
    alike = pairs @ (p[1:] * p[:-1]).sum(1) / (pairs @ (p[1:] ** 2 + p[:-1] ** 2).sum(1) / 2 + 1e-9)
    return alike - lax.rsqrt(pairs.sum() + 1)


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
    size = -(-rows // blocks)
    emissions = jnp.pad(emissions, [(0, blocks * size - rows), (0, 0)], constant_values=1)
    links = jnp.pad(links, (0, blocks * size - rows + 1))
    # Divided by the mix, the forward message obeys the same recursion as the backward one.
    matrices = jnp.stack([mix[:, None] * transitions / mix, transitions.T])

    def by_step(forward: Array, backward: Array) -> Array:
        return (
            jnp.stack([forward, backward[::-1]]).reshape(2, blocks, size, -1).transpose(2, 0, 1, 3)
        )

    def send(message: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        emission, link = row
        belief = message * emission
        belief /= (belief * mix).sum(-1, keepdims=True)
        return link * (belief @ matrices) + 1 - link, message

    steps = by_step(emissions, emissions), by_step(links[1:], links[:-1])
    last, messages = lax.scan(send, edges, steps)
    forward, backward = messages.transpose(1, 2, 0, 3).reshape(2, -1, classes)
    edges = jnp.concatenate([jnp.ones_like(last[:, :1]), last[:, :-1]], 1)
    return (forward * backward[::-1])[:rows], edges


def local_mean(p: Array, links: Array) -> Array:
    """The mean of `p` over the linked rows before and after, with weights that fade."""
    total = p
    for sign, reach in (1, _FADE * links), (-1, _FADE * jnp.append(links[1:], 0)):
        part = p
        for doubling in range(_DOUBLINGS):  # the first link is 0, so nothing wraps round
            part += reach[:, None] * jnp.roll(part, sign * 2**doubling, 0)
            reach *= jnp.roll(reach, sign * 2**doubling)
        total += part - p
    return (total - p) * (1 - _FADE) / 2


class MarkovState(NamedTuple):
    of_mix: Any
    edges: Array
    log_messages: Array  # [rows, classes]


@pytree
class Markov:
    """Labels follow `chain` within the mix that `mix_prior` gives the field."""

    mix_prior: LabelPrior
    chain: Chain
    links: Leaf  # [rows]: the probability that a row continues the chain of the one before

    def init(self, field: Field) -> MarkovState:
        rows, classes = field.evidence.shape
        edges = jnp.ones((2, -(-rows // _BLOCK), classes), field.z.dtype)
        return MarkovState(self.mix_prior.init(field), edges, jnp.zeros_like(field.evidence))

    def step(
        self, state: MarkovState, field: Field, logits: Array, labels: Array
    ) -> tuple[MarkovState, Array]:
        of_mix, log_mix = self.mix_prior.step(
            state.of_mix, field, logits + state.log_messages, labels
        )
        log_p = jax.nn.log_softmax(logits + log_mix)
        mix = field.weights @ jnp.exp(log_p) + field.earlier_counts + 1
        mix /= mix.sum()
        transitions = self.chain.affinity * mix
        transitions /= transitions.sum(1, keepdims=True)
        emissions = jax.nn.softmax((log_p - jnp.log(mix)) / self.chain.temperature) + 1e-9
        ratios, edges = forward_backward(transitions, mix, emissions, self.links, state.edges)
        log_messages = jnp.log(ratios + 1e-20)
        return MarkovState(of_mix, edges, log_messages), log_mix + log_messages
