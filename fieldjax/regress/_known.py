"""What a field's known targets teach beyond its effects, where the model is plainly wrong on it."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fieldjax.core._numerics import weighted_mean
from fieldjax.learners._local import DISCARDS, local_correction, relevant_columns

_RIDGES = np.array([0.05, 0.6, 1e6])  # the last leaves the model's answer as it is
_TRUST = 10.0  # the log odds of that. The effects already learn all that usually differs.
_LEAST_ERROR = 0.3  # of the variance of the noise
_RANGES = np.linspace(-1.5, 1.5, 5, dtype=np.float32)  # centres, in the known targets' deviations


def correct_near_targets(
    mean: Array,
    *,
    x: Array,
    weights: Array,
    known: Array,
    credible_weights: Array,
    leverage: Array,
    noise: Array,
) -> Array:
    """The predictions `mean`, once a learner of the known rows has had its say.

    The effects were fitted to the same rows, and their `leverage` undoes that in the residuals.
    """
    centre = weighted_mean(credible_weights, known)
    spread = jnp.sqrt(weighted_mean(credible_weights, (known - centre) ** 2) + 1e-12)
    ranges = jax.nn.softmax(-2 * (((known - centre) / spread)[:, None] - _RANGES) ** 2)
    log_prior = jnp.zeros((len(_RIDGES), len(DISCARDS)), x.dtype).at[-1, 0].set(_TRUST)
    change = local_correction(
        relevant_columns(x, weights, credible_weights[:, None].clip(max=1) * ranges),
        weights=credible_weights,
        residuals=((known - mean) / (1 - leverage).clip(0.02))[:, None],
        leads=(mean - centre)[:, None],
        ridges=_RIDGES,
        log_prior=log_prior,
        least_error=_LEAST_ERROR * noise**2,
    )
    return mean + change[:, 0]
