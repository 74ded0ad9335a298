"""The two main estimators against 200 extra trees on all cores, with their stages and streams."""

import cProfile
import functools
import pstats
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from sklearn.base import is_classifier
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

from experiments.benchmarks._speed_growth import FEATURES, simulated
from experiments.benchmarks._timing import Figures, Race, compilations, timed, with_peak
from fieldjax.sklearn import FieldClassifier, FieldRegressor

# Each stage's host functions. They wait for their programs, so their times include those.
_STAGES = {
    "Fitting trees": ("_grow", "fit_boosted_trees"),
    "Fitting kernels": ("kernel_machine.py:__call__", "fit_kernel_regression"),
    "Scoring rows": ("score_rows",),
    "Views and inference": ("run_batched",),
}


def _table(model: Any, fields: int, rows: int, seed: int) -> tuple[np.ndarray, ...]:
    """A regressor's target is the class number, with noise."""
    x, y, groups = simulated(fields, rows, seed)
    noise = 0 if is_classifier(model) else np.random.default_rng(seed).normal(0, 0.5, len(y))
    return x, y + noise, groups


def _relative_accuracy(y: np.ndarray, ours: np.ndarray, theirs: np.ndarray) -> float:
    """The peer's error over ours, up to 1. Two different models need not agree."""
    misses = [np.mean(p != y if y.dtype.kind == "i" else abs(p - y)) for p in (ours, theirs)]
    return min(misses[1] / misses[0], 1)


def _races(ours: Any, trees: Any, sizes: tuple[int, int], seed: int) -> Iterator[Race]:
    name, peer = type(ours).__name__, f"{trees.n_estimators} extra trees"
    x, y, groups = _table(ours, 20, sizes[0] // 20, seed)
    new, truth, ids = _table(ours, 40, 100, seed)
    new, truth, ids = (a[ids >= 20] for a in (new, truth, ids))
    yield Race(
        f"{name}.fit, {sizes[0]:,} × {FEATURES}",
        lambda: ours.fit(x, y, groups),
        peer,
        lambda: trees.fit(x, y),
        lambda *_: _relative_accuracy(truth, ours.predict(new, ids), trees.predict(new)),
        least_agreement=0.8,
        repeats=1,
    )
    for fields in 1, sizes[1] // 10:
        rows, truth, ids = _table(ours, fields, sizes[1] // fields, seed)
        yield Race(
            f"{name}.predict, {fields:,} × {sizes[1] // fields:,} rows",
            functools.partial(ours.predict, rows, ids),
            peer,
            functools.partial(trees.predict, rows),
            functools.partial(_relative_accuracy, truth),
            least_agreement=0.8,
            repeats=1,
        )


def _shares(job: str, call: Callable[[], Any]) -> dict[str, Any]:
    profile = cProfile.Profile()
    seconds, _ = timed(lambda: profile.runcall(call))
    times = [(f"{f}:{name}", s[3]) for (f, _, name), s in pstats.Stats(profile).stats.items()]  # type: ignore[attr-defined]

    def share(names: tuple[str, ...]) -> float:
        endings = tuple(name if ":" in name else f":{name}" for name in names)
        return sum(t for place, t in times if "fieldjax" in place and place.endswith(endings))

    return {"Job": job} | {stage: f"{share(n) / seconds:.0%}" for stage, n in _STAGES.items()}


def _stream(model: Any, trees: Any, rows: int, seed: int) -> dict[str, Any]:
    x, stream = simulated(1, rows, seed)[0], model.stream()
    stream.predict(x[:1])
    with compilations() as compiled:
        seconds = [timed(functools.partial(stream.predict, row[None]))[0] for row in x[1:]]
    first, last = (1000 * float(np.median(part)) for part in np.array_split(seconds, 2))
    theirs = np.median([timed(functools.partial(trees.predict, row[None]))[0] for row in x[:30]])
    return {
        "Estimator": type(model).__name__,
        "First half, ms": first,
        "Second half, ms": last,
        "The trees, ms": 1000 * float(theirs),
        "Compilations": len(compiled),
    }


def _service(model: Any, requests: int, seed: int) -> dict[str, Any]:
    """`warm_up`, and then one field of each size up to `requests` rows."""
    x, sizes = (
        simulated(1, requests, seed)[0],
        np.random.default_rng(seed).permutation(requests) + 1,
    )
    jax.clear_caches()
    megabytes, (start, _) = with_peak(lambda: timed(lambda: model.warm_up(requests) and None))
    with compilations() as compiled:
        seconds = [timed(functools.partial(model.predict, x[:size], 0))[0] for size in sizes]
    return {
        "Estimator": type(model).__name__,
        "warm_up, s": start,
        "Its peak, MB": megabytes,
        "Median request, ms": 1000 * float(np.median(seconds)),
        "Slowest, ms": 1000 * max(seconds),
        "Compilations": len(compiled),
    }


def races(quick: bool, seed: int) -> Iterator[Race | Figures]:
    sizes, trees = ((400, 200), 10) if quick else ((20_000, 1_000_000), 200)
    pairs = (FieldClassifier(), ExtraTreesClassifier), (FieldRegressor(), ExtraTreesRegressor)
    stages, streams, services = [], [], []
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        for model, forest in pairs:
            peer = forest(trees, n_jobs=-1, random_state=seed)
            yield from _races(model, peer, sizes, seed)
            name, old = type(model).__name__, _table(model, 20, sizes[0] // 20, seed)
            stages.append(_shares(f"{name}.fit", functools.partial(model.fit, *old)))
            new, _, ids = simulated(sizes[1] // 100, 10, seed)
            model.predict(new, ids)
            stages.append(_shares(f"{name}.predict", functools.partial(model.predict, new, ids)))
            streams.append(_stream(model, peer, sizes[0] // 10, seed))
            services.append(_service(model, sizes[0] // 20, seed))
    yield Figures("Shares of the warm time", stages)
    yield Figures("A stream's answer to one row", streams)
    yield Figures("A service", services)
