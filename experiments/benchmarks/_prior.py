"""Learns the blend's prior across tables, and scores a prior on a table that it has not seen."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from experiments.benchmarks._readings import FoldReadings
from fieldjax.adapt.blend import Blend, Statistics, Terms, fit
from fieldjax.adapt.blend import prior as prior_module
from fieldjax.adapt.blend.fit import BlendConfig, HeldOutRows
from fieldjax.adapt.training import validation
from fieldjax.adapt.training.config import FieldConfig
from fieldjax.adapt.training.episodes import REGIMES, TINY
from fieldjax.core._batches import take
from fieldjax.storage._atomic import replacing

_STEPS = 150
_FIELDS = 3  # each table's own move is as cautious as if it had this many
_CLEAR = 0.9  # the probability from which a row is sure of its label by itself
_answers = jax.jit(fit.answers)


def lessons(folds: list[FoldReadings]) -> HeldOutRows:
    """A sample of a table's test rows, with validation rows for the regimes that tests lack."""
    random, parts = np.random.default_rng(0), []
    for k, regime in enumerate(REGIMES):
        kind = "five_rows" if regime is TINY else regime.name
        reads = [
            _without_strangeness(f.tests[kind])
            if kind in f.tests
            else _validation_rows(f.validation, k)
            for f in folds
        ]
        reads = [r._replace(episode=r.episode * len(reads) + f) for f, r in enumerate(reads)]
        read = jax.tree.map(lambda *a: np.concatenate(a), *reads)
        count = int(validation.ROWS * regime.stake / sum(r.stake for r in REGIMES))
        if len(read.size):  # the rows of one field err together, so a long one's count for less
            shares = (read.size.astype(float) + 1) ** -0.5
            read = take(read, random.choice(len(shares), count, p=shares / shares.sum()))
        parts.append(read)
    regimes = np.repeat(np.arange(len(parts)), [len(part.size) for part in parts])
    read = jax.tree.map(lambda *a: np.concatenate(a), *parts)
    return validation.held_out_rows(read, regimes, np.ones(len(regimes)), folds[0].classes, _FIELDS)


def _validation_rows(rows: HeldOutRows, regime: int) -> validation.Read:
    terms, statistics, size, fullness = rows.reading
    others = np.zeros((len(size), 0), "f4"), np.ones(len(size), bool), rows.episode.astype(int)
    read = validation.Read(terms.transpose(2, 0, 1), statistics.T, size, fullness, *others)
    return take(read, np.flatnonzero(rows.regimes[regime]))


def learn_prior(form: Blend, tables: list[HeldOutRows], config: FieldConfig) -> Blend:
    """The mean of a hierarchical model, in which each table's blend may move from it.

    Only which numbers of `form` are 0 is used, so that nothing learned before can leak in.
    """
    used = jax.tree.map(lambda a: (a != 0).astype("f4"), form)
    start = replace(
        used, weights=0.3 * used.weights, gates=0.01 * used.gates, biases=0.01 * used.biases
    )
    stacked = jax.tree.map(lambda *a: np.stack(a), *tables)
    return jax.device_get(_learn(start, stacked, config.blend_fit))


@jax.jit
def _learn(start: Blend, tables: HeldOutRows, config: BlendConfig) -> Blend:
    def prior_at(move: Blend) -> Blend:
        moved = jax.tree.map(lambda a, b: (a != 0) * (a + b), start, move)
        return replace(
            moved,
            single=abs(moved.single),
            weights=jnp.minimum(abs(moved.weights), fit.MOST_WEIGHTS),
        )

    def objective(moves: tuple[Blend, Blend]) -> jax.Array:
        prior = prior_at(moves[0])

        def one_table(move: Blend, rows: HeldOutRows) -> jax.Array:
            blend = fit.moved(prior, move, rows)
            return fit.loss(blend, rows, config) + fit.caution(move, config) / rows.fields

        small = 1e-3 * (prior.weights**2).sum() + 5e-5 * (prior.gates**2).sum()
        return jax.vmap(one_table)(moves[1], tables).mean() + small

    nothing = jax.tree.map(jnp.zeros_like, start)
    own = jax.tree.map(lambda a: jnp.zeros((len(tables.fields), *a.shape)), start)
    sizes = fit.step_sizes(start)
    return prior_at(fit.descend(objective, (nothing, own), (sizes, sizes), _STEPS)[0])


def errors(prior: Blend, folds: list[FoldReadings], config: FieldConfig) -> dict[str, float]:
    """Percent errors by kind of field, as `fit_field_model` would make them from this prior.

    "KIND, single rows" is the error without fields. "rare rows" counts those of the steep fields
    that are clear by themselves, and "rare rows kept" those of them that keep their label.
    """
    wrong, rare = defaultdict(list), []
    for fold in folds:
        blend, (adapted, single) = jax.device_get(
            fit.fit_blend(prior, fold.validation, config.blend_fit)
        )
        _, adapts = validation.judge(adapted, single, fold.validation.regimes, fold.dispersion)
        for kind, read in fold.tests.items():
            adapted, single = _probabilities(blend, read, fold.classes)
            wrong[kind].append(validation.is_wrong(adapted if adapts else single))
            wrong[f"{kind}, single rows"].append(validation.is_wrong(single))
            if kind == "steep":
                rare.append(~wrong[kind][-1][fold.is_rare & (single[0] >= _CLEAR)])
    kept = np.concatenate(rare)
    percents = {kind: 100 * np.concatenate(rows).mean() for kind, rows in wrong.items()}
    return percents | {"rare rows": len(kept), "rare rows kept": kept.sum()}


def _probabilities(blend: Blend, read: validation.Read, classes: int) -> np.ndarray:
    """[2, candidates, rows]: with adaptation, and without."""
    count, parts = len(read.size), []
    for some in np.array_split(np.arange(count), count // validation.ROWS + 1):
        rows = validation.held_out_rows(take(read, some), 0 * some, np.ones(len(some)), classes, 1)
        parts.append(np.asarray(_answers(blend, rows))[..., : len(some)])
    return np.concatenate(parts, 2)


def write_prior(prior: Blend) -> None:
    """As the source of `fieldjax.adapt.blend.prior`."""

    def literal(kind: type[Terms | Statistics], values: np.ndarray) -> str:
        pairs = zip(kind._fields, values.astype(float).round(2), strict=True)
        lines = "".join(f"        {name}={value},\n" for name, value in pairs if value)
        return f"{kind.__name__}(\n{lines}    )"

    arguments = {
        "single": round(float(prior.single), 2),
        "fixed": literal(Terms, prior.weights[0]),
        "free": literal(Terms, prior.weights[1]),
        "mix_gate": literal(Statistics, prior.gates[0]),
        "style_gate": literal(Statistics, prior.gates[1]),
        "biases": tuple(prior.biases.astype(float).round(2).tolist()),
        "log_half_size": round(float(prior.log_half_size), 2),
    }
    path = Path(prior_module.__file__)
    head = path.read_text().partition("PRIOR =")[0]
    lines = "".join(f"    {name}={value},\n" for name, value in arguments.items())
    with replacing(path) as file:
        file.write(f"{head}PRIOR = Blend.of(\n{lines})\n".encode())


def _without_strangeness(read: validation.Read) -> validation.Read:
    return read._replace(strangeness=read.strangeness[:, :0])
