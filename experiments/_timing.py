"""Races between fieldjax and a peer: the same input, in turn, with the outputs compared."""

import dataclasses
import statistics
import time
from collections.abc import Callable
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
    repeats: int = 3  # 0 compares the first, cold calls


def same_labels(ours: Any, theirs: Any) -> float:
    return float(np.mean(np.asarray(ours) == np.asarray(theirs)))


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = jax.block_until_ready(function())
    return time.perf_counter() - start, result


def run_race(race: Race) -> dict[str, Any]:
    """Cold time, median warm times and their ratio. Outputs that disagree are an error."""
    (cold, ours), (peer_cold, theirs) = timed(race.ours), timed(race.peer)
    agreement = race.agreement(ours, theirs)
    if not agreement >= race.least_agreement:
        raise RuntimeError(f"{race.name}: the outputs agree to {agreement:.4f} only.")
    pairs = []
    for _ in range(race.repeats):
        time.sleep(0.2)  # the peer's BLAS threads spin for a while after it returns
        pairs.append((timed(race.ours)[0], timed(race.peer)[0]))
    warm, peer = map(statistics.median, zip(*pairs or [(cold, peer_cold)], strict=True))
    return {
        "name": race.name,
        "peer": race.peer_name,
        "cold_s": cold,
        "warm_s": warm if pairs else None,
        "peer_s": peer,
        "speedup": peer / warm,
        "agreement": agreement,
        "gflops": race.flops and race.flops / warm / 1e9,
    }
