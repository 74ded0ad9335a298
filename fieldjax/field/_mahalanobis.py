"""The SNT of eq. 16 with MQDF's full covariances, by conjugate gradients.

The loss is taken times σ², so that β̃ keeps its meaning: the metric of class y is then
W = σ² Σ⁻¹ = I - U, where U acts along the class's axes alone. The optimum z is also the optimum of
eq. 22 for the targets s = μ + U (z - μ). Eq. 22 maps s - x to z - x linearly, by a matrix H, so

    (I - U H) (s - x) = (I - U) (μ - x).

This system is symmetric under the inner product <a, H b>. Solving it there is conjugate gradients
on eq. 16, with eq. 22's P as the preconditioner, and needs no d² × d² matrix.
"""

import jax.numpy as jnp
from jax import Array, lax

from fieldjax.core._pytree import pytree
from fieldjax.core._status import Info, Status
from fieldjax.field._mqdf import Mqdf
from fieldjax.field._snt import FactoredField

_TOLERANCE = 1e-3  # of the residual, relative to the first
_MOST_STEPS = 100


@pytree
class MahalanobisMqdf(Mqdf):
    """MQDF whose styles solve eq. 16, which `Mqdf` approximates by eq. 21. It ignores δ."""

    def field_targets(self, field: FactoredField, y: Array) -> tuple[Array, Info]:
        """The targets for which eq. 22 gives the optimum of eq. 16, and how the solver ended.

        Its objective is the squared residual.
        """
        stretch, _, minor = self._terms()

        def u(rows: Array) -> Array:
            return self._on_axes(lambda along, y: along * minor * stretch[y] ** 2, rows, y)

        def h(rows: Array) -> Array:
            return field.normalize(field.x + rows)[0] - field.x

        def dot(a: Array, b: Array) -> Array:
            return field.weights @ (a * b).sum(1)

        def step(state: tuple) -> tuple:
            solution, residual, direction, h_direction, size, steps = state
            image = direction - u(h_direction)
            curvature = dot(image, h_direction)
            length = jnp.where(curvature > 0, size / curvature, 0)
            residual -= length * image
            h_residual = h(residual)
            new_size = jnp.where(curvature > 0, dot(residual, h_residual), 0)
            return (
                solution + length * direction,
                residual,
                residual + new_size / size * direction,
                h_residual + new_size / size * h_direction,
                new_size,
                steps + 1,
            )

        gap = self.centres.targets(field.x, y) - field.x
        right = gap - u(gap)
        h_right = h(right)
        size = dot(right, h_right)
        goal = _TOLERANCE**2 * size
        solution, residual, _, _, size, steps = lax.while_loop(
            lambda state: (state[4] > goal) & (state[5] < _MOST_STEPS),
            step,
            (jnp.zeros_like(right), right, right, h_right, size, jnp.int32(0)),
        )
        status = jnp.where(size > goal, Status.STEP_LIMIT, Status.OK).astype(jnp.int32)
        # H ignores most of the residual, but with it the targets are those of the docstring.
        return field.x + solution + residual, Info(steps, size, status)
