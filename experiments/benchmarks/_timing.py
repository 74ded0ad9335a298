"""Races between fieldjax and a peer: the same input, in turn, with the outputs compared."""

import contextlib
import ctypes
import dataclasses
import functools
import gc
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np


@dataclasses.dataclass(frozen=True)
class Race:
    """One comparison. A benchmark module has `races(quick, seed)`, which yields these."""

    name: str
    ours: Callable[[], Any]
    peer_name: str
    peer: Callable[[], Any]
    agreement: Callable[[Any, Any], float]  # of our output and the peer's, from 0 to 1
    least_agreement: float = 0.999
    flops: float | None = None  # of the matrix products that the job needs
    repeats: int = 3
    in_process: bool = True  # the memory of another process is not measured


@dataclasses.dataclass(frozen=True)
class Figures:
    """Measurements that have no peer, as rows with the same keys. `races` may yield these too."""

    title: str
    rows: list[dict[str, Any]]


def same_labels(ours: Any, theirs: Any) -> float:
    return float(np.mean(np.asarray(ours) == np.asarray(theirs)))


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = jax.block_until_ready(function())
    return time.perf_counter() - start, result


def _megabytes(name: str) -> float:
    return int(Path("/proc/self/status").read_text().split(f"{name}:")[1].split()[0]) * 1024 / 1e6


def with_peak(function: Callable[[], Any]) -> tuple[float | None, Any]:
    """The most megabytes that a call adds to resident memory, and its result. It needs glibc."""
    gc.collect()
    try:
        ctypes.CDLL("libc.so.6").malloc_trim(0)  # or the call would reuse freed pages unseen
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    except OSError:
        return None, function()
    before, result = _megabytes("VmRSS"), jax.block_until_ready(function())
    return max(_megabytes("VmHWM") - before, 0), result


@contextlib.contextmanager
def compilations() -> Iterator[list[float]]:
    """A list that gets the seconds of each of XLA's compilations within the block."""
    seconds: list[float] = []
    _listeners()[id(seconds)] = seconds
    try:
        yield seconds
    finally:
        del _listeners()[id(seconds)]


@functools.cache
def _listeners() -> dict[int, list[float]]:
    """The lists that get each compilation's time. Older releases of JAX cannot drop a listener."""
    lists: dict[int, list[float]] = {}

    def listen(event: str, duration_secs: float, **_: Any) -> None:
        for seconds in lists.values() if event.endswith("backend_compile_duration") else ():
            seconds.append(duration_secs)

    jax.monitoring.register_event_duration_secs_listener(listen)
    return lists


@contextlib.contextmanager
def float64(enabled: bool = True) -> Iterator[None]:
    """`jax.enable_x64`, which the oldest supported JAX lacks."""
    before = jax.config.values["jax_enable_x64"]
    jax.config.update("jax_enable_x64", enabled)
    try:
        yield
    finally:
        jax.config.update("jax_enable_x64", before)


def product_rates(n: int) -> dict[str, float]:
    """The best GFLOP/s of JAX and of NumPy on a float32 product of two n × n matrices."""
    a, b = np.random.default_rng(0).random((2, n, n), np.float32)
    products: dict[str, Callable[[], Any]] = {
        "JAX": functools.partial(jax.numpy.matmul, *jax.device_put((a, b)), precision="highest"),
        "NumPy": lambda: a @ b,
    }
    return {
        name: 2 * n**3 / min(timed(product)[0] for _ in range(6)) / 1e9
        for name, product in products.items()
    }


def run_race(race: Race) -> dict[str, Any]:
    """Cold time, median warm times, their ratio and peak memory. Disagreement is an error."""
    (cold_peak, (cold, ours)), (peer_peak, (_, theirs)) = (
        with_peak(functools.partial(timed, side)) for side in (race.ours, race.peer)
    )
    agreement = race.agreement(ours, theirs)
    if not agreement >= race.least_agreement:
        raise RuntimeError(f"{race.name}: the outputs agree to {agreement:.4f} only.")
    pairs = []
    for _ in range(race.repeats):
        time.sleep(0.2)  # the peer's BLAS threads spin for a while after it returns
        pairs.append((timed(race.ours)[0], timed(race.peer)[0]))
    if race.in_process:
        peak, _ = with_peak(race.ours)  # without the compiler's memory
    else:
        cold_peak = peer_peak = peak = None
    warm, peer = map(statistics.median, zip(*pairs, strict=True))
    return {
        "name": race.name,
        "peer": race.peer_name,
        "cold_s": cold,
        "warm_s": warm,
        "peer_s": peer,
        "speedup": peer / warm,
        "agreement": agreement,
        "peak_mb": peak,
        "cold_peak_mb": cold_peak,
        "peer_peak_mb": peer_peak,
        "gflops": race.flops and race.flops / warm / 1e9,
    }
