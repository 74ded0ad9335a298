"""Classify rows that come in groups, and adapt to each new source without labels.

This is the functional core. The estimators are in `fieldjax.sklearn`.
"""

from fieldjax._saving import load, save
from fieldjax.adapt._config import FieldConfig
from fieldjax.adapt._inference import adapt_field
from fieldjax.adapt._model import FieldModel, classify_field
from fieldjax.adapt._stream import open_stream, stream_step
from fieldjax.adapt._style_fit import fit_style_prior
from fieldjax.adapt._training import fit_field_model
from fieldjax.core._devices import use_devices
from fieldjax.core._status import Info, Status
from fieldjax.features._histograms import colour_histogram, derivative_histogram, image_features
from fieldjax.features._strokes import stroke_features
from fieldjax.features._subspace import fit_fda, fit_pca
from fieldjax.field._class_model import ClassModel, NearestMean
from fieldjax.field._fbm import fit_fbm
from fieldjax.field._mqdf import Mqdf
from fieldjax.field._rules import bdr, tbr, vdr
from fieldjax.field._snt import Style, solve_snt
from fieldjax.io._pot import read_pot
from fieldjax.kernel._kernel import Kernel, kernel_sum
from fieldjax.kernel._learning import learn_kernels
from fieldjax.kernel._rules import csc_scores

__version__ = "0.1.0"
__all__ = [
    "ClassModel",
    "FieldConfig",
    "FieldModel",
    "Info",
    "Kernel",
    "Mqdf",
    "NearestMean",
    "Status",
    "Style",
    "adapt_field",
    "bdr",
    "classify_field",
    "colour_histogram",
    "csc_scores",
    "derivative_histogram",
    "fit_fbm",
    "fit_fda",
    "fit_field_model",
    "fit_pca",
    "fit_style_prior",
    "image_features",
    "kernel_sum",
    "learn_kernels",
    "load",
    "open_stream",
    "read_pot",
    "save",
    "solve_snt",
    "stream_step",
    "stroke_features",
    "tbr",
    "use_devices",
    "vdr",
]
