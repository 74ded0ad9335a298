"""FieldClassifier on tables of real fields, beside its peers: python -m experiments.suite

Each part of each table is cached in the output folder, so a stopped run resumes.
"""

from collections import defaultdict
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from absl import app, flags
from tqdm import tqdm

from experiments._common import DATA_DIR, QUICK, SEED, data_path, write_results
from experiments.benchmarks import _suite_parts
from experiments.benchmarks._suite_parts import REGIMES, Fold, Rows, cache_folder
from experiments.benchmarks._suite_report import report
from experiments.benchmarks._suite_trust import TRUST_PARTS
from fieldjax.storage._atomic import replacing

PARTS = _suite_parts.PARTS | TRUST_PARTS
FOLDERS = {"laboratory": "suite", "everyday": "everyday"}
ONLY = flags.DEFINE_list("only", None, "The tables to run. Default: all of each suite.")
SUITES = flags.DEFINE_list("suites", list(FOLDERS), "The suites to run.")
RUN = flags.DEFINE_list("parts", list(PARTS), "The parts to run.")
Table = dict[str, np.ndarray]


def quick_table() -> Table:
    """The shipped vowel table, in the suite's format, with two test speakers.

    Each speaker goes through the vowels in turn, which stands in for an order in time.
    """
    with (resources.files("fieldjax") / "data" / "vowel.csv").open() as file:
        vowel = pd.read_csv(file).query("speaker < 10")
    y, field = vowel.vowel.to_numpy(), vowel.speaker.to_numpy()
    table = {"x": vowel.filter(regex=r"f\d").to_numpy(), "y": y, "field": field}
    tested = np.flatnonzero(field >= 8)
    cuts = tested, tested[y[tested] < 1 + tested % 2], tested[y[tested] == 0], tested[::14]
    for regime, rows in zip(REGIMES, cuts, strict=True):
        table |= {f"{regime}_rows": rows, f"{regime}_field": field[rows]}
    return table | {"fold": np.where(field >= 8, 0, -1), "ordered": np.array(True)}


def folds(table: Table, stem: Path) -> Iterator[Fold]:
    for k in range(table["fold"].max() + 1):
        random, train, tests = np.random.default_rng([SEED.value, k]), table["fold"] != k, {}
        for regime in REGIMES:
            rows, fields = table[f"{regime}_rows"], table[f"{regime}_field"]
            kept = random.permutation(np.flatnonzero(table["fold"][rows] == k))
            tests[regime] = Rows(table["x"][rows[kept]], table["y"][rows[kept]], fields[kept])
        if table.get("ordered"):
            tests["ordered"] = Rows(*(table[key][~train] for key in ("x", "y", "field")))
        training = Rows(*(table[key][train] for key in ("x", "y", "field")))
        yield Fold(training, tests, random, Path(f"{stem}.{k}.fieldjax"), k)


def has_one_mix(table: Table) -> bool:
    """Whether a user could truthfully declare it: no field is 10% away from the overall mix."""
    counts = pd.crosstab(table["field"], table["y"], normalize="index")
    return bool((counts - counts.mean()).abs().sum(axis=1).max() / 2 < 0.1)


def measure(name: str, table: Table) -> dict[str, Table]:
    """Every figure's values for each part that is asked for or cached."""
    folder = cache_folder()
    paths = {part: folder / f"{name}.{part}.npz" for part in PARTS}
    applies = {"declared": has_one_mix(table), "ordered": table.get("ordered", False)}
    missing = [part for part in RUN.value if applies.get(part, True) and not paths[part].exists()]
    values: dict[str, dict[str, list[Any]]] = {part: defaultdict(list) for part in missing}
    for fold in tqdm(folds(table, folder / name), name, leave=False, disable=None):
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


def summarise(parts: dict[str, Table]) -> dict[str, float]:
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


def chosen_tables() -> dict[str, list[Path]]:
    """The files of each suite that the flags ask for."""
    found = {}
    for suite in SUITES.value:
        if ONLY.value and not Path(DATA_DIR.value or "DATA_DIR", FOLDERS[suite]).exists():
            continue
        paths = data_path(FOLDERS[suite], "the tables that docs/suite.md describes").glob("*.npz")
        found[suite] = sorted(p for p in paths if not ONLY.value or p.stem in ONLY.value)
    names = {path.stem for paths in found.values() for path in paths}
    if unknown := [name for name in ONLY.value or () if name not in names]:
        raise SystemExit(f"No suite in --data_dir has the table {unknown[0]}.npz.")
    return found


def main(_: list[str]) -> None:
    if QUICK.value:
        suites = {"quick": {"quick": summarise(measure("quick", quick_table()))}}
    else:
        suites = {
            suite: {p.stem: summarise(measure(p.stem, dict(np.load(p)))) for p in paths}
            for suite, paths in chosen_tables().items()
            if paths
        }
    sections = (
        "\n".join([f"## The {suite} suite\n", *report(pd.DataFrame(results).T)])
        for suite, results in suites.items()
    )
    figures = {name: found for results in suites.values() for name, found in results.items()}
    write_results("suite", figures, "\n".join(sections))


if __name__ == "__main__":
    flags.register_validator("parts", lambda parts: set(parts) <= set(PARTS), f"one of {[*PARTS]}")
    flags.register_validator("suites", lambda s: set(s) <= set(FOLDERS), f"one of {[*FOLDERS]}")
    app.run(main)
