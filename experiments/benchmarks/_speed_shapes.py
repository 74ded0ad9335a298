"""Fields of awkward shapes: one huge, very many tiny, and each of another size."""

import functools
import warnings
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from experiments.benchmarks._speed_growth import FEATURES, check_accuracy, estimators, simulated
from experiments.benchmarks._timing import Figures, compilations, timed, with_peak


def _extreme(model: Any, fields: int, rows: int, seed: int) -> dict[str, Any]:
    x, y, groups = simulated(fields, rows, seed)
    peak, (seconds, predicted) = with_peak(lambda: timed(lambda: model.predict(x, groups)))
    return {
        "Estimator": type(model).__name__,
        "Fields × rows": f"{fields:,} × {rows:,}",
        "Cold, s": seconds,
        "Input, MB": round(x.nbytes / 1e6),
        "Peak, MB": peak and round(peak),
        "Error, %": check_accuracy(model, predicted, y),
    }


def _every_size(model: Any, largest: int, seed: int) -> dict[str, Any]:
    x, y, _ = simulated(1, largest, seed)
    jax.clear_caches()  # or programs from `fit` would go uncounted
    with compilations() as compiled:
        sizes = range(1, largest + 1)
        seconds, predicted = timed(lambda: [model.predict(x[:size], groups=0) for size in sizes])
    check_accuracy(model, np.concatenate(predicted), np.concatenate([y[:size] for size in sizes]))
    return {
        "Estimator": type(model).__name__,
        "Compilations": len(compiled),
        "All calls, s": seconds,
        "Of which in XLA's compiler, s": sum(compiled),
    }


def races(quick: bool, seed: int) -> Iterator[Figures]:
    rows, largest = (1000, 16) if quick else (1_000_000, 1000)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        table = simulated(4 if quick else 20, 100, seed)
        models = [estimator.fit(*table) for estimator in estimators()]
        extremes = [
            _extreme(model, *shape, seed)
            for model in models
            for shape in ((1, rows), (rows // 10, 10))
        ]
        sizes = list(map(functools.partial(_every_size, largest=largest, seed=seed), models))
    yield Figures(f"Predicting {rows:,} rows × {FEATURES} features", extremes)
    yield Figures(f"One call for each size of field from 1 to {largest:,}", sizes)
