"""Learns the blend's prior across tables, and scores a prior on a table that it has not seen."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from experiments.benchmarks._readings import FoldReadings, Readings
from fieldjax.classify import _blend_prior
from fieldjax.classify._blend import Blend, GateStatistics, Terms
from fieldjax.classify._blend_fit import (
    MOST_WEIGHTS,
    STEP_SIZES,
    ValidationSample,
    blend_loss,
    fit_blend,
    l2_penalty,
    move_blend,
    sample_probabilities,
)
from fieldjax.classify._regimes import CLASS_REGIMES, TINY_FIELDS
from fieldjax.classify._validation import SAMPLE_ROWS, adapting_pays, is_wrong, validation_sample
from fieldjax.core._batches import take
from fieldjax.core._descent import descend
from fieldjax.storage._atomic import replacing

_STEPS = 150
_FIELDS = 3  # each table's own move is as cautious as if it had this many
_CLEAR = 0.9  # the probability from which a row is sure of its label by itself


def lessons(folds: list[FoldReadings]) -> ValidationSample:
    """A sample of a table's test rows, with validation rows for the regimes that tests lack."""
    random, parts = np.random.default_rng(0), []
    for k, regime in enumerate(CLASS_REGIMES):
        kind = "five_rows" if regime is TINY_FIELDS else regime.name
        reads = [
            f.tests[kind] if kind in f.tests else _validation_rows(f.validation, k) for f in folds
        ]
        reads = [r._replace(episode=r.episode * len(reads) + f) for f, r in enumerate(reads)]
        read = jax.tree.map(lambda *a: np.concatenate(a), *reads)
        count = int(SAMPLE_ROWS * regime.weight / sum(r.weight for r in CLASS_REGIMES))
        if len(
            read.inputs.size
        ):  # the rows of one field err together, so a long one's count for less
            shares = (read.inputs.size.astype(float) + 1) ** -0.5
            read = take(read, random.choice(len(shares), count, p=shares / shares.sum()))
        parts.append(read)
    regimes = np.repeat(np.arange(len(parts)), [len(part.episode) for part in parts])
    read = jax.tree.map(lambda *a: np.concatenate(a), *parts)
    return _as_sample(read, regimes, folds[0].classes)


def _as_sample(read: Readings, regime: np.ndarray, classes: int) -> ValidationSample:
    return validation_sample(
        read.inputs,
        regime=regime,
        episode=read.episode,
        weights=1.0 * read.is_listed,
        classes=classes,
        sources=_FIELDS,
    )


def _validation_rows(sample: ValidationSample, regime: int) -> Readings:
    inputs = jax.tree.map(lambda a: np.moveaxis(a, -1, 0), sample.inputs)
    read = Readings(inputs, np.ones(len(sample.episode), bool), sample.episode.astype(int))
    return take(read, np.flatnonzero(sample.regimes[regime]))


def learn_prior(form: Blend, tables: list[ValidationSample]) -> Blend:
    """The mean of a hierarchical model, in which each table's blend may move from it.

    Only which numbers of `form` are 0 is used, so that nothing learned before can leak in.
    """
    used = jax.tree.map(lambda a: (a != 0).astype("f4"), form)
    start = replace(
        used, weights=0.3 * used.weights, gates=0.01 * used.gates, biases=0.01 * used.biases
    )
    stacked = jax.tree.map(lambda *a: np.stack(a), *tables)
    return jax.device_get(_learn(start, stacked))


@jax.jit
def _learn(start: Blend, tables: ValidationSample) -> Blend:
    def prior_at(move: Blend) -> Blend:
        moved = jax.tree.map(lambda a, b: (a != 0) * (a + b), start, move)
        return replace(
            moved,
            single=abs(moved.single),
            weights=jnp.minimum(abs(moved.weights), MOST_WEIGHTS),
        )

    def objective(moves: tuple[Blend, Blend]) -> jax.Array:
        prior = prior_at(moves[0])

        def one_table(move: Blend, rows: ValidationSample) -> jax.Array:
            blend = move_blend(prior, move, rows)
            return blend_loss(blend, rows) + l2_penalty(move) / rows.sources

        small = 1e-3 * (prior.weights**2).sum() + 5e-5 * (prior.gates**2).sum()
        return jax.vmap(one_table)(moves[1], tables).mean() + small

    nothing = jax.tree.map(jnp.zeros_like, start)
    own = jax.tree.map(lambda a: jnp.zeros((len(tables.sources), *a.shape)), start)
    sizes = STEP_SIZES, STEP_SIZES
    return prior_at(descend(objective, (nothing, own), step_sizes=sizes, steps=_STEPS)[0])


def errors(prior: Blend, folds: list[FoldReadings]) -> dict[str, float]:
    """Percent errors by kind of field, as `fit_field_model` would make them from this prior.

    "KIND, single rows" is the error without fields. "rare rows" counts those of the steep fields
    that are clear by themselves, and "rare rows kept" those of them that keep their label.
    """
    wrong, rare = defaultdict(list), []
    for fold in folds:
        blend, (adapted, single) = jax.device_get(fit_blend(prior, fold.validation))
        adapts = adapting_pays(fold.validation, adapted=adapted, single=single)
        for kind, read in fold.tests.items():
            adapted, single = _probabilities(blend, read, fold.classes)
            wrong[kind].append(is_wrong(adapted if adapts else single))
            wrong[f"{kind}, single rows"].append(is_wrong(single))
            if kind == "steep":
                rare.append(~wrong[kind][-1][fold.is_rare & (single[0] >= _CLEAR)])
    kept = np.concatenate(rare)
    percents = {kind: 100 * np.concatenate(rows).mean() for kind, rows in wrong.items()}
    return percents | {"rare rows": len(kept), "rare rows kept": kept.sum()}


def _probabilities(blend: Blend, read: Readings, classes: int) -> np.ndarray:
    """[2, candidates, rows]: with adaptation, and without."""
    count, parts = len(read.inputs.size), []
    for some in np.array_split(np.arange(count), count // SAMPLE_ROWS + 1):
        rows = _as_sample(take(read, some), 0 * some, classes)
        parts.append(np.asarray(sample_probabilities(blend, rows))[..., : len(some)])
    return np.concatenate(parts, 2)


def write_prior(prior: Blend) -> None:
    """As the source of `fieldjax.classify._blend_prior`."""

    def literal(kind: type[Terms | GateStatistics], values: np.ndarray) -> str:
        pairs = zip(kind._fields, values.astype(float).round(2), strict=True)
        lines = "".join(f"        {name}={value},\n" for name, value in pairs if value)
        return f"{kind.__name__}(\n{lines}    )"

    arguments = {
        "single": round(float(prior.single), 2),
        "fixed": literal(Terms, prior.weights[0]),
        "free": literal(Terms, prior.weights[1]),
        "mix_gate": literal(GateStatistics, prior.gates[0]),
        "style_gate": literal(GateStatistics, prior.gates[1]),
        "biases": tuple(prior.biases.astype(float).round(2).tolist()),
        "log_half_size": round(float(prior.log_half_size), 2),
    }
    path = Path(_blend_prior.__file__)
    head = path.read_text().partition("PRIOR =")[0]
    lines = "".join(f"    {name}={value},\n" for name, value in arguments.items())
    with replacing(path) as file:
        file.write(f"{head}PRIOR = Blend.of(\n{lines})\n".encode())
