"""FieldClassifier on tables of real fields, beside its peers: python -m experiments.suite

Each part of each table is cached in the output folder, so a stopped run resumes.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from absl import flags
from tqdm import tqdm

from experiments._common import SEED, launch, write_results
from experiments.benchmarks import _suite_parts
from experiments.benchmarks._suite_parts import Fold, Rows, cache_folder
from experiments.benchmarks._suite_report import report
from experiments.benchmarks._suite_trust import TRUST_PARTS
from experiments.benchmarks._tables import REGIMES, Table, chosen_tables, in_turn
from fieldjax.storage._atomic import replacing

PARTS = _suite_parts.PARTS | TRUST_PARTS
RUN = flags.DEFINE_list("parts", list(PARTS), "The parts to run.")
Arrays = dict[str, np.ndarray]


def folds(table: Table) -> Iterator[Fold]:
    x, y, field, fold = (table.arrays[key] for key in ("x", "y", "field", "fold"))
    for k in table.folds:
        random, train, tests = np.random.default_rng([SEED.value, k]), fold != k, {}
        for regime in REGIMES:
            rows, fields = table.tested(regime, k)
            order = random.permutation(len(rows))
            tests[regime] = Rows(x[rows[order]], y[rows[order]], fields[order])
        if table.arrays.get("ordered"):
            tests["ordered"] = Rows(x[~train], y[~train], field[~train])
        model_file = cache_folder() / f"{table.name}.{k}.fieldjax"
        yield Fold(Rows(x[train], y[train], field[train]), tests, random, model_file, k)


def has_one_mix(table: Table) -> bool:
    """Whether a user could truthfully declare it: no field is 10% away from the overall mix."""
    counts = pd.crosstab(table.arrays["field"], table.arrays["y"], normalize="index")
    return bool((counts - counts.mean()).abs().sum(axis=1).max() / 2 < 0.1)


def measure(table: Table) -> dict[str, Arrays]:
    """Every figure's values for each part that is asked for or cached."""
    paths = {part: cache_folder() / f"{table.name}.{part}.npz" for part in PARTS}
    applies = {"declared": has_one_mix(table), "ordered": table.arrays.get("ordered", False)}
    missing = [part for part in RUN.value if applies.get(part, True) and not paths[part].exists()]
    values: dict[str, dict[str, list[Any]]] = {part: defaultdict(list) for part in missing}
    for fold in tqdm(folds(table), table.name, leave=False, disable=None):
        for part in missing:
            for figure, found in PARTS[part](fold):
                values[part][figure].append(found)
    for part, figures in values.items():
        with replacing(paths[part]) as file:
            arrays: dict[str, Any] = {key: np.concatenate(found) for key, found in figures.items()}
            np.savez(file, **arrays)
    return {part: dict(np.load(path)) for part, path in paths.items() if path.exists()}


def calibration_error(confidence: np.ndarray, wrong: np.ndarray) -> float:
    bins = np.minimum(confidence * 10, 9).astype(int)
    return float(np.abs(np.bincount(bins, confidence - ~wrong)).sum() / len(wrong))


def summarise(parts: dict[str, Arrays]) -> dict[str, float]:
    """Percent errors, and sums of everything else, as {"part/figure": value}."""
    figures = {
        f"{part}/{figure}": float(100 * found.mean() if found.dtype == bool else found.sum())
        for part, table in parts.items()
        for figure, found in table.items()
        if figure != "confidence"
    }
    if "default" in parts:
        ours = parts["default"]
        figures["calibration"] = 100 * calibration_error(ours["confidence"], ours["whole"])
    return figures


def main(_: list[str]) -> None:
    suites: dict[str, dict[str, dict[str, float]]] = defaultdict(dict)
    for table in in_turn(chosen_tables()):
        suites[table.suite][table.name] = summarise(measure(table))
    sections = (
        "\n".join([f"## The {suite} suite\n", *report(pd.DataFrame(results).T)])
        for suite, results in suites.items()
    )
    figures = {name: found for results in suites.values() for name, found in results.items()}
    write_results("suite", figures, "\n".join(sections))


if __name__ == "__main__":
    flags.register_validator("parts", lambda parts: set(parts) <= set(PARTS), f"one of {[*PARTS]}")
    launch(main)
