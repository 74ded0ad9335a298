"""The regressor's public function, which works under `jit`, `vmap` and `grad`."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from fieldjax.core._numerics import as_float, full_precision
from fieldjax.core._status import Info, Status
from fieldjax.regress._pipeline import RegressionModel
from fieldjax.sources._fields import FieldRows, are_known, embed_field, with_clean_padding


class Prediction(NamedTuple):
    """What `regress_field` returns, in the target's units.

    Attributes:
      mean: [rows] the predictions. For a heavy-tailed target they are nearer to medians.
      variance: [rows] of the target about those, and 0 where it is known.
    """

    mean: Array
    variance: Array


def regress_field(
    model: RegressionModel,
    rows: ArrayLike,
    weights: ArrayLike | None = None,
    known: ArrayLike | None = None,
    evidence: ArrayLike | None = None,
) -> tuple[Prediction, Info]:
    """Predicts the targets of one field's rows together, as `FieldRegressor.predict` does.

    It works under `jit`, `vmap` and `grad`. Gradients do not pass through trees.

    Args:
      model: from `fit_field_regression`, or the `model_` of a `FieldRegressor`.
      rows: [rows, features] in the units of training, with NaN for a missing cell. An ordered model
        takes them to be in time order.
      weights: [rows], with 0 for padding. By default, all are 1.
      known: [rows] targets to learn from, and NaN elsewhere.
      evidence: [rows] predictions by any regressor of single rows, in place of the model's own.

    Returns:
      The prediction, with `mean` and `variance` [rows], and an `Info`. The solution has a closed
      form, so there is one step. The objective is the sum of the known rows' squared standardised
      residuals.

    Raises:
      TypeError: if `model` is no `RegressionModel`.
      ValueError: if the rows have another number of features than in training, or the model was
        fitted to your own predictions and gets none.
    """
    if not isinstance(model, RegressionModel):
        raise TypeError(f"model must come from fit_field_regression, not be a {type(model)}.")
    given = embed_field(model.embedding, rows, weights)

    def standardise(values: ArrayLike) -> Array:
        column = values if isinstance(values, Array) else np.asarray(values, float)
        chex.assert_shape(column, (len(given.x),))
        return as_float(model.target.scores(column))

    given = given._replace(
        known=None if known is None else standardise(known),
        evidence=None if evidence is None else standardise(evidence)[:, None],
    )
    return _regress_field(model, given)


@jax.jit
@full_precision
def _regress_field(model: RegressionModel, rows: FieldRows) -> tuple[Prediction, Info]:
    rows, regression = model.answer(with_clean_padding(rows, model.unknown))
    target, dtype = model.target, rows.x.dtype
    scores, deviation = target.clip(regression.mean), jnp.sqrt(regression.variance)
    spread = (target.around(scores, deviation) - target.around(scores, -deviation)) / 2
    misfit = jnp.zeros_like(scores)
    if rows.known is not None:
        is_known, known = are_known(rows.known), jnp.nan_to_num(rows.known)
        misfit = is_known * ((known - scores) / deviation) ** 2
        scores, spread = jnp.where(is_known, known, scores), jnp.where(is_known, 0, spread)
    mean = target.bounded(target.values(scores), is_signed=regression.is_signed).astype(dtype)
    variance = (spread**2).astype(dtype)
    status = jnp.where(jnp.isfinite(mean + variance).all(), Status.OK, Status.NOT_FINITE)
    info = Info(steps=jnp.int32(1), objective=misfit.sum(), status=status.astype(jnp.int32))
    return Prediction(mean=mean, variance=variance), info
