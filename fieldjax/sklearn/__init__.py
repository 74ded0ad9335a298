"""The scikit-learn estimators."""

from fieldjax.sklearn._baselines import BilinearModel, Fisherface, StyleMixture
from fieldjax.sklearn._kernel import KernelCSC, SpinGlassMRF
from fieldjax.sklearn._paper import FieldNCM, FieldQDF

__all__ = [
    "BilinearModel",
    "FieldNCM",
    "FieldQDF",
    "Fisherface",
    "KernelCSC",
    "SpinGlassMRF",
    "StyleMixture",
]
