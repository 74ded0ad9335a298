"""Fisherfaces (Belhumeur, Hespanha and Kriegman): PCA, then FDA, then the nearest class mean."""

import functools

import jax
from jax.typing import ArrayLike

from fieldjax.core._numerics import as_float, full_precision
from fieldjax.features._subspace import Subspace, fit_fda, fit_pca
from fieldjax.field._class_model import NearestMean


@functools.partial(jax.jit, static_argnames=("n_classes", "n_principal", "n_components"))
@full_precision
def fit_fisherface(
    x: ArrayLike, y: ArrayLike, *, n_classes: int, n_principal: int, n_components: int
) -> tuple[Subspace, NearestMean]:
    """Both reductions as one, and the class means on its axes."""
    x = as_float(x)
    principal = fit_pca(x, n_principal)
    fisher = fit_fda(principal(x), y, n_classes, n_components)
    both = Subspace(principal.centre, principal.axes @ fisher.axes)
    return both, NearestMean.fit(both(x), y, n_classes)
