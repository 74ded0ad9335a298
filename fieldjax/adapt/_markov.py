"""Labels in time order: a Markov chain, as a label prior on top of a prior of the mix."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from fieldjax.adapt._label_prior import Field, LabelPrior
from fieldjax.adapt._neighbours import shares_of
from fieldjax.core._arrays import xp
from fieldjax.core._pytree import Leaf, pytree

_BLOCK = 64  # rows that one scan walks. All blocks go at once.
_LONG_GAP = 10.0  # this many usual steps of time break the chain
_LAGS = 4  # so that short runs do not pass for the long ones of training
_FINAL_PASSES = 4  # so that the last smoothing reaches three blocks to either side


@pytree
class Chain:
    """What the training fields showed of order."""

    affinity: Leaf  # [classes, classes]: how much oftener than chance b follows a in a field
    temperature: Leaf  # of a row's evidence, which overlapping windows repeat
    autocorrelation: Leaf  # of the evidence of neighbouring rows, in a field with order
    inner_weight: Leaf  # of the messages within inference, where they shape the style
    final_weight: Leaf  # of the messages on the blended answers


def links_of(time: np.ndarray, field: np.ndarray) -> np.ndarray:
    """1 where a row follows the one before without a long gap. Rows are by field, then time."""
    steps, same = np.diff(time), field[1:] == field[:-1]
    moving = np.flatnonzero(same & (steps > 0))
    by_size = moving[np.lexsort((steps[moving], field[moving]))]
    fields, starts, counts = np.unique(field[by_size], return_index=True, return_counts=True)
    usual = np.full(field.max() + 1, np.inf)
    usual[fields] = steps[by_size[starts + (counts - 1) // 2]]
    return np.append(False, same & (steps <= _LONG_GAP * usual[field[1:]])).astype(np.float32)


def autocorrelation(p: Leaf, weights: Leaf, links: Leaf) -> Leaf:
    """How alike the probabilities of rows up to four apart are, less one standard error.

    It takes arrays of NumPy or of JAX.
    """
    p, rows = p - shares_of(weights)[..., None, :] @ p, p.shape[-2]
    alike, spread, count, linked = 0, 1e-9, 1 + 0 * weights[..., 0], 1 + 0 * links
    for lag in range(1, min(_LAGS, rows - 1) + 1):
        linked = linked[..., 1:] * links[..., 1 : rows - lag + 1]
        pairs, later, sooner = linked * weights[..., lag:], p[..., lag:, :], p[..., :-lag, :]
        alike += (pairs * (later * sooner).sum(-1)).sum(-1)
        spread += (pairs * (later**2 + sooner**2).sum(-1)).sum(-1) / 2
        count += pairs.sum(-1)
    return alike / spread - count**-0.5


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
    (*fields, rows, classes), blocks = emissions.shape, edges.shape[-2]
    padding = -rows % (blocks * min(rows, _BLOCK))
    after = [(0, 0)] * len(fields) + [(0, padding), (0, 0)]
    emissions = xp.pad(emissions, after, constant_values=1)
    links = xp.pad(links[..., None], after)
    # Divided by the mix, the forward message obeys the same recursion as the backward one.
    matrices = xp.stack([mix[..., None] * transitions / mix[..., None, :], transitions.mT], -3)

    def by_step(forward: Array, backward: Array) -> Array:
        both = xp.stack([forward, backward[..., ::-1, :]], -3)
        return xp.moveaxis(both.reshape(*fields, 2, blocks, -1, both.shape[-1]), -2, 0)

    def send(message: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        emission, link = row
        belief = message * emission
        return link / (belief @ mix[..., None, :, None]) * (belief @ matrices) + (1 - link), message

    onward = xp.concat([links[..., 1:, :], 0 * links[..., :1, :]], axis=-2)
    last, messages = xp.scan(send, edges, (by_step(emissions, emissions), by_step(onward, links)))
    both = xp.moveaxis(messages, 0, -2).reshape(*fields, 2, -1, classes)
    edges = xp.concat([xp.ones_like(last[..., :1, :]), last[..., :-1, :]], axis=-2)
    return (both[..., 0, :, :] * both[..., 1, ::-1, :])[..., :rows, :], edges


def trusted_links(chain: Chain, evidence: Array, weights: Array, links: Array) -> Array:
    """`links`, weakened where this field shows less order than the training fields did."""
    shown = autocorrelation(xp.exp(evidence), weights, links)
    return links * xp.clip(shown / chain.autocorrelation, 0, 1)[..., None]


def _no_messages(like: Array) -> Array:
    *fields, rows, classes = like.shape
    return xp.ones((*fields, 2, -(-rows // _BLOCK), classes), like.dtype)


def _messages(
    chain: Chain, log_p: Array, counts: Array, links: Array, edges: Array
) -> tuple[Array, Array]:
    """`forward_backward` in logs, for a chain within the field's own mix of class `counts`."""
    mix = shares_of(counts + 1)
    transitions = shares_of(chain.affinity * mix[..., None, :])
    tempered = (log_p - xp.log(mix)[..., None, :]) / chain.temperature[..., None, None]
    ratios, edges = forward_backward(transitions, mix, xp.softmax(tempered) + 1e-9, links, edges)
    return xp.log(ratios + 1e-20), edges


def final_messages(chain: Chain, log_p: Array, counts: Array, links: Array) -> Array:
    """What the other rows say of each, given the blended answers."""

    def once(_: int, last: tuple[Array, Array]) -> tuple[Array, Array]:
        return _messages(chain, log_p, counts, links, last[1])

    return xp.fori_loop(0, _FINAL_PASSES, once, (log_p, _no_messages(log_p)))[0]


class MarkovState(NamedTuple):
    of_mix: Any
    edges: Array
    log_messages: Array  # [rows, classes]


@pytree
class Markov:
    """A label prior: labels follow `chain`, within the mix that `mix_prior` gives the field."""

    mix_prior: LabelPrior
    chain: Chain
    links: Leaf  # [rows]: the probability that a row continues the chain of the one before

    def init(self, field: Field) -> MarkovState:
        nothing = xp.zeros_like(field.evidence, field.z.dtype)
        return MarkovState(self.mix_prior.init(field), _no_messages(nothing), nothing)

    def step(
        self, state: MarkovState, field: Field, logits: Array, labels: Array
    ) -> tuple[MarkovState, Array]:
        smoothed = logits + state.log_messages
        of_mix, log_mix = self.mix_prior.step(state.of_mix, field, smoothed, labels)
        log_p = xp.log_softmax(logits + log_mix)
        counts = xp.vecmat(field.weights, xp.exp(log_p)) + field.earlier_counts
        messages, edges = _messages(self.chain, log_p, counts, self.links, state.edges)
        messages *= self.chain.inner_weight[..., None, None]
        return MarkovState(of_mix, edges, messages), log_mix + messages
