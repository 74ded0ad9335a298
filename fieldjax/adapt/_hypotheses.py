"""Runs inference on one field under each hypothesis.

One run leaves the class mix free. The others fix it, one in each view.
"""

from typing import NamedTuple

import jax
from jax import Array

from fieldjax.adapt._inference import MOST_STEPS, Problem, infer, observe
from fieldjax.adapt._label_prior import AnyMix, FixedMix, FreeMix, LabelPrior
from fieldjax.adapt._markov import Chain, Markov
from fieldjax.adapt._style import StylePrior
from fieldjax.adapt._views import Views
from fieldjax.core._arrays import xp
from fieldjax.core._pytree import Leaf, pytree, static
from fieldjax.core._status import Info

VIEWS = "raw", "scaled", "aligned"


@pytree
class Adapter:
    """All that inference needs, beside the evidence."""

    priors: StylePrior  # stacked, one for each view
    style_weights: Leaf  # [1 + views]: with the mix free, then with it fixed in each view
    mix: Leaf  # [classes]: the proportions to fix
    slack: Leaf
    usual_size: Leaf  # independent rows in a smallish training field
    copy_distance: Leaf
    chain: Chain | None  # None where rows have no order
    smooth: bool = static(default=True)  # as in `Problem`, like the next
    most_steps: Leaf = float(MOST_STEPS)

    def prior(self, view: int | Array = 0) -> StylePrior:
        axis = self.priors.log_det.ndim - 1
        return jax.tree.map(lambda a: xp.take(a, view, axis, mode="clip"), self.priors)


class Rows(NamedTuple):
    """One field's rows, as inference takes them."""

    views: Views
    evidence: Leaf  # [rows, views, classes] logits
    known: Leaf  # [rows] class numbers, or -1
    links: Leaf  # [rows]: 1 where a row follows the one before in time


class Runs(NamedTuple):
    """The results of inference, stacked: the free run, and then a fixed one for each view."""

    posterior: Array  # [runs, rows, classes], in logs like the next two
    likelihood: Array
    log_mix: Array  # the label prior, without the messages of a chain
    misfit: Array  # [runs, rows]
    info: Info


def run_all(
    adapter: Adapter, rows: Rows, weights: Array, earlier: tuple[Array, Array], views: int
) -> Runs:
    """With the mix free, and then fixed in each of the first `views` views."""

    def pose(number: Array) -> Problem:
        view, slack = xp.maximum(number - 1, 0), xp.where(number > 0, adapter.slack, xp.inf)
        style, style_weight = adapter.prior(view), xp.asarray(adapter.style_weights)[..., number]
        x, evidence = rows.views.rows[..., view, :], rows.evidence[..., view, :]
        before = earlier[0], earlier[1][..., view, :, :]
        field = observe(style, x, evidence, weights, rows.views.independence, rows.known, before)
        labels: LabelPrior
        labels = AnyMix(FreeMix(style.mix, style.concentration), FixedMix(adapter.mix, slack))
        if adapter.chain:
            labels = Markov(labels, adapter.chain, rows.links)
        return Problem(field, style, style_weight, labels, adapter.smooth, adapter.most_steps)

    def solve(problem: Problem) -> Runs:
        state, info = infer(problem)
        found = state.found
        messages = state.prior_state.log_messages if adapter.chain else 0
        by_class = found.log_posterior, found.log_likelihood, found.log_mix - messages
        return Runs(*by_class, state.misfit, info)

    return xp.solve_each(pose, solve, 1 + views)
