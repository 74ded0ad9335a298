"""Inference on one field, run under several assumptions about its class mix.

The first run leaves the mix free. The others fix it: in the raw view, then in the standardised one.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from fieldjax.adapt.field import Field
from fieldjax.adapt.inference import InferenceConfig, Problem, State, infer, report, with_known
from fieldjax.adapt.labels import LabelPrior
from fieldjax.adapt.labels.mix import AnyMix
from fieldjax.adapt.style import StyleModel
from fieldjax.core._pytree import Leaf, pytree
from fieldjax.core._status import Info


@pytree
class Runs:
    """Arrays are stacked over the runs, so that one compiled loop serves them all."""

    styles: StyleModel  # but these are stacked over the views
    views: Leaf  # the one that the style is inferred in
    evidence_weights: Leaf  # [runs, views]
    style_weights: Leaf
    mixes: AnyMix
    config: InferenceConfig

    def __len__(self) -> int:
        return len(self.views)

    def problem(self, run: Array, field: Field, more: tuple[LabelPrior, ...]) -> Problem:
        """From a `field` whose `z`, `evidence` and `earlier_means` have a first axis of views."""
        by_run = self.views, self.evidence_weights, self.style_weights, self.mixes
        view, evidence_weights, style_weight, mix = _at(by_run, run)
        style, x, means = _at((self.styles, field.z, field.earlier_means), view)
        evidence = with_known(jnp.tensordot(evidence_weights, field.evidence, 1), field.known)
        by_view = {"z": style.embed(x), "earlier_means": style.embed(means)}
        field = field._replace(**by_view, evidence=field.among.narrow(evidence))
        return Problem(field, style, style_weight, (mix, *more), self.config)


class Found(NamedTuple):
    """Stacked over the runs. The first three are [runs, rows, candidates]."""

    log_posterior: Array
    log_likelihood: Array
    log_mix: Array
    misfit: Array  # [runs, rows], like the next
    new_odds: Array
    info: Info


def found_by(problem: Problem, state: State) -> Found:
    by_class = state.log_posterior, state.log_likelihood, state.opinions[0].log_prior
    return Found(*by_class, state.misfit, state.new_odds, report(problem, state))


def run_all(runs: Runs, field: Field, more: tuple[LabelPrior, ...], count: int) -> Found:
    """The first `count` runs, with `more` label priors beside that of the mix."""

    def one(run: Array) -> Found:
        problem = runs.problem(run, field, more)
        return found_by(problem, infer(problem))

    return lax.map(one, jnp.arange(count))


def _at(tree: tuple, index: Array) -> tuple:
    return jax.tree.map(lambda a: jnp.asarray(a)[index], tree)
