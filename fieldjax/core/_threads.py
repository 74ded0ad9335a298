"""Independent jobs on all cores. XLA leaves a program of many small operations on one."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np

T = TypeVar("T")

_MOST_THREADS = 8  # each holds a batch in memory


def is_ours(part: Any) -> bool:
    """Whether a model, a learner or a tuple of them holds none of the user's code.

    Only then may it run in threads, where a batched call to LAPACK can hang: see `_linalg.py`.
    """
    if isinstance(part, np.ndarray | np.generic | jax.Array | int | float | None):
        return True
    if type(part) is not tuple and not getattr(part, "__module__", "").startswith("fieldjax."):
        return False
    return all(map(is_ours, part if isinstance(part, tuple) else vars(part).values()))


def side_by_side(
    function: Callable[[Any], T], jobs: Sequence[Any], threads: bool = True
) -> Iterator[T]:
    """Each job's result in turn, with about one job under way for each core."""
    is_debugged = jax.config.jax_disable_jit or jax.config.jax_debug_nans  # type: ignore[attr-defined]
    if not threads or is_debugged or len(jobs) < 2 or (workers := _workers()) < 2:
        yield from map(function, jobs)
        return
    x64, device = jax.enable_x64.value, jax.default_device.value  # JAX keeps these by thread

    def work(job: Any) -> T:
        with jax.enable_x64(x64), jax.default_device(device):
            return jax.block_until_ready(function(job))

    pool, pending = ThreadPoolExecutor(workers), deque[Future[T]]()
    try:
        for job in jobs:
            pending.append(pool.submit(work, job))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # so that Ctrl-C takes effect at once


def _workers() -> int:
    import joblib  # slow to import. It knows the limits of a container or of a scheduler.

    return min(joblib.cpu_count(), _MOST_THREADS)
