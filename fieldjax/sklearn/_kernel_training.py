"""From rows and class indices to fitted kernel models: selection, packing, and the stages.

Arrays are padded to a few sizes, so that fits on similar data share their compilations.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fieldjax.core._progress import progress
from fieldjax.core._status import Status
from fieldjax.kernel import _ridge
from fieldjax.kernel._learning import learn_kernels, winners_ranks
from fieldjax.kernel._rules import UniformModel
from fieldjax.kernel._spans import FOLDS, HeldOutRows, learn_class_kernels
from fieldjax.kernel._weighted import Metric, WeightedModel, cue_distances, cue_slices, embed

_embed, _cue_distances = jax.jit(embed), jax.jit(cue_distances)

METRIC_ROWS = 1024  # rows on which the shared kernel is learned
SPAN_SLOTS = 128  # prototypes that span a class
SPAN_DISTANCES = 2**24  # cues × members × held-out rows in a step of learning the class kernels
CASCADE_ROWS = 1024  # held-out rows that set the length of the shortlist
IMBALANCE = 4  # where classes are padded to one size, that is at most this many times the mean


def bucket(n: int) -> int:
    """The least size that holds `n`, of 64, 128, and four to each doubling after that."""
    step = max(64, 1 << max(n.bit_length() - 3, 0))
    return -(-n // step) * step


def padded(a: np.ndarray, size: int, fill: int = 0) -> np.ndarray:
    """`a` with `fill` after it, up to `size` rows."""
    return np.pad(a, [(0, size - len(a))] + [(0, 0)] * (a.ndim - 1), constant_values=fill)


def _ranks(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each row's place in a random order of its class."""
    order = np.lexsort((rng.random(len(labels)), labels))
    ranks = np.empty(len(labels), int)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return ranks


def _evenly(ranks: np.ndarray, limit: int) -> np.ndarray:
    """At most `limit` rows, taken from the classes in turn, so that small classes keep all."""
    return np.sort(np.argsort(ranks, kind="stable")[:limit])


def _by_class(labels: np.ndarray, ranks: np.ndarray, limit: int) -> np.ndarray:
    """Row indices as [classes, slots], with −1 in spare slots and at most `limit` slots."""
    counts = np.bincount(labels)
    slots = min(counts.max(), limit, int(IMBALANCE * counts.mean()))
    members = np.full((len(counts), -(-slots // 16) * 16 if len(labels) < 256 else slots), -1)
    kept = np.flatnonzero(ranks < slots)
    members[labels[kept], ranks[kept]] = kept
    return members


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
    ranks = _ranks(labels, rng)
    kept = _evenly(ranks, max_prototypes)
    members = _by_class(labels[kept], ranks[kept], max_prototypes)
    key, cascade_key = jax.random.split(jax.random.key(rng.integers(2**31)))
    several = cues if len(cues) > 1 else ()
    model, info = learn_kernels(
        key, x[kept][members], members >= 0, shared=shared, reference=reference, cues=several
    )
    if info.status != Status.OK:
        raise ValueError("The features are too large for the kernel to be learned: rescale them.")
    if cascade and len(members) >= 16:
        # Half as long again as any held-out row needed. Past half of the classes, it saves little.
        size = max(int(1.5 * winners_ranks(cascade_key, model, CASCADE_ROWS).max()), 8)
        if size <= len(members) // 2:
            model = dataclasses.replace(model, shortlist=size)
    model = jax.device_get(model)
    return model, _uniform_cue_weights(model, x[rng.integers(len(x), size=(2, 256))], cues)


def _uniform_cue_weights(model: Any, pairs: np.ndarray, cues: tuple[int, ...]) -> np.ndarray:
    """Each cue's part of the distance within `pairs` of rows, under each class's kernel."""
    if model.scales is None:
        return np.ones((len(model.mask), 1))
    terms = []
    for a, b, scale in zip(model.kernels.a, model.kernels.b, model.scales, strict=True):
        u, v = np.sign(pairs) * np.abs(pairs, dtype=float) ** a
        terms.append((np.abs(scale * (u - v)) ** b).mean(0))
    return np.add.reduceat(terms, [cue.start for cue in cue_slices(cues)], 1)


def _metric_sample(labels: np.ndarray, ranks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rows to learn the metric on. Classes are dropped before they are thinned below 32 rows."""
    counts = np.bincount(labels)
    order = rng.permutation(len(counts))
    order = order[np.argsort(counts[order] == 1, kind="stable")]  # a lone row teaches nothing
    classes = order[np.cumsum(np.minimum(counts[order], 32)) <= METRIC_ROWS]
    rows = np.flatnonzero(np.isin(labels, classes))
    return rows[_evenly(ranks[rows], METRIC_ROWS)]


def _choose_embedding(
    x: np.ndarray, sample: np.ndarray, labels: np.ndarray, n_classes: int
) -> tuple[float, np.ndarray]:
    """The power a and the column scales of one cue: the best of four, by held-out loss.

    Columns in different units must be standardised, but the rare bins of a histogram must not.
    """
    candidates = []
    for a in (1.0, 0.5):
        powers = np.sign(x) * np.abs(x) ** a
        spread = powers.std(0, dtype=float)
        varies = (np.ptp(powers, axis=0) > 0) & (spread > 1e-30)
        u = powers[sample] - np.median(powers[sample], 0)
        for unit in (spread, spread.max()):
            scale = (varies / np.where(varies, unit, 1)).astype(x.dtype)
            d = _ridge.centred_distances(padded(u * scale, len(labels)))
            candidates.append((float(_ridge.quick_loss(d, labels, n_classes)), a, scale))
    # Columns that add up to a constant are a histogram, which expects plain square roots. Others
    # expect the choice that is blind to units. A rival must win by 3 nats over all the rows.
    totals = x.sum(1)
    is_histogram = x.min() >= 0 and np.ptp(totals) < 0.01 * totals.mean()
    handicaps = 3 / len(sample) * (np.arange(4) != (3 if is_histogram else 0))
    return candidates[np.argmin(handicaps + [loss for loss, *_ in candidates])][1:]


def _learn_metric(
    x: np.ndarray, sample: np.ndarray, labels: np.ndarray, cues: tuple[int, ...], n_classes: int
) -> tuple[Metric, jax.Array, jax.Array]:
    size = bucket(len(sample))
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


def _held_out_rows(
    labels: np.ndarray, ranks: np.ndarray, counts: np.ndarray, limit: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Which prototypes to learn the class kernels on, and the fold of each.

    They are drawn in proportion to the classes' training `counts`, to calibrate for that mix.
    """
    place = (ranks + rng.random(len(ranks))) / counts[labels]
    in_proportion = int(np.count_nonzero(place < (np.bincount(labels) / counts).min()))
    chosen = np.argsort(place)[: max(min(in_proportion, limit), 256)]
    fold = np.where(counts[labels[chosen]] > 1, ranks[chosen] % FOLDS, -1)
    size = bucket(len(chosen))
    return padded(chosen, size), padded(fold, size, -1)


def fit_weighted(
    x: np.ndarray,
    labels: np.ndarray,
    max_prototypes: int,
    rng: np.random.Generator,
    *,
    cues: tuple[int, ...],
) -> tuple[WeightedModel, np.ndarray]:
    """The weighted K-CSC, and each cue's part of a typical distance, for each class."""
    n_classes, ranks = int(labels.max()) + 1, _ranks(labels, rng)
    sample = _metric_sample(labels, ranks, rng)
    metric, noise, shares = _learn_metric(x, sample, labels, cues, n_classes)

    kept = _evenly(ranks, max_prototypes)
    size = bucket(len(kept))
    v, v_labels = _embed(padded(x[kept], size), metric), padded(labels[kept], size, -1)
    d = np.asarray(_cue_distances(v, v, metric))
    if len(kept) == len(x):
        weights, held_out = _ridge.solve_exact(d.sum(0), v_labels, n_classes, noise)
    else:
        rows = _embed(x, metric), labels
        weights, held_out = _ridge.solve_sparse(rows, (v, v_labels), metric, n_classes, noise)

    members = _by_class(labels[kept], ranks[kept], SPAN_SLOTS)
    limit = SPAN_DISTANCES // (len(cues) * members.size)
    chosen, fold = _held_out_rows(labels[kept], ranks[kept], np.bincount(labels), limit, rng)
    to_members = d[:, members[..., None], chosen]
    arrays = chosen, v_labels[chosen], fold, np.asarray(held_out)[chosen], to_members
    within = d[:, members[..., None], members[:, None]]
    kernels, whitening = learn_class_kernels(HeldOutRows(*jax.device_put(arrays)), within, members)
    model = WeightedModel(
        metric, v, jnp.asarray(v_labels), weights, jnp.asarray(members), whitening, kernels
    )
    return jax.device_get((model, kernels.rho * shares))
