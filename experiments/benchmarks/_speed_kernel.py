"""Kernel sums against their plain forms, and the K-CSC against a grid-searched SVM."""

import functools
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

from experiments._common import DATA_DIR
from experiments.benchmarks._timing import Race, same_labels
from experiments.kernel_paper import _objects_data
from fieldjax import Kernel, kernel_sum
from fieldjax.sklearn import KernelCSC

_LARGE_SUM = """
import sys, numpy as np, fieldjax
x, prototypes = np.random.default_rng(0).random((2, int(sys.argv[1]), 256), np.float32)
assert np.isfinite(fieldjax.kernel_sum(x, prototypes, fieldjax.Kernel(0.5, 1.3, 0.01))).all()
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def _within_a_thousandth(ours: Any, theirs: Any) -> float:
    return float(np.isclose(ours, theirs, rtol=1e-3, atol=0).mean())


@jax.jit
def _plain_sum(x: jax.Array, prototypes: jax.Array, kernel: Kernel) -> jax.Array:
    u = x[:, None] ** kernel.a - prototypes**kernel.a
    return jnp.exp(-2 * kernel.rho * (jnp.abs(u) ** kernel.b).sum(-1)).sum(1)


def _sum_races(quick: bool, seed: int) -> Iterator[Race]:
    n = 128 if quick else 2048
    x, prototypes = np.random.default_rng(seed).random((2, n, 256), np.float32)
    general, gaussian = Kernel(0.5, 1.3, 0.01), Kernel(1, 2, 0.01)
    yield Race(
        f"kernel_sum, b = 1.3, {n} × {n} × 256",
        functools.partial(kernel_sum, x, prototypes, general),
        "jitted abs(u) ** b",
        functools.partial(_plain_sum, x, prototypes, general),
        _within_a_thousandth,
        repeats=1 if quick else 3,
    )
    yield Race(
        f"kernel_sum, b = 2, {n} × {n} × 256",
        functools.partial(kernel_sum, x, prototypes, gaussian),
        "rbf_kernel",
        lambda: rbf_kernel(x, prototypes, gamma=0.02).sum(1),
        _within_a_thousandth,
        flops=2 * n * n * 256,
        repeats=1 if quick else 9,
    )


def _coil_races() -> Iterator[Race]:
    views = _objects_data.coil()
    train = views.view % 20 == 0
    x, y, test = views.x[train, :256], views.y[train], views.x[~train, :256]
    gamma = 4.0 ** np.arange(-2, 3) / (2 * np.sqrt(x).var(0).sum())
    ours, peer = KernelCSC(), GridSearchCV(SVC(), {"C": 10.0 ** np.arange(5), "gamma": gamma})
    # Two different classifiers, each right on more than 97% of these views.
    yield Race(
        "KernelCSC.fit, COIL-100 at 20°",
        lambda: ours.fit(x, y),
        "5 × 5 grid of SVC, five folds",
        lambda: peer.fit(np.sqrt(x), y),
        lambda *_: same_labels(ours.predict(test), peer.predict(np.sqrt(test))),
        least_agreement=0.94,
        repeats=1,
    )
    yield Race(
        "KernelCSC.predict, 1,800 views",
        lambda: ours.predict(test),
        "SVC.predict",
        lambda: peer.predict(np.sqrt(test)),
        same_labels,
        least_agreement=0.94,
    )


def races(quick: bool, seed: int) -> Iterator[Race]:
    yield from _sum_races(quick, seed)
    if quick:
        return
    if DATA_DIR.value and (Path(DATA_DIR.value) / "coil-100").exists():
        yield from _coil_races()
    else:
        print("Skipped the races on COIL-100, which is not in the data folder.", file=sys.stderr)
    if sys.platform == "linux":
        peak = int(subprocess.check_output([sys.executable, "-c", _LARGE_SUM, "20000"]))
        print(
            f"kernel_sum, b = 1.3, 20,000 × 20,000 × 256: {peak * 1024 / 1e9:.2f} GB at its peak."
        )
