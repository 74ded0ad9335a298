"""Sums up the runs of inference on one field, as the terms and statistics that the blend weighs."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from fieldjax.adapt._hypotheses import VIEWS, Adapter, Rows, Runs, run_all
from fieldjax.adapt._label_prior import classes_in
from fieldjax.adapt._markov import trusted_links
from fieldjax.adapt._neighbours import neighbours_mean
from fieldjax.adapt._style import StylePrior, marginal_log_likelihood
from fieldjax.core._numerics import full_precision
from fieldjax.core._pytree import Leaf
from fieldjax.core._status import Info

_LEAST_LOG_PROBABILITY = -25.0  # so that one term's certainty cannot outvote all the others
_SMOOTHING = 0.02  # shared among the classes, in a mean of probabilities
_FULL = 0.5, 0.9  # rows for each class, over which a field comes to be able to show a mix
_USUAL_WIDTH = 0.25  # in logs. No mix of classes makes a field much wider than the training ones.
_USUAL_MISFIT = 0.2  # in logs. Rows that fit worse than this, once scaled, share no one style.


class Explanation(NamedTuple):
    """What the blend weighs."""

    terms: Leaf  # [terms, rows, classes] log probabilities
    statistics: Leaf  # what the gates read
    size: Leaf  # independent rows
    fullness: Leaf  # 0 where the rows are too few to have the fixed mix, up to 1
    strangeness: Leaf  # [rows, 2]: signs that a row is of no known class
    info: Info
    links: Leaf | None = None  # [rows]: as far as this field's order is trusted


def normalised(terms: dict[str, Array], names: tuple[str, ...]) -> Array:
    """The named logits, stacked as log probabilities. One that is absent says nothing."""
    logits = [jnp.broadcast_to(terms.get(name, 0), terms["evidence"].shape) for name in names]
    return jnp.maximum(jax.nn.log_softmax(jnp.stack(logits)), _LEAST_LOG_PROBABILITY)


def single_row_terms(prior: StylePrior, x: Array, evidence: Array) -> dict[str, Array]:
    """The terms that need no field."""
    marginal = marginal_log_likelihood(prior, x @ prior.basis)
    return {"evidence": evidence, "marginal": marginal, "training mix": jnp.log(prior.mix)}


def _log_smoothed(p: Array) -> Array:
    return jnp.log(p + _SMOOTHING / p.shape[-1])


def _terms(adapter: Adapter, rows: Rows, weights: Array, runs: Runs) -> dict[str, Array]:
    """Logits that each say something about every row's class."""
    x, evidence, shares = rows.views.rows[:, 0], rows.evidence, weights / (weights.sum() + 1e-12)
    fixed = slice(min(1, len(runs.posterior) - 1), None)
    answers = jnp.hstack([jnp.exp(runs.posterior[0]), jnp.exp(runs.posterior[fixed]).mean(0)])
    near = jnp.hsplit(neighbours_mean(x, weights, answers, adapter.copy_distance), 2)
    terms = single_row_terms(adapter.prior(), x, evidence[:, 0]) | {
        "mean evidence": shares @ evidence[:, 0],
        "mean probability": _log_smoothed(shares @ jnp.exp(evidence[:, 0])),
        "free likelihood": adapter.style_weights[0] * runs.likelihood[0],
        "free mix": runs.log_mix[0],
        "free neighbours": _log_smoothed(near[0]),
        "fixed neighbours": _log_smoothed(near[1]),
    }
    for v, view in enumerate(VIEWS[: evidence.shape[1]]):
        terms[f"{view} evidence"] = evidence[:, v]
    for v, view in enumerate(VIEWS[: len(runs.posterior) - 1]):
        # The posterior again, but with known rows judged like all others.
        style = adapter.style_weights[1 + v] * runs.likelihood[1 + v]
        terms[f"{view} posterior"] = evidence[:, v] + style + runs.log_mix[1 + v]
    return terms


def _statistics(
    adapter: Adapter, rows: Rows, weights: Array, runs: Runs, earlier: Array, size: Array
) -> dict[str, Array]:
    """Numbers that tell the hypotheses apart."""
    shares, evidence = weights / (weights.sum() + 1e-12), rows.evidence[:, 0]
    p = jnp.exp(evidence)
    views, features = len(runs.posterior) - 1, rows.views.rows.shape[2]

    def likeness(p: Array) -> Array:
        counts = weights @ p + earlier + 1e-9
        mix = counts / counts.sum()
        return -jnp.sqrt(jnp.maximum(mix @ jnp.log(mix / adapter.mix), 0) + 1e-6)

    def entropy(p: Array) -> Array:
        return -(p * jnp.log(p + 1e-12)).sum(-1)

    # How well each run explains the raw rows: the Jacobians make the views comparable.
    surplus = runs.likelihood - runs.posterior
    fit = jnp.einsum("rnc,rnc->rn", jnp.exp(runs.posterior), surplus) @ shares
    fit += (rows.views.log_dets[0] + adapter.priors.log_det)[jnp.array([0, *range(views)])]
    scaled = min(1, rows.evidence.shape[1] - 1)
    narrowness = rows.views.log_dets[0, scaled] / features
    misfit = shares @ jnp.log(runs.misfit[min(1 + scaled, views)] / features + 0.05)
    return {f"{VIEWS[v]} gain": jnp.arcsinh(fit[1 + v] - fit[0]) for v in range(views)} | {
        "size": jnp.minimum(jnp.log((size + 1e-6) / adapter.usual_size), 0),
        "free likeness": likeness(jnp.exp(runs.posterior[0])),
        "evidence likeness": likeness(p),
        "purity": ((shares @ p) ** 2).sum(),
        "diversity": jnp.log(jnp.maximum(entropy(shares @ p) - shares @ entropy(p), 0) + 0.01),
        "narrowness": narrowness,
        "regret": jnp.log(shares @ evidence.max(1) - (shares @ evidence).max() + 0.05),
        "excess width": jax.nn.relu(-narrowness - _USUAL_WIDTH),
        "excess misfit": jax.nn.relu(misfit - _USUAL_MISFIT),
    }


def _strangeness(rows: Rows, runs: Runs) -> Array:
    """Each row's squared distance from its class, and the log of its evidence's doubt of it.

    Each is the least over the runs, since most of them rest on a wrong hypothesis.
    """
    evidence = rows.evidence[:, jnp.array([0, *range(len(runs.posterior) - 1)])[:3]]
    support = jnp.einsum("rnc,nrc->rn", jnp.exp(runs.posterior[:3]), jnp.exp(evidence))
    doubt = jnp.log(jnp.maximum(1 - support.max(0), 0) + 1e-3)
    return jnp.stack([runs.misfit.min(0) / rows.views.rows.shape[2], doubt], 1)


@full_precision
def explain(
    adapter: Adapter,
    names: tuple[tuple[str, ...], tuple[str, ...]],
    rows: Rows,
    weights: Array,
    earlier: tuple[Array, Array],
) -> Explanation:
    """The terms and statistics of one field that have these `names`.

    `earlier` has the counts [classes] and sums [views, classes, features] of its earlier rows.
    """
    n, views, classes = rows.evidence.shape
    evidence = jnp.maximum(jax.nn.log_softmax(rows.evidence), _LEAST_LOG_PROBABILITY)
    rows = rows._replace(evidence=evidence)
    if adapter.chain:
        links = trusted_links(adapter.chain, evidence[:, 0], weights, rows.links)
        rows = rows._replace(links=links)
    size = weights @ rows.views.independence + earlier[0].sum()
    fullness = jnp.clip((size / classes_in(adapter.mix) - _FULL[0]) / (_FULL[1] - _FULL[0]), 0, 1)
    runs = run_all(adapter, rows, weights, earlier, views if n > _FULL[0] * classes else 0)
    terms = normalised(_terms(adapter, rows, weights, runs), names[0])
    statistics = _statistics(adapter, rows, weights, runs, earlier[0], size)
    chosen = jnp.array([statistics.get(name, 0) for name in names[1]], size.dtype)
    info = Info(runs.info.steps.max(), runs.info.objective[0], runs.info.status.max())
    strangeness, trusted = _strangeness(rows, runs), rows.links if adapter.chain else None
    return Explanation(terms, chosen, size, fullness, strangeness, info, trusted)
