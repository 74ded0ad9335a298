"""What else a classified field gives: its style's size, its cleaned rows, and rows to label."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.spatial.distance import cdist

from fieldjax.adapt._hypotheses import Adapter
from fieldjax.adapt._model import FieldModel
from fieldjax.adapt._prediction import Classified, NewRows
from fieldjax.adapt._stages import width
from fieldjax.adapt._style import StylePrior, log_likelihood, posterior
from fieldjax.core._batches import map_fields
from fieldjax.core._compile import lean_jit, over_batch
from fieldjax.core._numerics import full_precision

_CANDIDATES = 1024  # the least sure rows of a field, among which some are suggested
_REACH = 1.0  # of a label, as a squared distance for each feature, in units of the noise


def _offsets(prior: StylePrior, x: Array, members: Array) -> tuple[Array, Array]:
    """The posterior mean and variance of δ, given soft labels."""
    counts = members.sum(0)
    residuals = members.T @ (x @ prior.basis) - counts[:, None] * prior.means
    return posterior(prior.factors, prior.spread, counts, residuals)


def style_size(prior: StylePrior, x: Array, members: Array) -> Array:
    """How far the field's classes lie from their means, over what the prior expects."""
    counts, (offsets, variances) = members.sum(0), _offsets(prior, x, members)
    expected = counts @ (prior.factors**2).sum(1) * prior.spread.sum()
    return jnp.sqrt(counts @ (offsets**2 + variances).sum(1) / (expected + 1e-12))


def remove_style(
    prior: StylePrior, means: Array, x: Array, members: Array, columns: Array
) -> Array:
    """Moves `columns` [rows, any], whose class means in training were `means`, by a smooth map.

    Each class's offset in these columns is smoothed over classes as the prior says. A row loses a
    blend of the offsets that depends on its position alone, so neighbours move together.
    """
    counts, (offsets, variances) = members.sum(0), _offsets(prior, x, members)
    nearness = log_likelihood(x @ prior.basis, prior.means + offsets, variances)
    residuals = members.T @ columns - counts[:, None] * means
    moves, _ = posterior(prior.factors, prior.spread.mean(keepdims=True), counts, residuals)
    return columns - jax.nn.softmax(nearness + jnp.log(counts + 1e-3)) @ moves


@lean_jit
@full_precision
def _style_sizes(adapter: Adapter, rows: tuple[Array, Array], weights: Array) -> tuple:
    sized = functools.partial(style_size, adapter.prior())
    return (), over_batch(sized)(rows[0], rows[1] * weights[..., None])


@lean_jit
@full_precision
def _cleaned(adapter: Adapter, means: Array, rows: tuple[Array, ...], weights: Array) -> tuple:
    cleaned = functools.partial(remove_style, adapter.prior(), means)
    return over_batch(cleaned)(rows[0], rows[1] * weights[..., None], rows[2]), ()


def _members(found: Classified) -> np.ndarray:
    """Soft labels, shared out among near copies."""
    return np.exp(found.log_probabilities) * found.independence[:, None]


def diagnostics(model: FieldModel, found: Classified) -> dict[str, np.ndarray]:
    """By row."""
    run, rows = functools.partial(_style_sizes, model.adapter), (found.x, _members(found))
    sizes = map_fields(run, found.fields, rows, width(model.adapter))[1]
    return {
        "steps": found.steps,
        "status": found.status,
        "style_size": sizes[found.fields.of_row],
        "changed": found.changed,
        "training_mix": found.fixed_mix,
    }


def cleaned_rows(model: FieldModel, x: np.ndarray, found: Classified) -> np.ndarray:
    """The rows of `x` that were `found`, without their fields' styles, in their own units."""
    cleaned, embedding = x[found.rows], model.embedding
    scores, run = (
        embedding.scores(cleaned),
        functools.partial(_cleaned, model.adapter, model.class_means),
    )
    moved, _ = map_fields(
        run, found.fields, (found.x, _members(found), scores), width(model.adapter)
    )
    cleaned[:, embedding.columns] += embedding.moves(scores, moved)
    return cleaned


def suggestions(model: FieldModel, table: NewRows, log_top: np.ndarray, n: int) -> np.ndarray:
    """`worth_labelling` for each field in turn, among the rows whose labels are not known."""
    assert table.fields is not None
    z = model.embedding(table.x) @ model.adapter.priors.basis[0]
    order, chosen = np.argsort(table.fields.of_row, kind="stable"), []
    for rows in np.split(order, np.cumsum(table.fields.sizes)[:-1]):
        rows = rows[table.known[rows] < 0]
        chosen.append(rows[worth_labelling(z[rows], -np.expm1(log_top[rows].clip(max=0)), n)])
    return np.concatenate(chosen)


def worth_labelling(z: np.ndarray, doubt: np.ndarray, n: int) -> np.ndarray:
    """The `n` rows of one field whose labels would settle the most `doubt` around them, in turn.

    `z` is in units of the noise within a class.
    """
    some = np.argsort(-doubt, kind="stable")[: max(_CANDIDATES, n)]
    if n > _CANDIDATES:
        return some
    near = np.exp(-cdist(z[some], z[some], "sqeuclidean") / (_REACH * z.shape[1]))
    own, left, chosen = doubt[some] + 1e-9, doubt[some] + 1e-9, []
    for _ in range(min(n, len(some))):
        worth = np.sqrt(own) * (near @ left)
        worth[chosen] = -1
        chosen.append(worth.argmax())
        left = left * (1 - near[chosen[-1]])
    return some[chosen]
