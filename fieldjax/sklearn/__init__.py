"""The scikit-learn estimators."""

from fieldjax.sklearn._baselines import BilinearModel, Fisherface, StyleMixture
from fieldjax.sklearn._classifier import FieldClassifier
from fieldjax.sklearn._kernel import KernelCSC, SpinGlassMRF
from fieldjax.sklearn._paper import FieldNCM, FieldQDF
from fieldjax.sklearn._stream import FieldStream

__all__ = [
    "BilinearModel",
    "FieldClassifier",
    "FieldNCM",
    "FieldQDF",
    "FieldStream",
    "Fisherface",
    "KernelCSC",
    "SpinGlassMRF",
    "StyleMixture",
]
