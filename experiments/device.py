"""Checks the device that JAX finds against the CPU, and times both: python -m experiments.device

The truth is the CPU's result in float64. So on a machine with a CPU alone, this checks float32.
Whole jobs are then timed as a user runs them, beside PyTorch and KeOps where those are installed.
"""

import os
import statistics
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from absl import flags

from experiments._common import QUICK, SEED, launch, markdown_table, write_results
from experiments.benchmarks._core_calls import CALLS, FITTED, inputs
from experiments.benchmarks._device_jobs import Job, jobs
from experiments.benchmarks._timing import float64, timed

# Of numbers, relative to the largest; and the share of labels that may differ, by near ties.
TOLERANCE = 2e-3
_RANDOM = "learn_kernels", "fit_mixture"  # float64 draws other numbers, so their truth is float32


def difference(found: np.ndarray, truth: np.ndarray) -> float:
    """The share of labels that differ, or the largest error over the largest number."""
    if np.array_equal(truth, truth.round()):
        return float(np.mean(found != truth))
    return float(np.abs(found - truth).max() / np.abs(truth).max())


def _times(function: Callable[[], Any]) -> tuple[float, float, np.ndarray]:
    """Cold and warm seconds, and the result."""
    cold, result = timed(function)
    return cold, statistics.median(timed(function)[0] for _ in range(3)), np.asarray(result)


def _run(call: Callable[..., Any], arguments: Any, device: Any) -> tuple[float, float, np.ndarray]:
    """`_times` of a call whose arguments are on the device beforehand."""
    placed, compiled = jax.device_put(arguments, device), jax.jit(call)
    return _times(lambda: compiled(*placed))


def _in_float64(call: Callable[..., Any], arguments: Any, cpu: Any) -> np.ndarray:
    def widened(a: np.ndarray) -> np.ndarray:
        return a.astype(np.float64) if a.dtype == np.float32 else a

    with float64():
        return np.asarray(jax.jit(call)(*jax.device_put(jax.tree.map(widened, arguments), cpu)))


def compare(name: str, data: Any, device: Any) -> dict[str, Any]:
    """One call's times on `device` and on the CPU, and how far it lies from the truth."""
    cpu = jax.devices("cpu")[0]
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        arguments = (data, FITTED[name](data).model_) if name in FITTED else (data,)
    cold, warm, found = on_device = _run(CALLS[name], arguments, device)
    _, cpu_warm, truth = on_device if device == cpu else _run(CALLS[name], arguments, cpu)
    if name not in _RANDOM:
        truth = _in_float64(CALLS[name], arguments, cpu)
    error, checked = difference(found, truth), truth is not found
    return {
        "Call": name,
        "Cold, s": cold,
        "Warm, ms": 1000 * warm,
        "Times as fast as the CPU": None if device == cpu else cpu_warm / warm,
        "Difference": f"{error:.1e}" if checked else None,
        "Verdict": _verdict(error, TOLERANCE, checked),
    }


def race(job: Job, device: Any) -> Iterator[dict[str, Any]]:
    """A job's times on `device`, and how the CPU and each peer compare with that."""
    cpu = jax.devices("cpu")[0]

    def ours(device: Any) -> np.ndarray:
        with jax.default_device(device), warnings.catch_warnings(action="ignore"):
            return job.ours()

    _, warm, found = first = _times(lambda: ours(device))
    rivals = ({} if device == cpu else {"fieldjax, CPU": lambda: ours(cpu)}) | job.peers
    results = {"fieldjax": first} | {name: _times(rival) for name, rival in rivals.items()}
    for name, (cold, seconds, result) in results.items():
        error, checked = difference(found, result), result is not found
        yield {
            "Job": job.name,
            "Run by": name,
            "Cold, s": cold,
            "Warm, ms": 1000 * seconds,
            "Times as long": seconds / warm,
            "Difference": f"{error:.1e}" if checked else None,
            "Verdict": _verdict(error, job.tolerance or TOLERANCE, checked),
        }


def _verdict(error: float, tolerance: float, checked: bool) -> str:
    return "WRONG" if not error <= tolerance else "ok" if checked else "ran"


def main(_: list[str]) -> None:
    device, size = jax.devices()[0], (8, 64, 8) if QUICK.value else (64, 1024, 64)
    data, only = inputs(*size, SEED.value), flags.FLAGS.only
    whole = jobs(data, on_gpu=device.platform == "gpu")
    calls = [compare(name, data, device) for name in CALLS if only in name]
    races = [row for job in whole if only in job.name for row in race(job, device)]
    if not calls + races:
        names = "; ".join([*CALLS, *(job.name for job in whole)])
        raise SystemExit(f"Nothing is named like {only!r}. The names are: {names}.")
    title = "{}, jax {}: {} fields of {} rows × {} features.\n".format(
        device.device_kind, jax.__version__, *size
    )
    tables = [
        markdown_table(list(rows[0]), [list(row.values()) for row in rows])
        for rows in (calls, races)
        if rows
    ]
    results = {"device": device.device_kind, "calls": calls, "jobs": races}
    write_results("device", results, "\n".join([title, *tables]))
    if wrong := [
        row.get("Call") or row["Job"] for row in calls + races if row["Verdict"] == "WRONG"
    ]:
        raise SystemExit(f"These differ from the CPU or from a peer: {'; '.join(wrong)}.")


if __name__ == "__main__":
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the peers need room too
    # Here, as other launchers have a flag of this name, and one process may import them all.
    flags.DEFINE_string("only", "", "Run only the calls and jobs whose name holds this text.")
    launch(main)
