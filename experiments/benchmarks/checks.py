"""How often the check of new fields speaks up, on sound and on spoiled ones, with no classifier:
python -m experiments.checks
"""

import dataclasses
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from absl import app

from experiments._common import QUICK, markdown_table, write_results
from experiments.benchmarks._suite_parts import REGIMES
from experiments.benchmarks.suite import Table, chosen_tables, folds, quick_table
from fieldjax.checks._faults import Faults, find_faults
from fieldjax.checks._profile import fit_profile
from fieldjax.tables._ids import as_fields


def has_wild_cells(faults: Faults) -> np.ndarray:
    return np.isin(np.arange(len(faults.factor)), faults.wild[0])


def measure(table: Table) -> dict[str, float]:
    """Percentages of held-out fields: sound ones warned of and repaired, and faults named."""
    found = defaultdict(list)
    for fold in folds(table, Path()):
        x, y, groups = dataclasses.astuple(fold.train)
        profile = fit_profile(x.astype(float), y, as_fields(groups, len(x)), np.arange(x.shape[1]))
        assert profile is not None
        for regime in REGIMES:
            x, _, groups = dataclasses.astuple(fold.tests[regime])
            faults = find_faults(profile, x.astype(float), as_fields(groups, len(x)))
            repaired = faults.rescaled | faults.dropped.any(1) | has_wild_cells(faults)
            found[f"{regime}: warned"].append(faults.found)
            found[f"{regime}: repaired"].append(repaired)

        x, _, groups = dataclasses.astuple(fold.tests["whole"])
        x, fields = x.astype(float), as_fields(groups, len(x))
        stuck, wild = x.copy(), x.copy()
        stuck[:, 0], wild[np.unique(groups, return_index=True)[1], 0] = 0, -999
        cases: dict[str, tuple[np.ndarray, Callable[[Faults], np.ndarray]]] = {
            "x / 1000": (x / 1000, lambda faults: faults.rescaled),
            "1.8 x + 32": (1.8 * x + 32, lambda faults: faults.rescaled),
            "2 x": (2 * x, lambda faults: faults.rescaled),
            "stuck at 0": (stuck, lambda faults: faults.stuck[:, 0]),
            "one -999": (wild, has_wild_cells),
        }
        for case, (spoiled, is_named) in cases.items():
            found[case].append(is_named(find_faults(profile, spoiled, fields)))
    return {key: 100 * float(np.concatenate(parts).mean()) for key, parts in found.items()}


def main(_: list[str]) -> None:
    if QUICK.value:
        figures = {"quick": measure(quick_table())}
    else:
        paths = [path for suite in chosen_tables().values() for path in suite]
        figures = {path.stem: measure(dict(np.load(path))) for path in paths}
    table = pd.DataFrame(figures).T
    table.loc["mean"] = table.mean()
    write_results("checks", figures, markdown_table(["Table", *table], table.itertuples()))


if __name__ == "__main__":
    app.run(main)
