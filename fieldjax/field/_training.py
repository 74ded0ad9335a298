"""From labelled fields to a predictor: choose what is unset, run FBM, and calibrate."""

import dataclasses

import numpy as np

from fieldjax.core._batches import Fields
from fieldjax.core._calibration import fit_temperature
from fieldjax.core._devices import devices_in_use, from_each_host
from fieldjax.field._grid_search import SHAPES, grid_search
from fieldjax.field._labelled import Labelled
from fieldjax.field._local_search import local_search
from fieldjax.field._method import Method, Settings, Trained
from fieldjax.field._predictor import SHORTLIST_FROM, Predictor, as_computed, class_count
from fieldjax.field._sharded import Sharded
from fieldjax.field._shortlist import SCREENED

# Where there is nothing to hold out.
_UNVALIDATED = {
    "beta": 1.0,
    "gamma": 0.0,
    "delta": 1.0,
    "max_iter": 0,
    "n_axes": 0,
    "smoothing": 1.0,
}
_MOST_GRID_CLASSES = 256  # with more, a grid search's sample has too few rows of each
_MOST_GRID_WORK = 3e8  # classes × features³, for MQDF's eigenvectors
_CALIBRATION_ROWS = 1024  # and a quarter as many where the classes are many
_RIVALS = 32  # of many classes, the likeliest few hold nearly all the probability


def fit_method(
    method: Method, x: np.ndarray, y: np.ndarray, fields: Fields, given: Settings
) -> Trained:
    """Trains on rows x with class numbers y. Settings that are given as None are chosen.

    Within `use_devices` all hosts call this together, and host 0's fields make the choices.
    """
    x = as_computed(x)
    chosen = given | from_each_host(choose_settings(method, x, y, fields, given))[0]
    settings = {k: _UNVALIDATED[k] if v is None else v for k, v in chosen.items()}
    data = (Sharded if devices_in_use() else Labelled)(x, y, fields)
    trained = method.train(method.plain_model(data, settings), data, settings)
    if not np.isfinite(trained.info.objective):
        return trained  # its status says so
    temperature = from_each_host(_temperature(trained.predictor, x, y))[0]
    predictor = dataclasses.replace(trained.predictor, temperature=temperature)
    return dataclasses.replace(trained, predictor=predictor)


def choose_settings(
    method: Method, x: np.ndarray, y: np.ndarray, fields: Fields, given: Settings
) -> Settings:
    """The unset hyperparameters that held-out rows can decide."""
    unset = {name for name, value in given.items() if value is None}
    has_styles = len(fields.ids) > 1 and not (method.rule == "bdr" and given["max_iter"] == 0)
    adapts = has_styles and bool(unset - SHAPES.keys())
    if fields.sizes.max() <= 2 or not (adapts or unset & SHAPES.keys()):
        return {}
    work = method.is_quadratic * method.n_classes * x.shape[1] ** 3
    affordable = method.n_classes <= _MOST_GRID_CLASSES and work <= _MOST_GRID_WORK
    search = grid_search if affordable else local_search
    known_fields = "fdr" in method.rule or len(fields.ids) == 1
    return search(method, Labelled(x, y, fields), given, adapts, known_fields)


def _temperature(predictor: Predictor, x: np.ndarray, y: np.ndarray) -> float:
    size = _CALIBRATION_ROWS // (4 if class_count(predictor.model) >= SHORTLIST_FROM else 1)
    sample = np.random.default_rng(0).choice(len(x), min(size, len(x)), replace=False)
    scores, labels = predictor.single_rows(x[sample], "scores"), y[sample]
    if scores.shape[1] > SCREENED:
        right = scores[np.arange(len(labels)), labels]
        scores[np.arange(len(labels)), labels] = -np.inf
        scores, labels = np.c_[right, np.partition(scores, -_RIVALS)[:, -_RIVALS:]], 0 * labels
    return fit_temperature(scores, labels)
