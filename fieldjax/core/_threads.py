"""A second thread for independent jobs, and no more of BLAS's than help."""

import contextlib
import functools
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
from threadpoolctl import ThreadpoolController

from fieldjax.core._arrays import in_numpy, numpy_if
from fieldjax.core._devices import devices_in_use, use_devices
from fieldjax.core._progress import progress

_WORKER = "fieldjax"
_LIMITING = threading.Lock()


def _as_caller(function: Callable[..., Any]) -> Callable[..., Any]:
    """For another thread: JAX's settings and the devices in use are each thread's own."""
    x64, device, devices = jax.enable_x64.value, jax.default_device.value, devices_in_use()
    is_small = in_numpy()

    def run(*args: Any) -> Any:
        chosen = use_devices(devices) if devices else contextlib.nullcontext()
        with jax.enable_x64(x64), jax.default_device(device), chosen, numpy_if(is_small):
            return function(*args)

    return run


def in_threads(run: Callable[[Any], Any], jobs: Any) -> Iterator[Any]:
    """Yields each run(job). XLA gives a small batch one core, so a second thread helps."""
    if len(jobs) == 1 or threading.current_thread().name.startswith(_WORKER):
        yield from map(run, jobs)
        return
    run = _as_caller(run)
    pool, running = ThreadPoolExecutor(2, _WORKER), deque[Future[Any]]()
    try:
        for number, _ in enumerate(progress(jobs, "Batches")):
            running.extend(
                pool.submit(run, job) for job in jobs[number + len(running) : number + 4]
            )
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)  # Ctrl-C waits for no job that has yet to start


@functools.lru_cache(1)
def _blas(modules: int) -> ThreadpoolController:
    """The search takes milliseconds, so it is repeated only after more `modules` are imported."""
    return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """For small products, after which BLAS's idle threads would spin on the cores that we need."""
    with contextlib.ExitStack() as stack:
        if _LIMITING.acquire(blocking=False):  # or two callers could restore each other's limits
            stack.callback(_LIMITING.release)
            stack.enter_context(_blas(len(sys.modules)).limit(limits=1))
        yield
