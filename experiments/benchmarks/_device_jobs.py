"""Whole jobs for `experiments.device`, and their peers in PyTorch and KeOps.

Every side starts and ends with NumPy arrays, so its time includes the copies to the device.
"""

import dataclasses
import functools
from collections.abc import Callable
from importlib import import_module, util
from typing import Any

import numpy as np

import fieldjax
from experiments.benchmarks._core_calls import CLASSES, Inputs
from fieldjax import Kernel
from fieldjax.sklearn import FieldClassifier, FieldNCM, KernelCSC

_BETA = 0.1
_PROTOTYPES = 2048
_PAIRS = 2**24  # in one chunk of PyTorch's distances
_REFIT_TOLERANCE = 0.03  # of labels: two devices' rounding can tip a choice in `fit`


@dataclasses.dataclass(frozen=True)
class Job:
    name: str
    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Any]] = dataclasses.field(default_factory=dict)
    tolerance: float | None = None


def _tensor(a: Any, device: str) -> Any:
    return import_module("torch").tensor(np.asarray(a, np.float32), device=device)


def _torch_sum(x: Any, prototypes: Any, kernel: Kernel, device: str) -> np.ndarray:
    """`kernel_sum` for a = 1."""
    torch, u, v = import_module("torch"), _tensor(x, device), _tensor(prototypes, device)
    distances = (torch.cdist(part, v, kernel.b) ** kernel.b for part in u.split(_PAIRS // len(v)))
    return torch.cat([(d * kernel.rho * -2).exp().sum(1) for d in distances]).cpu().numpy()


def _keops_sum(x: Any, prototypes: Any, kernel: Kernel, device: str) -> np.ndarray:
    """The same, as a formula that KeOps compiles."""
    lazy = import_module("pykeops.numpy").LazyTensor
    gaps = lazy(np.array(x)[:, None]) - lazy(np.array(prototypes)[None])
    d = gaps.sqnorm2() if kernel.b == 2 else (gaps.abs() ** kernel.b).sum(-1)
    return (d * kernel.rho * -2).exp().sum(1, backend="GPU" if device == "cuda" else "CPU")[:, 0]


def _torch_tbr(x: Any, means: Any, device: str) -> np.ndarray:
    """TBR with γ = 0, for all fields [fields, rows, features] at once."""
    torch, x, means = import_module("torch"), _tensor(x, device), _tensor(means, device)
    centred, bias = x - x.mean(1, keepdim=True), (means**2).sum(1) / 2
    ridge = _BETA * (x**2).sum((1, 2), keepdim=True) / x.shape[2]
    scatter = centred.mT @ centred + ridge * torch.eye(x.shape[2], device=device)
    gain, labels = torch.linalg.solve(scatter, centred.mT), (x @ means.T - bias).argmax(2)
    for _ in range(100):
        residuals = means[labels] - x
        z = x + centred @ (gain @ residuals) + residuals.mean(1, keepdim=True)
        before, labels = labels, (z @ means.T - bias).argmax(2)
        if torch.equal(before, labels):
            break
    return labels.ravel().cpu().numpy()


def _installed(**peers: Callable[[], Any]) -> dict[str, Callable[[], Any]]:
    modules = {"PyTorch": "torch", "KeOps": "pykeops"}
    return {name: peer for name, peer in peers.items() if util.find_spec(modules[name])}


def _kernel_jobs(x: np.ndarray, y: np.ndarray, device: str) -> list[Job]:
    rho, rows = 0.5 / x.shape[1], x[: 4 * _PROTOTYPES]
    slots = min(np.bincount(y).min(), _PROTOTYPES // CLASSES)
    by_class = np.stack([x[y == k][-slots:] for k in range(CLASSES)])
    widths = rho * np.linspace(1, 2, CLASSES)

    def sum_job(b: float) -> Job:
        arguments = rows, x[-_PROTOTYPES:], Kernel(1, b, rho)
        peers = _installed(
            PyTorch=lambda: _torch_sum(*arguments, device),
            KeOps=lambda: _keops_sum(*arguments, device),
        )
        return Job(
            f"kernel_sum, b = {b}", lambda: np.asarray(fieldjax.kernel_sum(*arguments)), peers
        )

    def our_scores() -> np.ndarray:
        scores = fieldjax.csc_scores(rows, by_class, Kernel(1.0, 1.3, widths), reference=0)
        return np.asarray(scores[0]) * np.exp(scores[1])

    def scores_by(kernel_sum: Callable[..., np.ndarray]) -> np.ndarray:
        def mean(k: int, width: float) -> np.ndarray:
            return kernel_sum(rows, by_class[k], Kernel(1, 1.3, width), device) / slots

        return np.stack([mean(k, w) - mean(0, w) for k, w in enumerate(widths.tolist())], 1)

    peers = _installed(PyTorch=lambda: scores_by(_torch_sum), KeOps=lambda: scores_by(_keops_sum))
    return [sum_job(1.3), sum_job(2), Job("K-CSC's scores, eq. 18", our_scores, peers)]


def _estimator_jobs(estimator: Any, x: np.ndarray, y: np.ndarray, *groups: np.ndarray) -> list[Job]:
    """They train on the first quarter of the fields, and predict all."""
    few, name = slice(len(x) // 4), estimator.__name__
    models = []

    def fit() -> Any:
        models.append(estimator().fit(x[few], y[few], *(g[few] for g in groups)))
        return models[-1]

    return [
        Job(f"{name}.fit and predict", lambda: fit().predict(x, *groups), {}, _REFIT_TOLERANCE),
        Job(f"{name}.predict", lambda: (models[0] if models else fit()).predict(x, *groups)),
    ]


def jobs(data: Inputs, on_gpu: bool) -> list[Job]:
    """Nothing is fitted or run until a job is."""
    (x, y), groups = map(np.asarray, data.rows), np.asarray(data.groups)
    device = "cuda" if on_gpu else "cpu"
    ncm = functools.cache(lambda: FieldNCM(_BETA, 0.0, 0).fit(x, y, groups))
    tbr = _installed(PyTorch=lambda: _torch_tbr(data.x, ncm().model_.means, device))
    return [
        *_kernel_jobs(x, y, device),
        Job("FieldNCM.predict, by TBR", lambda: ncm().predict(x, groups), tbr),
        *_estimator_jobs(KernelCSC, x, y),
        *_estimator_jobs(FieldClassifier, x, y, groups),
    ]
