"""How the time and memory of each field estimator grow with ten times the rows or fields."""

import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from absl import flags
from sklearn.base import clone

import fieldjax.sklearn
from experiments.benchmarks._speed_field import styled_fields
from experiments.benchmarks._timing import Figures, timed, with_peak

ESTIMATORS = flags.DEFINE_list(
    "estimators",
    ["FieldClassifier", "FieldNCM", "FieldQDF", "StyleMixture", "BilinearModel"],
    "Those whose growth, compilations and extreme fields are measured, with their defaults.",
)
GROWTH_FROM = flags.DEFINE_list(
    "growth_from", ["20", "1000"], "The fields, and the rows in each, from which growth starts."
)
flags.register_validator(
    GROWTH_FROM, lambda size: len(size) == 2 and all(map(str.isdigit, size)), "Give FIELDS,ROWS."
)
CLASSES, FEATURES = 10, 16


def estimators() -> Iterator[Any]:
    return (getattr(fieldjax.sklearn, name)() for name in ESTIMATORS.value)


def simulated(fields: int, rows: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows, labels and field ids. One seed gives the same classes and styles at all sizes."""
    means = np.random.default_rng(seed).standard_normal((CLASSES, FEATURES), np.float32)
    return styled_fields(means, fields, rows, np.random.default_rng([seed, 1]))


def check_accuracy(model: Any, predicted: np.ndarray, y: np.ndarray) -> float:
    """The percent of `simulated` rows that are wrong. A model that is quick but wrong fails."""
    error = 100 * float(np.mean(predicted != y))
    if error > 60:  # guessing errs on 90
        raise RuntimeError(f"{model} errs on {error:.0f}% of well separated rows.")
    return error


def _warm(jobs: list[Callable[[], Any]]) -> tuple[list[float], list[float | None], list[Any]]:
    """Each job's median seconds, peak megabytes and result. Short ones take turns for longer."""
    results = [job() for job in jobs]
    weighed = [with_peak(functools.partial(timed, job)) for job in jobs]
    rounds = [[seconds for _, (seconds, _) in weighed]]
    while len(rounds) < 15 and np.sum(rounds) < 10:
        rounds.append([timed(job)[0] for job in jobs])
    return np.median(rounds, 0).tolist(), [peak for peak, _ in weighed], results


def _growth(estimator: Any, fields: int, rows: int, seed: int) -> Iterator[dict[str, Any]]:
    tables = [
        simulated(*s, seed) for s in ((fields, rows), (fields, 10 * rows), (10 * fields, rows))
    ]
    fits = _warm([functools.partial(clone(estimator).fit, *table) for table in tables])
    model = fits[2][0]
    predictions = _warm([functools.partial(model.predict, x, groups) for x, _, groups in tables])
    for predicted, (_, y, _) in zip(predictions[2], tables, strict=True):
        check_accuracy(model, predicted, y)
    for method, (seconds, peaks, _) in (("fit", fits), ("predict", predictions)):
        yield {
            "Job": f"{type(estimator).__name__}.{method}",
            "Warm, ms": 1000 * seconds[0],
            "10× rows: times as long": seconds[1] / seconds[0],
            "10× fields: times as long": seconds[2] / seconds[0],
            "Peak, MB": peaks[0],
            "10× rows, MB": peaks[1],
            "10× fields, MB": peaks[2],
        }


def races(quick: bool, seed: int) -> Iterator[Figures]:
    fields, rows = (4, 100) if quick else map(int, GROWTH_FROM.value)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        table = [row for model in estimators() for row in _growth(model, fields, rows, seed)]
    yield Figures(f"Growth from {fields:,} fields of {rows:,} rows × {FEATURES} features", table)
