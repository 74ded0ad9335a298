"""Classify rows that come in groups, and adapt to each new source without labels.

This is the functional core. The estimators are in `fieldjax.sklearn`.
"""

from fieldjax._saving import load, save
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
from fieldjax.style._adapt import adapt_field
from fieldjax.style._prior import fit_style_prior
from fieldjax.style._stream import open_stream, stream_step

__version__ = "0.1.0"
__all__ = [
    "ClassModel",
    "Info",
    "Kernel",
    "Mqdf",
    "NearestMean",
    "Status",
    "Style",
    "adapt_field",
    "bdr",
    "colour_histogram",
    "csc_scores",
    "derivative_histogram",
    "fit_fbm",
    "fit_fda",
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
