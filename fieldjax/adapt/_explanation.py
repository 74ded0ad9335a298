"""Sums up the runs of inference on one field, as the terms and statistics that the blend weighs."""

from typing import NamedTuple

from jax import Array

from fieldjax.adapt._candidates import MANY_CLASSES
from fieldjax.adapt._hypotheses import VIEWS, Adapter, Rows, Runs, run_all
from fieldjax.adapt._label_prior import classes_in
from fieldjax.adapt._markov import trusted_links
from fieldjax.adapt._neighbours import neighbours_mean, shares_of
from fieldjax.adapt._style import StylePrior, marginal_log_likelihood
from fieldjax.core._arrays import xp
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
    nothing = xp.zeros_like(terms["evidence"])
    logits = xp.stack([nothing + terms.get(name, 0) for name in names], -3)
    return xp.maximum(xp.log_softmax(logits), _LEAST_LOG_PROBABILITY)


def single_row_terms(prior: StylePrior, x: Array, evidence: Array) -> dict[str, Array]:
    """The terms that need no field."""
    marginal, mix = marginal_log_likelihood(prior, x @ prior.basis), prior.mix[..., None, :]
    return {"evidence": evidence, "marginal": marginal, "training mix": xp.log(mix)}


def _log_smoothed(p: Array) -> Array:
    return xp.log(p + _SMOOTHING / p.shape[-1])


def _terms(adapter: Adapter, rows: Rows, weights: Array, runs: Runs) -> dict[str, Array]:
    """Logits that each say something about every row's class."""
    x, evidence = rows.views.rows[..., 0, :], xp.unstack(rows.evidence, axis=-2)
    shares, p = shares_of(weights)[..., None, :], xp.exp(runs.posterior)
    answers = xp.concat([p[0], p[min(1, len(p) - 1) :].mean(0)], axis=-1)
    near = xp.split(neighbours_mean(x, weights, answers, adapter.copy_distance), 2, -1)
    style = [adapter.style_weights[..., k, None, None] * runs.likelihood[k] for k in range(len(p))]
    terms = single_row_terms(adapter.prior(), x, evidence[0]) | {
        "mean evidence": shares @ evidence[0],
        "mean probability": _log_smoothed(shares @ xp.exp(evidence[0])),
        "free likelihood": style[0],
        "free mix": runs.log_mix[0],
        "free neighbours": _log_smoothed(near[0]),
        "fixed neighbours": _log_smoothed(near[1]),
    }
    for v, view in enumerate(VIEWS[: len(evidence)]):
        terms[f"{view} evidence"] = evidence[v]
    for v, view in enumerate(VIEWS[: len(p) - 1]):
        # The posterior again, but with known rows judged like all others.
        terms[f"{view} posterior"] = evidence[v] + style[1 + v] + runs.log_mix[1 + v]
    return terms


def _statistics(
    adapter: Adapter, rows: Rows, weights: Array, runs: Runs, earlier: Array, size: Array
) -> dict[str, Array]:
    """Numbers that tell the hypotheses apart."""
    shares, evidence = shares_of(weights), rows.evidence[..., 0, :]
    p, log_dets = xp.exp(evidence), rows.views.log_dets[..., 0, :]
    views, features, mean_p = (
        len(runs.posterior) - 1,
        rows.views.rows.shape[-1],
        xp.vecmat(shares, p),
    )

    def mean(by_row: Array) -> Array:
        return (shares * by_row).sum(-1)

    def likeness(p: Array) -> Array:
        counts = xp.vecmat(weights, p) + earlier + 1e-9
        mix = counts / counts.sum(-1, keepdims=True)
        return -xp.sqrt(xp.maximum(xp.vecdot(mix, xp.log(mix / adapter.mix)), 0) + 1e-6)

    def entropy(p: Array) -> Array:
        return -(p * xp.log(p + 1e-12)).sum(-1)

    # How well each run explains the raw rows: the Jacobians make the views comparable.
    fit = mean((xp.exp(runs.posterior) * (runs.likelihood - runs.posterior)).sum(-1))
    jacobians = log_dets + adapter.priors.log_det
    gains = [fit[1 + v] - fit[0] + (jacobians[..., v] - jacobians[..., 0]) for v in range(views)]
    scaled = min(1, rows.evidence.shape[-2] - 1)
    narrowness = log_dets[..., scaled] / features
    misfit = mean(xp.log(runs.misfit[min(1 + scaled, views)] / features + 0.05))
    return {f"{VIEWS[v]} gain": xp.arcsinh(gain) for v, gain in enumerate(gains)} | {
        "size": xp.minimum(xp.log((size + 1e-6) / adapter.usual_size), 0),
        "free likeness": likeness(xp.exp(runs.posterior[0])),
        "evidence likeness": likeness(p),
        "purity": (mean_p**2).sum(-1),
        "diversity": xp.log(xp.maximum(entropy(mean_p) - mean(entropy(p)), 0) + 0.01),
        "narrowness": narrowness,
        "regret": xp.log(mean(evidence.max(-1)) - xp.vecmat(shares, evidence).max(-1) + 0.05),
        "excess width": xp.maximum(-narrowness - _USUAL_WIDTH, 0),
        "excess misfit": xp.maximum(misfit - _USUAL_MISFIT, 0),
    }


def _strangeness(rows: Rows, runs: Runs) -> Array:
    """Each row's squared distance from its class, and the log of its evidence's doubt of it.

    Each is the least over the runs, since most of them rest on a wrong hypothesis.
    """
    evidence = xp.stack([rows.evidence[..., v, :] for v in [0, *range(len(runs.misfit) - 1)][:3]])
    support = xp.exp(runs.posterior[:3] + evidence).sum(-1)
    doubt = xp.log(xp.maximum(1 - support.max(0), 0) + 1e-3)
    return xp.stack([runs.misfit.min(0) / rows.views.rows.shape[-1], doubt], -1)


@full_precision
def explain(
    names: tuple[tuple[str, ...], tuple[str, ...]],
    adapter: Adapter,
    rows: Rows,
    weights: Array,
    earlier: tuple[Array, Array] | None = None,
) -> Explanation:
    """The terms and statistics of one field that have these `names`.

    `earlier` has the counts [classes] and sums [views, classes, features] of its earlier rows.
    """
    n, views, classes = rows.evidence.shape[-3:]
    earlier = earlier or (xp.zeros_like(adapter.mix), xp.zeros_like(adapter.priors.means))
    evidence = xp.maximum(xp.log_softmax(rows.evidence), _LEAST_LOG_PROBABILITY)
    rows = rows._replace(evidence=evidence)
    if adapter.chain:
        links = trusted_links(adapter.chain, evidence[..., 0, :], weights, rows.links)
        rows = rows._replace(links=links)
    size = xp.vecdot(weights, rows.views.independence) + earlier[0].sum(-1)
    fullness = xp.clip((size / classes_in(adapter.mix) - _FULL[0]) / (_FULL[1] - _FULL[0]), 0, 1)
    hopeless = classes >= MANY_CLASSES and n <= _FULL[0] * classes  # and dear: the fixed mix
    runs = run_all(adapter, rows, weights, earlier, 0 if hopeless else views)
    terms = normalised(_terms(adapter, rows, weights, runs), names[0])
    statistics = _statistics(adapter, rows, weights, runs, earlier[0], size)
    chosen = xp.stack([statistics.get(name, 0 * size) for name in names[1]], -1)
    info = Info(runs.info.steps.max(0), runs.info.objective[0], runs.info.status.max(0))
    strangeness, trusted = _strangeness(rows, runs), rows.links if adapter.chain else None
    return Explanation(terms, chosen, size, fullness, strangeness, info, trusted)
