"""A missing cell is unknown: it takes its conditional mean, given the rest of its row."""

import numpy as np

from fieldjax.core._pytree import Leaf, pytree

_NOISE = 0.02  # added to each variance, in standard scores
_FIT_ROUNDS = 4
_CG_STEPS = 24


@pytree
class Imputer:
    """A Gaussian over standard scores, with covariance `loadings` @ `loadings`.T + `noise`."""

    loadings: Leaf  # [columns, factors]
    noise: Leaf  # [columns]

    @classmethod
    def fit(cls, x: np.ndarray, axes: np.ndarray | None) -> "Imputer":
        """From standard scores with gaps, in the span of `axes` if there are any."""
        filled, gaps = np.nan_to_num(x), np.isnan(x).any()
        for _ in range(_FIT_ROUNDS if gaps else 1):
            inside = filled if axes is None else filled @ axes
            variances, vectors = np.linalg.eigh(inside.T @ inside / len(x))
            loadings = (vectors if axes is None else axes @ vectors) * np.sqrt(variances.clip(0))
            # What filled cells and the axes leave of each column's variance of 1.
            imputer = cls(loadings, (1 - (loadings**2).sum(1)).clip(0) + np.float32(_NOISE))
            filled = imputer.fill(x) if gaps else filled
        return imputer

    def fill(self, x: np.ndarray) -> np.ndarray:
        """Σ_mo Σ_oo⁻¹ x_o for all rows at once, by conjugate gradients."""
        seen = ~np.isnan(x)
        residual = np.where(seen, x, 0)
        solution, direction, size = np.zeros_like(x), residual, (residual**2).sum(1, keepdims=True)
        for _ in range(_CG_STEPS):
            image = seen * (direction @ self.loadings @ self.loadings.T + self.noise * direction)
            length = size / ((image * direction).sum(1, keepdims=True) + 1e-12)
            solution, residual = solution + length * direction, residual - length * image
            size, last = (residual**2).sum(1, keepdims=True), size
            direction = residual + size / (last + 1e-12) * direction
        return np.where(seen, x, solution @ self.loadings @ self.loadings.T)
