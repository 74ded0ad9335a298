"""Fits the whole model, with every setting chosen on held-out training fields."""

from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from fieldjax.adapt.blend.fit import HeldOutRows, calibrated, fit_blend
from fieldjax.adapt.evidence import LEAST_EVIDENCE, Pool
from fieldjax.adapt.model import Adapter, FieldModel, Rows
from fieldjax.adapt.plan import MANY_CLASSES
from fieldjax.adapt.stages import scores_of, views_of
from fieldjax.adapt.training import validation
from fieldjax.adapt.training.adapters import (
    fit_adapter,
    with_mix,
    with_style_weight,
)
from fieldjax.adapt.training.arguments import checked, with_classes
from fieldjax.adapt.training.chain import fit_chain, untried_chain
from fieldjax.adapt.training.config import FieldConfig
from fieldjax.adapt.training.episodes import (
    SKEWED,
    WHOLE,
    Episodes,
    draw_episodes,
    ordered_episodes,
)
from fieldjax.adapt.training.evidence import (
    POOL_ROWS,
    SPREAD_ROWS,
    fit_classifiers,
    fit_pool,
    held_out_scores,
    truth_first,
    unvalidated_weights,
)
from fieldjax.adapt.training.hosts import shared_sample, with_own_rows
from fieldjax.adapt.training.quantiles import fit_trust
from fieldjax.adapt.training.samples import Samples
from fieldjax.adapt.training.sources import remember_sources
from fieldjax.adapt.training.table import training_table, with_stratified_folds
from fieldjax.adapt.trust import Trust
from fieldjax.core._batches import take
from fieldjax.core._devices import from_each_host
from fieldjax.core._sizes import chunks

_DEFAULTS = FieldConfig()


class Pooling(NamedTuple):
    """How the evidence of one view is weighed."""

    kinds: tuple[int, ...]  # the places of the learners that apply
    pool: Pool  # without its classifiers


class Validated(NamedTuple):
    """What held-out fields settled."""

    adapter: Adapter
    trust: Trust | None = None
    errors: dict[str, dict[str, float]] | None = None
    rows: HeldOutRows | None = None  # that the blend was fitted to
    dispersion: float = 0.0


def fit_field_model(
    x: ArrayLike,
    y: ArrayLike,
    field: ArrayLike,
    config: FieldConfig = _DEFAULTS,
    seed: int = 0,
    *,
    weights: ArrayLike | None = None,
    time: ArrayLike | None = None,
    evidence: ArrayLike | None = None,
) -> FieldModel:
    """Learns the evidence, the style and the label priors, and how far to trust each.

    It loops on the host, so it cannot be traced. The order of the rows plays no part unless
    `config.ordered` is set or `time` is given. Within `use_devices` it learns from all hosts,
    which number classes and fields alike.

    Args:
      x: [rows, features] in any units, with NaN for missing cells.
      y: [rows] class numbers, from 0.
      field: [rows] field numbers from 0, or [rows, levels] with the outermost level first.
      config: the settings.
      seed: of the validation episodes, the samples of rows and the trees.
      weights: [rows]. A row of weight 0 is as if absent.
      time: [rows] numbers that order each field's rows. A long gap breaks the chain.
      evidence: [rows, classes] log probabilities from a classifier of your own, each from a fit
        that did not see the row's field. `classify_field` then needs that classifier's too.
    """
    return train(x, y, field, config, seed, weights, time, evidence)[0]


def train(
    x: ArrayLike,
    y: ArrayLike,
    field: ArrayLike,
    config: FieldConfig,
    seed: int,
    *more: ArrayLike | None,
) -> tuple[FieldModel, Validated]:
    """`fit_field_model`, and what its validation found."""
    own, seed = checked(x, y, field, *more), from_each_host(seed)[0]
    ordered = config.ordered or own.time is not None
    data = with_classes(shared_sample(own, own.y, ordered))
    classes = int(data.y.max()) + 1
    mix, log_class_weights = config.declared_mix(classes), config.log_weights(classes)
    if ordered and classes >= MANY_CLASSES:
        raise ValueError(
            f"Time order takes up to {MANY_CLASSES - 1} classes, and there are {classes}."
        )
    embedding, table = training_table(data, data.y, ordered, config.columns, seed)
    if config.named_mix == "auto" and table.has_one_label_per_field:
        config = replace(config, class_mix="one_class")
    one_class = config.named_mix == "one_class"
    table = with_stratified_folds(table) if one_class and table.has_fields else table
    table = with_own_rows(table, embedding, own)
    means = table.class_means(embedding.filled_scores(table.own.given.x))
    table = replace(table, given=table.given._replace(x=np.empty(0)))  # frees a copy of the rows
    views = table.plan.views if mix is None and not one_class else 1
    samples = Samples.of(table, views, config.columns)
    episodes = draw_episodes(table, config.named_mix)

    adapter, pooling = fit_adapter(samples, config, None), None
    if episodes:
        pooling, found = _validate(adapter, samples, episodes, config)
    else:
        adapter = with_style_weight(adapter, float(np.mean(config.style_weights_for(False))))
        chain = untried_chain(table) if ordered and not one_class else None
        found = Validated(replace(adapter, adapts=np.bool_(one_class), chain=chain))
    adapter = found.adapter
    if mix is not None:  # only now, as the episodes have the training mix, which cannot confirm it
        adapter = replace(with_mix(adapter, mix), adapts=np.True_)

    pools: tuple[Pool, ...] = ()
    calibration = None
    if data.evidence is None:
        pools = _final_pools(samples, config, pooling)
    elif pooling:
        calibration = pooling[0].pool
    remembers = table.plan.remembers_sources
    sources = remember_sources(samples.own, adapter.geometry) if remembers else None
    parts = embedding, pools, calibration, adapter, log_class_weights, means, found.trust
    return FieldModel(*parts, found.errors or {}, table.levels, sources, table.plan), found


def _final_pools(
    samples: Samples, config: FieldConfig, pooling: list[Pooling] | None
) -> tuple[Pool, ...]:
    pools = []
    for view in range(len(samples.views)):
        fitted = fit_classifiers(samples(view, None), config.learners)
        if pooling:
            kinds, pool = pooling[view]
            pools.append(replace(pool, classifiers=tuple(fitted[k] for k in kinds)))
        else:
            kept = tuple(c for c in fitted if c is not None)
            rows = samples.viewed(slice(SPREAD_ROWS))
            scores = [scores_of(c, rows, view, samples.table.classes) for c in kept]
            pools.append(Pool(kept, unvalidated_weights(scores), np.float32(0)))
    return tuple(pools)


def _validate(
    adapter: Adapter, samples: Samples, episodes: Episodes, config: FieldConfig
) -> tuple[list[Pooling], Validated]:
    """The pools, then the blend, and then the chain: so order changes neither of the others."""
    table = samples.table
    recordings = None if table.links is None or adapter.one_class else ordered_episodes(table)
    folds = np.unique(table.fold[table.held_out])
    adapters = {fold: fit_adapter(samples, config, fold) for fold in folds}
    pooling, rows, recorded = _with_evidence(samples, config, episodes, recordings)
    kept, weights = validation.sample_of(episodes, table)
    sample, fields = episodes.take(kept), len(np.unique(table.source[episodes.rows]))

    def attempt(style_weight: float) -> tuple:
        tried = {fold: with_style_weight(a, style_weight) for fold, a in adapters.items()}
        read = take(validation.by_fold(validation.read, tried, rows, episodes, table), kept)
        held_out = validation.held_out_rows(read, sample.regime, weights, table.classes, fields)
        blend, answers = jax.device_get(fit_blend(adapter.blend, held_out, config.blend_fit))
        if adapter.one_class and table.has_fields:
            blend, answers = calibrated(blend, held_out)
        loss = -held_out.stakes @ held_out.regimes @ np.log(answers[0][0] + 0.003)
        return loss, style_weight, tried, read, held_out, blend, answers

    candidates = config.style_weights_for(table.given.evidence is not None)
    best = min(map(attempt, candidates), key=lambda found: found[0])
    _, style_weight, adapters, read, held_out, blend, (adapted, single) = best
    errors, helps = validation.judge(adapted, single, held_out.regimes, table.dispersion)
    errors, helps = (errors, helps) if table.has_fields else ({}, False)
    helps |= adapter.one_class
    answers = [p[:, : len(kept)] * read.listed for p in (adapted if helps else single, single)]
    trust = fit_trust(
        answers, read.strangeness, [sample.of(WHOLE), sample.of(SKEWED)], sample, table
    )
    chosen = {"blend": blend, "adapts": np.bool_(helps)}
    adapters = {fold: replace(a, **chosen) for fold, a in adapters.items()}
    chosen["locality"] = validation.locality(adapters, rows, episodes, table)
    adapter = replace(with_style_weight(adapter, style_weight), **chosen)
    if recordings:
        chain, p, strangeness = fit_chain(adapters, recorded, recordings, table)
        p = np.take_along_axis(p, truth_first(p, table.y[recordings.rows], 1), 1).T
        in_order = fit_trust([p, p], strangeness, [recordings.of(WHOLE)], recordings, table)
        # A new field may turn out to have no order, so sets must cover both cases.
        trust = replace(
            in_order, adapted=np.minimum(trust.adapted, in_order.adapted), single=trust.single
        )
        adapter = replace(adapter, chain=chain)
    return pooling, Validated(adapter, trust, errors, held_out, table.dispersion)


def _with_evidence(
    samples: Samples, config: FieldConfig, episodes: Episodes, recordings: Episodes | None
) -> tuple[list[Pooling], Rows, Rows]:
    """The pools' weights, and the rows of both sets of episodes with their held-out evidence."""
    table, both = samples.table, episodes.followed_by(recordings)
    x, seen = table.x[both.rows], table.seen[both.rows]
    viewed, weights, votes = views_of(samples.views, x, seen, both.fields)
    if table.given.evidence is None:
        scores = held_out_scores(samples, config.learners, both.rows, viewed, table.classes)
    else:
        scores = [{0: table.given.evidence[both.rows].clip(LEAST_EVIDENCE).astype("f4")}]
    whole = np.flatnonzero(episodes.of(WHOLE))
    sources = len(np.unique(table.source[both.rows[whole]]))
    whole = whole[np.argsort(table.uniform(both.rows[whole], 1))[:POOL_ROWS]]
    rows, lengths = both.rows[whole], np.bincount(both.episode)[both.episode[whole]]
    labels = table.y[rows], table.weights[rows] / np.sqrt(lengths), sources, table.mix
    pooling = [Pooling(tuple(s), fit_pool([a[whole] for a in s.values()], *labels)) for s in scores]
    evidence = np.empty((len(votes), len(samples.views), table.classes), np.float32)
    for some in chunks(*evidence.shape[::2]):  # with many classes, a whole copy is dear
        pairs = zip(pooling, scores, strict=True)
        pooled = [p.pool.logits([a[some] for a in s.values()]) for p, s in pairs]
        evidence[some] = np.stack(pooled, 1)
    found = Rows(x, weights, votes, evidence, np.full(len(x), -1, np.int32), both.links(table))
    count = len(episodes.rows)
    return pooling, Rows(*(a[:count] for a in found)), Rows(*(a[count:] for a in found))
