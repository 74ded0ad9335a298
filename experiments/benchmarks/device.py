"""Checks the device that JAX finds against the CPU, and times both: python -m experiments.device

The truth is the CPU's result in float64. So on a machine with a CPU alone, this checks float32.
"""

import statistics
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from absl import app, flags

from experiments._common import QUICK, SEED, markdown_table, write_results
from experiments.benchmarks._core_calls import CALLS, FITTED, inputs
from experiments.benchmarks._timing import timed

ONLY = flags.DEFINE_string("only", "", "Run only the calls whose name holds this text.")
# Of numbers, relative to the largest; and the share of labels that may differ, by near ties.
TOLERANCE = 2e-3
_RANDOM = "learn_kernels", "fit_mixture"  # float64 draws other numbers, so their truth is float32


def difference(found: np.ndarray, truth: np.ndarray) -> float:
    """The share of labels that differ, or the largest error over the largest number."""
    if np.array_equal(truth, truth.round()):
        return float(np.mean(found != truth))
    return float(np.abs(found - truth).max() / np.abs(truth).max())


def _run(call: Callable[..., Any], arguments: Any, device: Any) -> tuple[float, float, np.ndarray]:
    """Cold and warm seconds, and the result. The arguments are on the device beforehand."""
    placed, compiled = jax.device_put(arguments, device), jax.jit(call)
    cold, result = timed(lambda: compiled(*placed))
    warm = statistics.median(timed(lambda: compiled(*placed))[0] for _ in range(3))
    return cold, warm, np.asarray(result)


def _in_float64(call: Callable[..., Any], arguments: Any, cpu: Any) -> np.ndarray:
    def widened(a: np.ndarray) -> np.ndarray:
        return a.astype(np.float64) if a.dtype == np.float32 else a

    with jax.enable_x64(True):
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
        "Verdict": "WRONG" if not error <= TOLERANCE else "ok" if checked else "ran",
    }


def main(_: list[str]) -> None:
    device, size = jax.devices()[0], (8, 64, 8) if QUICK.value else (64, 1024, 64)
    if not (names := [name for name in CALLS if ONLY.value in name]):
        raise SystemExit(f"No call is named like {ONLY.value!r}. They are: {'; '.join(CALLS)}.")
    data = inputs(*size, SEED.value)
    rows = [compare(name, data, device) for name in names]
    title = "{}, jax {}: {} fields of {} rows × {} features.\n\n".format(
        device.device_kind, jax.__version__, *size
    )
    table = markdown_table(list(rows[0]), [list(row.values()) for row in rows])
    write_results("device", {"device": device.device_kind, "calls": rows}, title + table)
    if wrong := [row["Call"] for row in rows if row["Verdict"] == "WRONG"]:
        raise SystemExit(f"These differ from the CPU by over {TOLERANCE}: {'; '.join(wrong)}.")


if __name__ == "__main__":
    app.run(main)
