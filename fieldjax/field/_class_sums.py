"""Field-NCM's SNTs from each field's sums by class, which is all that its targets depend on.

A round of FBM is then two large matrix products, and never touches the rows.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from fieldjax.core._pytree import pytree
from fieldjax.field._class_model import NearestMean
from fieldjax.field._snt import Style, rows_and_mean, style_of


def _transposed(a: Array) -> Array:
    """`a.T` as an array of its own, which XLA cannot fold into a product and so turn it round."""
    return lax.optimization_barrier(lax.optimization_barrier(a).T)


@pytree
class SummedFields:
    """Labelled fields, stacked on the first axis of each array."""

    counts: Array  # [fields, classes]
    sums: Array  # [fields, features, classes], of the centred rows
    scatter: Array  # [fields, features, features], of the centred rows
    mean: Array  # [fields, features]
    inverse: Array  # [fields, features, features]: P⁻¹ of eq. 24
    pull: Array  # [fields, features], as in `FactoredField`
    freedom: Array  # [fields], likewise
    status: Array  # [fields]

    @property
    def _table(self) -> Array:
        """`sums` as [fields × features, classes]. A CPU multiplies it fastest on the right."""
        return self.sums.reshape(-1, self.sums.shape[2])

    def _residuals(self, model: NearestMean) -> tuple[Array, Array, Array]:
        """The class means, centred; each field's mean of s - x; and Σ |s|² about that of s."""
        centre = model._centre
        targets, n = model.means - centre, self.counts.sum(1, keepdims=True)
        mean_target = self.counts @ targets / jnp.where(n > 0, n, 1)
        residual = jnp.where(n > 0, mean_target - (self.mean - centre), 0)
        spread = self.counts.sum(0) @ (targets**2).sum(1) - jnp.vdot(n * mean_target, mean_target)
        return targets, residual, spread

    def _solve(self, targets: Array, residual: Array) -> tuple[Array, Array]:
        """D = A - I, and the product of the centred rows with the residuals s - x."""
        product = _transposed(_transposed(targets) @ self._table.T)
        cross = product.reshape(self.scatter.shape) - self.scatter
        return self.inverse @ cross + self.pull[:, :, None] * residual[:, None], cross

    def _squares(self, cross: Array, residual: Array) -> Array:
        """Σ |s - x|², less the spread of s."""
        traces = jnp.trace(2 * cross + self.scatter, axis1=1, axis2=2)
        return self.counts.sum(1) @ (residual**2).sum(1) - traces.sum()

    def raw_loss(self, model: NearestMean) -> Array:
        """Eq. 22 for the identity, summed over fields."""
        targets, residual, spread = self._residuals(model)
        return (spread + self._squares(self._solve(targets, residual)[1], residual)) / 2

    def normalized(self, model: NearestMean) -> tuple[tuple[Array, Array], Array, Array]:
        """`model.sums` of the rows under their SNTs, the sum of eq. 22, and the worst status."""
        targets, residual, spread = self._residuals(model)
        counts, origin = self.counts.sum(0), model.means[model.counts.argmax()]
        change, cross = self._solve(targets, residual)
        turned = jnp.einsum("fd,fde->fe", self.mean, change)
        freedom = self.freedom[:, None]
        shift = (1 - freedom) * turned + freedom * residual  # how far each field's mean moves
        matrices = change + jnp.eye(len(origin), dtype=change.dtype)
        moves = _transposed(matrices.reshape(-1, len(origin)).T @ self._table)
        moves += self.counts.T @ (self.mean - origin + shift)
        gained = jnp.vdot(cross, change) + self.counts.sum(1) @ (residual * shift).sum(1)
        loss = spread + self._squares(cross, residual) - gained
        moves -= counts[:, None] * (model.means - origin)
        return (counts, moves), loss / 2, self.status.max()

    def styles(self, model: NearestMean, moved: Array) -> Style:
        """The SNTs that bring the rows nearest to their class means, or identities."""
        targets, residual, _ = self._residuals(model)
        change = jnp.where(moved, self._solve(targets, residual)[0], 0)
        return jax.vmap(style_of)(change, self.mean, residual * moved, self.freedom, self.status)


def sum_field(x: Array, y: Array, weights: Array, classes: int) -> tuple[Array, ...]:
    """One field's counts, sums, scatter and mean. `invert_field` gives its other entries."""
    x, mean = rows_and_mean(x, weights)
    scaled = jnp.sqrt(weights)[:, None] * (x - mean)
    sums = jax.ops.segment_sum(weights[:, None] * (x - mean), y, classes)
    return jax.ops.segment_sum(weights, y, classes), sums.T, scaled.T @ scaled, mean
