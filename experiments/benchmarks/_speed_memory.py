"""Holds the estimates behind the memory refusals to the peaks that warm calls add."""

import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from experiments.benchmarks._speed_field import styled_fields
from experiments.benchmarks._timing import Figures, timed, with_peak
from fieldjax.sklearn import (
    BilinearModel,
    FieldClassifier,
    FieldNCM,
    FieldQDF,
    FieldRegressor,
    Fisherface,
    StyleMixture,
)

_TOLERANCE = 2.0  # either way: too low an estimate lets a job crash, and too high a one refuses it
_STYLE: dict[str, Any] = {"beta": 0.3, "gamma": 0.0, "max_iter": 1}
_SHAPE: dict[str, Any] = {"n_axes": 8, "smoothing": 1.0, "delta": 0.0}


class Case(NamedTuple):
    model: Any
    classes: int
    features: int
    fields: int
    rows: int  # in each
    new: int = 0  # rows of one field to predict


_CASES = (
    Case(StyleMixture(), 100, 160, 100, 2000, 200_000),
    Case(BilinearModel(), 100, 160, 100, 2000, 200_000),
    Case(Fisherface(), 100, 400, 100, 1000),
    Case(FieldNCM(), 100, 160, 200, 2000, 400_000),
    Case(FieldNCM(**_STYLE), 10, 3000, 10, 1000, 4000),
    Case(FieldNCM(**_STYLE), 2000, 160, 100, 2000, 40_000),
    Case(FieldNCM(rule="vdr", **_STYLE), 10, 160, 2000, 50),
    Case(FieldQDF(**_STYLE, **_SHAPE), 10, 160, 100, 2000, 200_000),
    Case(FieldQDF(**_STYLE, **_SHAPE), 2000, 160, 50, 2000, 40_000),
    Case(FieldClassifier(), 10, 16, 200, 1000, 500_000),
    Case(FieldClassifier(), 10, 2000, 50, 1000, 50_000),
    Case(FieldClassifier(), 200, 32, 20, 1000, 8000),
    Case(FieldClassifier(), 1000, 64, 50, 2000, 10_000),
    Case(FieldRegressor(), 10, 16, 200, 1000, 500_000),
)


def held(job: str, call: Callable[[], Any], numbers: int) -> dict[str, Any]:
    """The call's peak beside an estimate of so many floats. A poor estimate is an error."""
    call()  # without the compiler's memory
    peak, (seconds, _) = with_peak(functools.partial(timed, call))
    estimate = 4 * numbers / 1e6
    if peak is not None and not peak / _TOLERANCE <= estimate <= peak * _TOLERANCE:
        raise RuntimeError(f"{job}: the estimate is {estimate:.0f} MB, and the peak {peak:.0f}.")
    return {"Job": job, "Warm, s": seconds, "Peak, MB": peak, "Estimate, MB": estimate}


def _jobs(case: Case, seed: int) -> Iterator[dict[str, Any]]:
    model, classes, features, fields, rows, new = case
    random, name = np.random.default_rng(seed), type(model).__name__
    means = random.standard_normal((classes, features), np.float32)
    x, y, groups = styled_fields(means, fields, rows, random)
    job = f"{name}.fit, {len(x):,} × {features:,} in {classes:,} classes and {fields:,} fields"
    numbers = model._numbers_to_fit(len(x), features, classes, fields)
    yield held(job, functools.partial(model.fit, x, y, groups), numbers)
    if new:
        x, _, groups = styled_fields(means, 1, new, random)
        job, numbers = f"{name}.predict, {new:,} such rows", model._numbers_to_adapt(new, features)
        yield held(job, functools.partial(model.predict, x, groups), numbers)


def races(quick: bool, seed: int) -> Iterator[Figures]:
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        lines = [line for case in _CASES[: 1 if quick else None] for line in _jobs(case, seed)]
    yield Figures("Memory, and its estimate", lines)
