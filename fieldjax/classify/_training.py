"""Fits the classifier, with every setting chosen on held-out training fields.

1. Sort the rows, learn the embedding, and split the sources into folds.
2. Cut validation episodes from the held-out fields, and score them by each fold's base classifiers.
3. Weigh those classifiers, adapt to each episode, and fit the blend and the quantiles.
4. Fit the base classifiers and the style to all rows.
"""

from collections.abc import Mapping
from dataclasses import replace

import jax
import numpy as np
from numpy.typing import ArrayLike

from fieldjax.classify._adapter import Adapter, fit_adapter
from fieldjax.classify._blend_fit import (
    ValidationSample,
    calibrate_one_class,
    fit_blend,
    sample_probabilities,
)
from fieldjax.classify._config import FieldConfig
from fieldjax.classify._markov_fit import fit_chain, untried_chain
from fieldjax.classify._pipeline import LEAST_EVIDENCE, FieldModel
from fieldjax.classify._pool_fit import (
    POOL_ROWS,
    SPREAD_ROWS,
    fit_pool,
    truth_first,
    unvalidated_weights,
)
from fieldjax.classify._quantiles import fit_quantiles
from fieldjax.classify._regimes import SKEWED_FIELDS, WHOLE_FIELDS, class_episodes, ordered_episodes
from fieldjax.classify._stats import training_stats
from fieldjax.classify._validation import (
    adapting_pays,
    by_fold,
    draw_sample,
    errors_by_regime,
    held_out_locality,
    read_blend_inputs,
    validation_sample,
)
from fieldjax.core._batches import Fields, take
from fieldjax.core._devices import from_each_host, from_first_host
from fieldjax.core._sizes import chunks
from fieldjax.learners._learner import Pool, score_rows
from fieldjax.learners._views import fit_views
from fieldjax.sources._arguments import TrainingData, check_classification, check_training_data
from fieldjax.sources._episodes import Episodes
from fieldjax.sources._fields import FieldRows
from fieldjax.sources._folds import stratified_folds
from fieldjax.sources._hosts import shared_sample, with_own_rows
from fieldjax.sources._plan import MANY_CLASSES, shortlist_size
from fieldjax.sources._samples import Samples, held_out_scores
from fieldjax.sources._training_table import TrainingTable, training_table

_DEFAULT_CONFIG = FieldConfig()


def fit_field_model(
    x: ArrayLike,
    y: ArrayLike,
    field: ArrayLike,
    config: FieldConfig = _DEFAULT_CONFIG,
    seed: int = 0,
    *,
    weights: ArrayLike | None = None,
    time: ArrayLike | None = None,
    evidence: ArrayLike | None = None,
) -> FieldModel:
    """Learns the base classifiers, the style and the label priors, and how far to trust each.

    This is what `FieldClassifier.fit` calls. It loops on the host, so it cannot be traced. The
    order of the rows plays no part unless `config.ordered` is set or `time` is given. Within
    `use_devices` it learns from all hosts, which must number classes and fields alike.

    Args:
      x: [rows, features] in any units, with NaN for missing cells.
      y: [rows] class numbers, from 0.
      field: [rows] field numbers from 0, or [rows, levels] with the outermost level first.
      config: the settings, and any parts of your own.
      seed: of the validation episodes, the samples of rows and the trees.
      weights: [rows] sample weights. A row of weight 0 is as if absent.
      time: [rows] numbers that order each field's rows. A long gap breaks the sequence.
      evidence: [rows, classes] log probabilities from a classifier of your own, each from a fit
        that did not see the row's field. `classify_field` then needs that classifier's too.

    Returns:
      The model, for `classify_field`, which has an example.

    Raises:
      ValueError: if an argument has the wrong shape or is not finite, or a class has no row.
    """
    data = check_training_data(x, y, field, weights=weights, time=time, evidence=evidence)
    model, _ = train_classifier(data, config, seed)
    return model


def train_classifier(
    own: TrainingData, config: FieldConfig, seed: int
) -> tuple[FieldModel, ValidationSample | None]:
    """The model from this host's `own` rows, and the sample that its blend was fitted to."""
    ordered = config.ordered or own.time is not None
    data = check_classification(shared_sample(own, own.y, ordered=ordered))
    classes = int(data.y.max()) + 1
    mix, log_class_weights = config.declared_mix(classes), config.log_weights(classes)
    if ordered and shortlist_size(classes):
        raise ValueError(
            f"Time order takes up to {MANY_CLASSES - 1} classes, and there are {classes}."
        )
    embedding, table = training_table(data, data.y, ordered=ordered, seed=from_each_host(seed)[0])
    if config.named_mix == "auto" and table.has_one_label_per_field:
        config = replace(config, class_mix="one_class")
    one_class = config.named_mix == "one_class"
    if one_class and table.has_fields:
        labels = table.class_draws(0)[table.y[np.unique(table.source, return_index=True)[1]]]
        table = replace(table, fold=stratified_folds(labels, count=table.plan.folds)[table.source])
    table = with_own_rows(table, embedding, own)
    class_means = table.class_means(embedding.filled_scores(table.own.given.x))
    table = replace(table, given=table.given._replace(x=np.empty(0)))  # frees a copy of the rows

    count = table.plan.views if mix is None and not one_class else 1
    samples = Samples.of(table, fit_views(table.x, table.y, table.field, count=count))
    adapter, episodes = fit_adapter(samples, config, None), class_episodes(table, config.named_mix)
    model = FieldModel(
        embedding=embedding,
        evidence=(),
        calibration=None,
        adapter=adapter,
        log_class_weights=log_class_weights,
        class_means=class_means,
        trust=None,
        validation={},
        levels=table.levels,
        sources=None,
        plan=table.plan,
    )
    if episodes:
        model, sample = _validate(model, samples, episodes, config)
    else:
        model, sample = _without_validation(model, samples, config), None
    if mix is not None:  # only now, as the episodes have the training mix, which cannot confirm it
        model = replace(model, adapter=model.adapter.with_mix(mix))
    model = from_first_host(model)
    if table.plan.remembers_sources:
        model = replace(model, sources=training_stats(samples.own, model.adapter.style_prior))
    return model, sample


def _without_validation(model: FieldModel, samples: Samples, config: FieldConfig) -> FieldModel:
    """With middling settings, for a table in which no row can be held out."""
    table, pools = samples.table, []
    for view in range(len(samples.views)) if table.given.evidence is None else ():
        fitted = [
            c for learner in config.learners if (c := learner(samples(view, None))) is not None
        ]
        viewed = samples.viewed(slice(SPREAD_ROWS))
        scores = [score_rows(c, viewed, view=view, outputs=table.classes) for c in fitted]
        pools.append(Pool(tuple(fitted), weights=unvalidated_weights(scores), bias=np.float32(0)))
    adapter = replace(
        model.adapter.with_style_weight(float(np.mean(config.style_weights_for(False)))),
        adapts=np.bool_(model.one_class),
        chain=None if table.links is None or model.one_class else untried_chain(table),
    )
    return replace(model, evidence=tuple(pools), adapter=adapter)


def _validate(
    model: FieldModel, samples: Samples, episodes: Episodes, config: FieldConfig
) -> tuple[FieldModel, ValidationSample]:
    """Fits the pools and the blend, and last the chain, so that order changes neither of those."""
    table = samples.table
    recordings = None if table.links is None or model.one_class else ordered_episodes(table)
    adapters = {k: fit_adapter(samples, config, k) for k in np.unique(table.fold[table.held_out])}
    rows, learners, pools = _score_episodes(samples, config, episodes, recordings)
    count = len(episodes.rows)
    rows, recorded = take(rows, slice(count)), take(rows, slice(count, None))

    attempts = (
        _fit_blend_under(style_weight, model, adapters, rows, episodes, table)
        for style_weight in config.style_weights_for(table.given.evidence is not None)
    )
    _, model, adapters, sample = min(attempts, key=lambda attempt: attempt[0])
    adapter = replace(model.adapter, locality=held_out_locality(adapters, rows, episodes, table))
    model = replace(model, adapter=adapter)
    if recordings:
        model = _with_chain(model, adapters, recorded, recordings, table)
    del rows, recorded  # the final fit needs the room

    if table.given.evidence is not None:
        # One field's class mix must not be imposed on a model that may have seen many.
        calibration = replace(pools[0], bias=pools[0].bias * table.has_fields)
        return replace(model, calibration=calibration), sample
    for view, pool in enumerate(pools):
        every_row = samples(view, None)
        fitted = [config.learners[k](every_row) for k in learners[view]]
        pools[view] = replace(pool, classifiers=tuple(c for c in fitted if c is not None))
    return replace(model, evidence=tuple(pools)), sample


def _score_episodes(
    samples: Samples, config: FieldConfig, episodes: Episodes, recordings: Episodes | None
) -> tuple[FieldRows, list[list[int]], list[Pool]]:
    """The rows of both sets of episodes with their held-out scores.

    Also, for each view, the positions of the learners that apply, and their pool's weights.
    """
    table = samples.table
    both = episodes.followed_by(recordings) if recordings else episodes
    rows, viewed = both.view(table, samples.views)
    if table.given.evidence is None:
        by_view = held_out_scores(
            samples, config.learners, rows=both.rows, viewed=viewed, outputs=table.classes
        )
    else:
        by_view = [{0: table.given.evidence[both.rows].clip(LEAST_EVIDENCE).astype("f4")}]

    whole = np.flatnonzero(episodes.of(WHOLE_FIELDS))
    sources = len(np.unique(table.source[both.rows[whole]]))
    whole = whole[np.argsort(table.uniform(both.rows[whole], 1))[:POOL_ROWS]]
    pools = [
        fit_pool(
            [scores[whole] for scores in by_learner.values()],
            table.y[both.rows[whole]],
            weights=both.weights(table)[whole],
            sources=sources,
            mix=table.mix,
        )
        for by_learner in by_view
    ]
    pooled = np.empty((len(both.rows), len(samples.views), table.classes), np.float32)
    for some in chunks(len(pooled), table.classes):  # with many classes, a whole copy is large
        pairs = zip(pools, by_view, strict=True)
        pooled[some] = np.stack([p.combine(take(list(s.values()), some)) for p, s in pairs], 1)
    return rows._replace(scores=pooled), [list(by_learner) for by_learner in by_view], pools


def _fit_blend_under(
    style_weight: float,
    model: FieldModel,
    adapters: Mapping[int, Adapter],
    rows: FieldRows,
    episodes: Episodes,
    table: TrainingTable,
) -> tuple[float, FieldModel, dict[int, Adapter], ValidationSample]:
    """The log loss under this style weight, and the model and folds' adapters with its blend."""
    adapters = {fold: a.with_style_weight(style_weight) for fold, a in adapters.items()}

    def read(adapter: Adapter, own: np.ndarray, fields: Fields) -> tuple:
        given = rows if len(own) == len(rows.x) else take(rows, own)  # a copy may be large
        return read_blend_inputs(adapter, given, fields, table.y[episodes.rows[own]])

    kept, weights = draw_sample(episodes, table)
    inputs, is_listed, novelty_signs = take(by_fold(read, adapters, episodes, table), kept)
    drawn = episodes.take(kept)
    sample = validation_sample(
        inputs,
        regime=drawn.regime,
        episode=drawn.episode,
        weights=weights * is_listed,
        classes=table.classes,
        sources=len(np.unique(table.source[episodes.rows])),
        dispersion=table.dispersion,
    )
    blend, (adapted, single) = jax.device_get(fit_blend(model.adapter.blend, sample))
    if model.one_class and table.has_fields:
        blend = calibrate_one_class(blend, sample)
        adapted, single = jax.device_get(sample_probabilities(blend, sample))
    log_loss = -sample.regime_weights @ sample.regimes @ np.log(adapted[0] + 0.003)

    pays = table.has_fields and adapting_pays(sample, adapted=adapted, single=single)
    adapts = np.bool_(pays or model.one_class)
    errors = errors_by_regime(sample, adapted=adapted, single=single) if table.has_fields else {}
    trust = fit_quantiles(
        drawn,
        table,
        regimes=[WHOLE_FIELDS, SKEWED_FIELDS],
        adapted=(adapted if adapts else single)[:, : len(kept)] * is_listed,
        single=single[:, : len(kept)] * is_listed,
        novelty_signs=novelty_signs,
    )
    adapter = replace(model.adapter.with_style_weight(style_weight), blend=blend, adapts=adapts)
    model = replace(model, adapter=adapter, trust=trust, validation=errors)
    adapters = {fold: replace(a, blend=blend, adapts=adapts) for fold, a in adapters.items()}
    return log_loss, model, adapters, sample


def _with_chain(
    model: FieldModel,
    adapters: Mapping[int, Adapter],
    rows: FieldRows,
    recordings: Episodes,
    table: TrainingTable,
) -> FieldModel:
    assert model.trust is not None
    chain, p, novelty_signs = fit_chain(adapters, rows, recordings, table)
    p = np.take_along_axis(p, truth_first(p, table.y[recordings.rows], rivals=1), 1).T
    in_order = fit_quantiles(
        recordings, table, [WHOLE_FIELDS], adapted=p, single=p, novelty_signs=novelty_signs
    )
    # A new field may turn out to have no order, so sets must cover both cases.
    adapted = np.minimum(model.trust.adapted, in_order.adapted)
    trust = replace(in_order, adapted=adapted, single=model.trust.single)
    return replace(model, adapter=replace(model.adapter, chain=chain), trust=trust)
