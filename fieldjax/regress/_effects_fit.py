"""Learns the sizes of the random effects from the residuals of held-out fields."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fieldjax.core._batches import Fields
from fieldjax.core._compiler import QuickJit
from fieldjax.core._descent import descend
from fieldjax.core._groups import group_means
from fieldjax.core._linalg import inverse_root
from fieldjax.core._numerics import full_precision
from fieldjax.learners._gaussian_process import pad_columns
from fieldjax.regress._effects import Effects
from fieldjax.regress._pool_fit import LEAST_ERROR
from fieldjax.regress._regimes import WHOLE_RANGE
from fieldjax.sources._episodes import Episodes
from fieldjax.sources._fields import FieldRows
from fieldjax.sources._training_table import TrainingTable

_BLOCK, _BLOCKS = 16, 128  # rows of one field, about as many as users label, and how many such
_WAVES = 48  # for the local bends. An exact kernel gained under 1% on 32.
_DOF = 4.0  # of Student's t, so that one wild source does not set the others' sizes
_STEPS, _STEP_SIZE = 50, 0.2
_L2_PENALTY = 0.4  # on the move of each logarithm from its start
_COLUMN_PENALTY = 2.0  # likewise, for one column's slope against the others'
_LEAST_NOISE = 0.03  # of the residuals' size: no target is trusted as exact
_USUAL_CORRELATION = 0.95  # between two visits, where training had no sessions to show it

# Logarithms, in units of the residuals. Without fields to learn from, they stay as they are.
_START = {
    "offset": -0.7,
    "slope": -1.5,
    "slopes": -1.5,
    "local": -1.0,
    "noise": -0.4,
    "column_frequency": 0.0,
    "score_frequency": 0.0,
}


def fit_effects(
    rows: FieldRows, errors: np.ndarray, episodes: Episodes, table: TrainingTable
) -> Effects:
    """From the whole episodes' `rows`, and the `errors` that the adaptation leaves in them."""
    some = np.flatnonzero(episodes.of(WHOLE_RANGE))
    some = some[np.argsort(table.uniform(episodes.rows[some], 3))]
    weights, features = table.weights[episodes.rows], rows.x.shape[1]
    unit = np.float32(np.sqrt(np.average(errors[some] ** 2, weights=weights[some])) + LEAST_ERROR)
    index, real = np.zeros((1, 1), int), np.zeros((1, 1))
    if table.has_fields:
        index, real = _blocks(Fields.numbered(episodes.episode[some]))
    index, x = some[index], pad_columns(rows.x)
    blocks = x[index], rows.scores[index, 0], errors[index] / unit, weights[index] * real

    random = np.random.default_rng(table.seed)  # Student's t is the spectrum of Matérn's kernel
    draws = random.standard_normal((x.shape[1] + 1, _WAVES)) / np.sqrt(random.chisquare(3, _WAVES))
    blocks, draws = jax.tree.map(np.float32, (blocks, draws))
    found = jax.device_get(_likeliest_effects(blocks, draws, np.float32(features)))
    return Effects(
        offset=unit * found.offset,
        slope=unit * found.slope,
        slopes=unit * found.slopes[:features],
        local=unit * found.local,
        frequencies=np.delete(found.frequencies, np.s_[features:-1], 0),
        noise=unit * found.noise,
    )


def _blocks(fields: Fields) -> tuple[np.ndarray, np.ndarray]:
    """Row numbers [blocks, rows], and which are real. The fields take turns."""
    size = -(-fields.sizes.max() // _BLOCK) * _BLOCK
    index, real = (
        a.reshape(len(a), -1, _BLOCK).swapaxes(0, 1).reshape(-1, _BLOCK)
        for a in fields.padded(np.arange(len(fields.ids)), size)
    )
    kept = np.flatnonzero(real[:, 0])[:_BLOCKS]
    padding = [(0, _BLOCKS - len(kept)), (0, 0)]
    return np.pad(index[kept], padding), np.pad(real[kept], padding)


@QuickJit
@full_precision
def _likeliest_effects(blocks: tuple[Array, ...], draws: Array, features: Array) -> Effects:
    """`blocks` are the rows, plain scores, residuals and weights of small parts of fields."""

    def effects_at(logs: dict[str, Array]) -> Effects:
        size, unit = jax.tree.map(jnp.exp, logs), features**-0.5
        frequencies = [
            unit * size["column_frequency"] * draws[:-1],
            size["score_frequency"] * draws[-1:],
        ]
        return Effects(
            offset=size["offset"],
            slope=size["slope"],
            slopes=unit * size["slopes"] * size["by_column"],
            local=size["local"],
            frequencies=jnp.vstack(frequencies),
            noise=size["noise"] + _LEAST_NOISE,
        )

    def loss(logs: dict[str, Array]) -> Array:
        effects = effects_at(logs)

        def misfit(x: Array, plain: Array, errors: Array, weights: Array) -> Array:
            basis = effects.basis(x, plain) * jnp.sqrt(weights)[:, None]
            root = inverse_root(basis @ basis.T + jnp.diag(jnp.where(weights, effects.noise**2, 1)))
            whitened = jnp.sqrt(weights) * errors @ root
            rows, squares = (weights > 0).sum(dtype=weights.dtype), whitened @ whitened
            student = (_DOF + rows) * jnp.log1p(squares / _DOF) / 2
            return student - jnp.log(jnp.diagonal(root)).sum()

        moves = sum((logs[name] - value) ** 2 for name, value in _START.items())
        prior = _L2_PENALTY * moves + _COLUMN_PENALTY * jnp.sum(logs["by_column"] ** 2)
        return jax.vmap(misfit)(*blocks).sum() + prior

    start = {name: jnp.asarray(value, draws.dtype) for name, value in _START.items()}
    start["by_column"] = jnp.zeros_like(draws[1:, 0])
    step_sizes = dict.fromkeys(start, _STEP_SIZE)
    return effects_at(descend(loss, start, step_sizes=step_sizes, steps=_STEPS))


def fit_source_correlation(
    errors: np.ndarray, episodes: Episodes, table: TrainingTable
) -> np.float32:
    """The correlation of the mean `errors` between two whole fields of one source."""
    whole = episodes.of(WHOLE_RANGE)
    fields = Fields.numbered(table.field[episodes.rows[whole]])
    offsets = group_means(errors[whole, None], fields.of_row, len(fields.ids))[:, 0]
    source = table.source[episodes.rows[whole]][fields.first]
    pairs = np.bincount(source) @ (np.bincount(source) - 1)
    if not pairs:
        return np.float32(_USUAL_CORRELATION)
    products = (np.bincount(source, offsets) ** 2).sum() - offsets @ offsets
    correlation = products / pairs / (np.mean(offsets**2) + 1e-12)
    return np.float32(np.clip(correlation, 0, _USUAL_CORRELATION))
