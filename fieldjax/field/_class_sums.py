"""Field-NCM's SNTs from each field's sums by class, which is all that its targets depend on.

A round of FBM is then two large matrix products, and never touches the rows.
"""

from typing import cast

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from fieldjax._pytree import pytree
from fieldjax.field._class_model import NearestMean
from fieldjax.field._snt import Style, factor_field, style_of


@pytree
class SummedFields:
    """Labelled fields, stacked on the first axis of each array."""

    counts: Array  # [fields, classes]
    sums: Array  # [fields, features, classes], of the centred rows
    scatter: Array  # [fields, features, features], of the centred rows
    mean: Array  # [fields, features]
    inverse: Array  # [fields, features, features]: P⁻¹ of eq. 24
    pull: Array  # [fields, features], as in `FactoredField`
    freedom: Array  # [fields, 1], likewise
    status: Array  # [fields]

    def _solve(self, model: NearestMean) -> tuple[Array, Array, Array, Array]:
        """D = A - I; and of the residuals s - x, their product with x, mean and sum of squares."""
        centre = model.counts @ model.means / model.counts.sum()
        targets, mean, n = model.means - centre, self.mean - centre, self.counts.sum(1)
        product = (self.sums.reshape(-1, len(targets)) @ targets).reshape(self.scatter.shape)
        cross = product - self.scatter
        mean_target = self.counts @ targets / jnp.where(n > 0, n, 1)[:, None]
        residual = jnp.where(n[:, None] > 0, mean_target - mean, 0)
        squares = self.counts @ (targets**2).sum(1) - jnp.trace(product + cross, axis1=1, axis2=2)
        squares += n * (residual**2 - mean_target**2).sum(1)
        change = self.inverse @ cross + self.pull[:, :, None] * residual[:, None]
        return change, cross, residual, squares

    def raw_loss(self, model: NearestMean) -> Array:
        """Eq. 22 for the identity, summed over fields."""
        return self._solve(model)[3].sum() / 2

    def normalized(self, model: NearestMean) -> tuple[tuple[Array, Array], Array]:
        """`model.sums` of the rows under their SNTs, and eq. 22 summed over fields."""
        change, cross, residual, squares = self._solve(model)
        shift = (1 - self.freedom) * jnp.einsum("fd,fde->fe", self.mean, change)
        shift += self.freedom * residual  # how far each field's mean moves
        matrices = change + jnp.eye(change.shape[1], dtype=change.dtype)
        counts, origin = self.counts.sum(0), model.means[model.counts.argmax()]
        moves = (matrices.reshape(-1, len(origin)).T @ self.sums.reshape(-1, len(counts))).T
        moves += self.counts.T @ (self.mean - origin + shift)
        moves -= counts[:, None] * (model.means - origin)
        gained = jnp.vdot(cross, change) + self.counts.sum(1) @ (residual * shift).sum(1)
        return (counts, moves), (squares.sum() - gained) / 2

    def styles(self, model: NearestMean, moved: Array) -> Style:
        """The SNTs that bring the rows nearest to their class means, or identities."""
        change, _, residual, _ = self._solve(model)
        change, residual = jnp.where(moved, change, 0), jnp.where(moved, residual, 0)
        return jax.vmap(style_of)(change, self.mean, residual, self.freedom, self.status)


def sum_field(
    x: Array, y: Array, weights: Array, classes: int, beta: ArrayLike, gamma: ArrayLike
) -> SummedFields:
    """One field's entries: `vmap` it."""
    # Only the small parts of the factored field are used, so XLA never computes its gain.
    field = factor_field(x, weights, beta, gamma)
    centred = field.x - field.mean
    scaled = jnp.sqrt(weights)[:, None] * centred
    return SummedFields(
        counts=jax.ops.segment_sum(weights, y, classes),
        sums=jax.ops.segment_sum(weights[:, None] * centred, y, classes).T,
        scatter=scaled.T @ scaled,
        mean=field.mean,
        inverse=cast(Array, field.inverse),
        pull=field.pull,
        freedom=field.freedom[None],
        status=field.status,
    )
