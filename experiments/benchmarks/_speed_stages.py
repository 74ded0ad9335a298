"""How near each of the main models' costly stages comes to the machine's rate for its kind of work.

Work is counted from the equations. The rates are those of one large matrix product, and of NumPy's
reads from random places in a table the size of a tree, on all cores.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import joblib
import numpy as np

from experiments.benchmarks._speed_growth import CLASSES, FEATURES, simulated
from experiments.benchmarks._timing import Figures, product_rates, timed
from fieldjax import FieldConfig, KernelLearner, TreeLearner
from fieldjax.classify._adapter import fit_adapter
from fieldjax.classify._validation import adapt_fields
from fieldjax.core._batches import Fields
from fieldjax.learners._learner import score_rows
from fieldjax.learners._views import fit_views
from fieldjax.sources._arguments import check_classification, check_training_data
from fieldjax.sources._samples import Samples
from fieldjax.sources._training_table import training_table

_REPEATS = 200
_READS, _PRODUCTS = "reads", "operations"


def _read_rate(seed: int) -> float:
    table = np.zeros(2**16, np.float32)
    places, jobs = np.random.default_rng(seed).integers(len(table), size=2**16), range(8)

    def read(_: int) -> None:
        found = np.empty(len(places), table.dtype)
        for _ in range(_REPEATS):
            table.take(places, out=found, mode="clip")

    workers = joblib.Parallel(-1, require="sharedmem")
    seconds = min(timed(lambda: workers(map(joblib.delayed(read), jobs)))[0] for _ in range(3))
    return len(jobs) * _REPEATS * len(places) / seconds


def _mean_depth(forest: Any, x: np.ndarray) -> float:
    nodes, rows, steps = forest.roots[:, None].repeat(len(x), 1), np.arange(len(x)), 0
    while (is_split := forest.children[nodes] != nodes).any():
        goes_right = x[rows, forest.columns[nodes]] > forest.thresholds[nodes]
        nodes, steps = forest.children[nodes] + goes_right, steps + is_split.mean()
    return steps


def _stages(size: int, seed: int) -> Iterator[tuple[str, Callable[[], Any], float, str]]:
    """Each one's name, call, amount of work, and kind of work."""
    x, y, field = simulated(16, size // 16, seed)
    config, data = FieldConfig(), check_classification(check_training_data(x, y, field))
    _, table = training_table(data, data.y, ordered=False, seed=seed)
    samples = Samples.of(table, fit_views(table.x, table.y, table.field, count=2))
    score = functools.partial(score_rows, view=0, outputs=CLASSES)
    sample, viewed = samples(0, None), samples.viewed(slice(None))

    forest, kernel = TreeLearner()(sample), KernelLearner()(sample)
    assert forest and kernel
    visits, m = size * len(forest.roots) * _mean_depth(forest, table.x[:256]), len(kernel.centres)
    # A split reads each of √features columns twice: for its range, and then to divide the rows.
    yield "Growing trees", lambda: TreeLearner()(sample), visits * 2 * FEATURES**0.5, _READS
    yield "Walking trees", lambda: score(forest, viewed), 4 * visits, _READS
    yield "Fitting a kernel", lambda: KernelLearner()(sample), 4 * size * m**2, _PRODUCTS
    work = 2 * size * m * (FEATURES + CLASSES)
    yield "Scoring with it", lambda: score(kernel, viewed), work, _PRODUCTS

    adapter, ones = fit_adapter(samples, config, None), np.ones(size, np.float32)
    evidence = np.stack([score(kernel, viewed)] * 2, 1)
    rows = table.rows()._replace(
        links=0 * ones, distinct_weights=ones, effective_weights=ones, scores=evidence
    )
    for length in size, 10:
        fields = Fields.numbered(np.arange(size) // length)
        steps = len(adapter.runs) * int(config.inference.steps_for(np.array(length)))
        work = steps * (6 * size * CLASSES * FEATURES + 10 * len(fields.ids) * CLASSES**3)
        infer = functools.partial(adapt_fields, adapter, rows, fields)
        yield f"Inference, in fields of {length:,}", infer, work, _PRODUCTS


def races(quick: bool, seed: int) -> Iterator[Figures]:
    products = 1e9 * max(product_rates(256 if quick else 2048).values())
    rates, lines = {_READS: _read_rate(seed), _PRODUCTS: products}, []
    for name, call, work, kind in _stages(256 if quick else 2**14, seed):
        seconds = min(timed(call)[0] for _ in range(3))
        lines.append(
            {"Stage": name, "Warm, s": seconds, "Work": f"{work:.1e} {kind}"}
            | {"Share of the machine's rate": f"{work / seconds / rates[kind]:.1%}"}
        )
    yield Figures("Stages", lines)
