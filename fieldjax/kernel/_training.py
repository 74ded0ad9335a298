"""From rows and class numbers to fitted kernel models, stage by stage."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fieldjax.core._progress import progress
from fieldjax.core._status import Status
from fieldjax.kernel import _ridge, _sampling
from fieldjax.kernel._learning import learn_kernels, winners_ranks
from fieldjax.kernel._rules import UniformModel
from fieldjax.kernel._sampling import gram_size, padded
from fieldjax.kernel._spans import HeldOutRows, learn_class_kernels
from fieldjax.kernel._weighted import Metric, WeightedModel, cue_distances, cue_slices, embed

_embed, _cue_distances = jax.jit(embed), jax.jit(cue_distances)

_SPAN_SLOTS = 128  # prototypes that span a class
_SPAN_DISTANCES = 2**24  # cues × members × held-out rows in a step of learning the class kernels
_CASCADE_FROM = 16  # classes
_CASCADE_ROWS = 1024  # held-out rows that set the length of the shortlist
_CASCADE_MARGIN = 1.5  # the shortlist is this many times as long as any of them needed
_SHORTEST_LIST = 8
_TYPICAL_PAIRS = 256  # of rows, which measure each cue's part of a distance
_POWERS = 1.0, 0.5  # that an embedding may take
_HANDICAP = 3.0  # nats over all rows, by which another embedding must beat the expected one
_HISTOGRAM_SPREAD = 0.01  # rows whose totals differ by less than this share are histograms


def fit_uniform(
    x: np.ndarray,
    labels: np.ndarray,
    max_prototypes: int,
    rng: np.random.Generator,
    *,
    shared: bool = False,
    reference: int | None = None,
    cascade: bool = False,
    cues: tuple[int, ...] = (),
) -> tuple[UniformModel, np.ndarray]:
    """The paper's K-CSC, or its SG-MRF if the kernel is `shared`, and each class's cue weights."""
    ranks = _sampling.ranks_in_class(labels, rng)
    kept = _sampling.evenly(ranks, max_prototypes)
    members = _sampling.by_class(labels[kept], ranks[kept], max_prototypes)
    key, cascade_key = jax.random.split(jax.random.key(rng.integers(2**31)))
    several = cues if len(cues) > 1 else ()
    model, info = learn_kernels(
        key, x[kept][members], members >= 0, shared=shared, reference=reference, cues=several
    )
    if info.status != Status.OK:
        raise ValueError("The features are too large for the kernel to be learned: rescale them.")
    if cascade and len(members) >= _CASCADE_FROM:
        needed = winners_ranks(cascade_key, model, _CASCADE_ROWS).max()
        size = max(int(_CASCADE_MARGIN * needed), _SHORTEST_LIST)
        if size <= len(members) // 2:  # a longer list saves little
            model = dataclasses.replace(model, shortlist=size)
    model = jax.device_get(model)
    pairs = x[rng.integers(len(x), size=(2, _TYPICAL_PAIRS))]
    return model, _uniform_cue_weights(model, pairs, cues)


def _uniform_cue_weights(model: Any, pairs: np.ndarray, cues: tuple[int, ...]) -> np.ndarray:
    """Each cue's part of the distance within `pairs` of rows, under each class's kernel."""
    if model.scales is None:
        return np.ones((len(model.mask), 1))
    terms = []
    for a, b, scale in zip(model.kernels.a, model.kernels.b, model.scales, strict=True):
        u, v = np.sign(pairs) * np.abs(pairs, dtype=float) ** a
        terms.append((np.abs(scale * (u - v)) ** b).mean(0))
    return np.add.reduceat(terms, [cue.start for cue in cue_slices(cues)], 1)


def _choose_embedding(
    x: np.ndarray, sample: np.ndarray, labels: np.ndarray, n_classes: int
) -> tuple[float, np.ndarray]:
    """The power a and the column scales of one cue: the best of four, by held-out loss.

    Columns in different units must be standardised, but the rare bins of a histogram must not.
    """
    candidates, losses = [], []
    for a in _POWERS:
        powers = np.sign(x) * np.abs(x) ** a
        spread = powers.std(0, dtype=float)
        varies = (np.ptp(powers, axis=0) > 0) & (spread > 1e-30)
        u = powers[sample] - np.median(powers[sample], 0)
        for unit in (spread, spread.max()):
            scale = (varies / np.where(varies, unit, 1)).astype(x.dtype)
            d = _ridge.centred_distances(padded(u * scale, len(labels)))
            candidates.append((a, scale))
            losses.append(_ridge.quick_loss(d, labels, n_classes))
    # Columns that add up to a constant are a histogram, which expects plain square roots. Others
    # expect the choice that is blind to units.
    totals = x.sum(1)
    is_histogram = x.min() >= 0 and np.ptp(totals) < _HISTOGRAM_SPREAD * totals.mean()
    handicaps = _HANDICAP / len(sample) * (np.arange(4) != (3 if is_histogram else 0))
    return candidates[np.argmin(handicaps + jax.device_get(losses))]


def _learn_metric(
    x: np.ndarray, sample: np.ndarray, labels: np.ndarray, cues: tuple[int, ...], n_classes: int
) -> tuple[Metric, jax.Array, jax.Array]:
    size = gram_size(len(sample))
    labels = padded(labels[sample], size, -1)
    choices = [
        _choose_embedding(x[:, cue], sample, labels, n_classes)
        for cue in progress(cue_slices(cues), "Cues")
    ]
    a = jnp.asarray(np.repeat([a for a, _ in choices], cues), x.dtype)
    scale = jnp.asarray(np.concatenate([scale for _, scale in choices]))
    u = _embed(padded(x[sample], size), Metric(a, scale, jnp.zeros(len(cues), x.dtype), cues))
    weights, noise, shares = _ridge.learn_metric(_ridge.distance_terms(u, cues), labels, n_classes)
    linear, root = weights[0], np.sqrt(weights[1])
    return Metric(a, scale * np.repeat(root, cues), linear / root, cues), noise, shares


def fit_weighted(
    x: np.ndarray,
    labels: np.ndarray,
    max_prototypes: int,
    rng: np.random.Generator,
    *,
    cues: tuple[int, ...],
) -> tuple[WeightedModel, np.ndarray]:
    """The weighted K-CSC, and each cue's part of a typical distance, for each class."""
    n_classes, ranks = int(labels.max()) + 1, _sampling.ranks_in_class(labels, rng)
    sample = _sampling.metric_sample(labels, ranks, rng)
    metric, noise, shares = _learn_metric(x, sample, labels, cues, n_classes)

    kept = _sampling.evenly(ranks, max_prototypes)
    size = gram_size(len(kept))
    v, v_labels = _embed(padded(x[kept], size), metric), padded(labels[kept], size, -1)
    d = np.asarray(_cue_distances(v, v, metric))
    if len(kept) == len(x):
        weights, held_out = _ridge.solve_exact(d.sum(0), v_labels, n_classes, noise)
    else:
        rows = _embed(x, metric), labels
        weights, held_out = _ridge.solve_sparse(rows, (v, v_labels), metric, n_classes, noise)

    members = _sampling.by_class(labels[kept], ranks[kept], _SPAN_SLOTS)
    limit = _SPAN_DISTANCES // (len(cues) * members.size)
    counts = np.bincount(labels)
    chosen, fold = _sampling.rows_to_validate(labels[kept], ranks[kept], counts, limit, rng)
    to_members = d[:, members[..., None], chosen]
    arrays = chosen, v_labels[chosen], fold, np.asarray(held_out)[chosen], to_members
    within = d[:, members[..., None], members[:, None]]
    kernels, whitening = learn_class_kernels(HeldOutRows(*jax.device_put(arrays)), within, members)
    model = WeightedModel(
        metric, v, jnp.asarray(v_labels), weights, jnp.asarray(members), whitening, kernels
    )
    return jax.device_get((model, kernels.rho * shares))
