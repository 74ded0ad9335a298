"""Learns the blend's prior across tables, and scores a prior on a table that it has not seen."""

from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from experiments.benchmarks._readings import FoldReadings
from fieldjax.adapt.blend import fit
from fieldjax.adapt.blend import prior as prior_module
from fieldjax.adapt.blend.fit import BlendConfig, HeldOutRows
from fieldjax.adapt.blend.mixture import Blend
from fieldjax.adapt.training import validation
from fieldjax.adapt.training.config import FieldConfig
from fieldjax.adapt.training.episodes import REGIMES
from fieldjax.core._batches import take
from fieldjax.storage._atomic import replacing

_STEPS = 80
_FIELDS = 3  # each table's own move is as cautious as if it had this many
HYPOTHESES = "FIXED_MIX", "ONE_CLASS", "NO_STYLE", "FREE_MIX"
_answers = jax.jit(fit.answers)


def lessons(folds: list[FoldReadings]) -> HeldOutRows:
    """A sample of a table's test rows, with validation rows for the regimes that tests lack."""
    random, parts = np.random.default_rng(0), []
    for k, regime in enumerate(REGIMES):
        reads = [
            _without_strangeness(f.tests[k])
            if k < len(f.tests)
            else _validation_rows(f.validation, k)
            for f in folds
        ]
        read = jax.tree.map(lambda *a: np.concatenate(a), *reads)
        count = int(validation.ROWS * regime.stake / sum(r.stake for r in REGIMES))
        parts.append(take(read, random.permutation(len(read.size))[:count]))
    regimes = np.repeat(np.arange(len(parts)), [len(part.size) for part in parts])
    read = jax.tree.map(lambda *a: np.concatenate(a), *parts)
    return validation.held_out_rows(read, regimes, np.ones(len(regimes)), folds[0].classes, _FIELDS)


def _validation_rows(rows: HeldOutRows, regime: int) -> validation.Read:
    terms, statistics, size, fullness = rows.reading
    others = np.zeros((len(size), 0), "f4"), np.ones(len(size), bool)
    read = validation.Read(terms.transpose(2, 0, 1), statistics.T, size, fullness, *others)
    return take(read, np.flatnonzero(rows.regimes[regime]))


def learn_prior(form: Blend, tables: list[HeldOutRows], config: FieldConfig) -> Blend:
    """The mean of a hierarchical model, in which each table's blend may move from it.

    Only which numbers of `form` are 0 is used, so that nothing learned before can leak in.
    """
    used = jax.tree.map(lambda a: (a != 0).astype("f4"), form)
    start = replace(used, weights=0.3 * used.weights, gates=0.01 * used.gates, biases=-used.biases)
    stacked = jax.tree.map(lambda *a: np.stack(a), *tables)
    return jax.device_get(_learn(start, stacked, config.blend_fit))


@jax.jit
def _learn(start: Blend, tables: HeldOutRows, config: BlendConfig) -> Blend:
    def prior_at(move: Blend) -> Blend:
        moved = jax.tree.map(lambda a, b: (a != 0) * (a + b), start, move)
        return replace(moved, single=abs(moved.single), weights=abs(moved.weights))

    def objective(moves: tuple[Blend, Blend]) -> jax.Array:
        prior = prior_at(moves[0])

        def one_table(move: Blend, rows: HeldOutRows) -> jax.Array:
            blend = fit.moved(prior, move, rows)
            return fit.loss(blend, rows, config) + fit.caution(move, config) / rows.fields

        small = 1e-3 * (prior.weights**2).sum() + 2e-4 * (prior.gates**2).sum()
        return jax.vmap(one_table)(moves[1], tables).mean() + small

    nothing = jax.tree.map(jnp.zeros_like, start)
    own = jax.tree.map(lambda a: jnp.zeros((len(tables.fields), *a.shape)), start)
    sizes = fit.step_sizes(start)
    return prior_at(fit.descend(objective, (nothing, own), (sizes, sizes), _STEPS)[0])


def errors(prior: Blend, folds: list[FoldReadings], config: FieldConfig) -> np.ndarray:
    """Percent errors in each regime, as `fit_field_model` would make them from this prior."""
    wrong, rows = np.zeros((2, len(folds[0].tests)))
    for fold in folds:
        fitted = fit.fit_blend(prior, fold.validation, config.blend_fit)
        blend, (adapted, single) = jax.device_get(fitted)
        _, adapts = validation.judge(adapted, single, fold.validation.regimes, fold.dispersion)
        for k, read in enumerate(fold.tests):
            count = len(read.size)
            for some in np.array_split(np.arange(count), count // validation.ROWS + 1):
                by_row = take(read, some), 0 * some, np.ones(len(some))
                test = validation.held_out_rows(*by_row, fold.classes, 1)
                p = np.asarray(_answers(blend, test)[0 if adapts else 1])
                wrong[k] += validation.is_wrong(p)[: len(some)].sum()
            rows[k] += count
    return 100 * wrong / rows


def write_prior(prior: Blend) -> None:
    """As the source of `fieldjax.adapt.blend.prior`."""

    def mapping(module: str, names: tuple, values: np.ndarray, indent: str) -> str:
        pairs = zip(names, values.astype(float).round(2), strict=False)
        lines = [
            f"{indent}    {module}.{name.__name__}: {value},\n" for name, value in pairs if value
        ]
        return f"{{\n{''.join(lines)}{indent}}}"

    path = Path(prior_module.__file__)
    text = path.read_text().partition("SINGLE_ROWS:")[0]
    text += f"SINGLE_ROWS: dict[Term, float] = {mapping('terms', prior.terms, prior.single, '')}\n"
    for h, name in enumerate(HYPOTHESES):
        parts = [mapping("terms", prior.terms, prior.weights[h], "    ")]
        if h < len(prior.gates):
            gate = mapping("statistics", prior.statistics, prior.gates[h], "    ")
            parts += [f"gate={gate}", f"bias={round(float(prior.biases[h]), 2)}"]
        text += f"{name} = Hypothesis(\n" + "".join(f"    {part},\n" for part in parts) + ")\n"
    text += f"HYPOTHESES = {', '.join(HYPOTHESES)}\n"
    text += f"PRIOR = Blend.of(SINGLE_ROWS, HYPOTHESES, log_half_size={prior.log_half_size:.2f})\n"
    with replacing(path) as file:
        file.write(text.encode())


def _without_strangeness(read: validation.Read) -> validation.Read:
    return read._replace(strangeness=read.strangeness[:, :0])
