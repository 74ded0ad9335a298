"""FieldClassifier on tables of real fields, beside its peers: python -m experiments.suite

Each part of each table is cached in the output folder, so a stopped run resumes.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from absl import app, flags
from tqdm import tqdm

from experiments._common import QUICK, SEED, data_path, markdown_table, write_results
from experiments.benchmarks._suite_parts import PARTS, REGIMES, Fold, Rows, cache_folder
from fieldjax.io._atomic import replacing

ONLY = flags.DEFINE_list("only", None, "The tables to run. Default: all in the suite folder.")
RUN = flags.DEFINE_list("parts", list(PARTS), "The parts to run.")
Table = dict[str, np.ndarray]


def quick_table() -> Table:
    """The shipped vowel table, in the suite's format, with two test speakers."""
    with (resources.files("fieldjax") / "data" / "vowel.csv").open() as file:
        vowel = pd.read_csv(file).query("speaker < 10")
    y, field = vowel.vowel.to_numpy(), vowel.speaker.to_numpy()
    table = {"x": vowel.filter(regex=r"f\d").to_numpy(), "y": y, "field": field}
    tested = np.flatnonzero(field >= 8)
    cuts = tested, tested[y[tested] < 1 + tested % 2], tested[y[tested] == 0], tested[::14]
    for regime, rows in zip(REGIMES, cuts, strict=True):
        table |= {f"{regime}_rows": rows, f"{regime}_field": field[rows]}
    return table | {"fold": np.where(field >= 8, 0, -1)}


def folds(table: Table, stem: Path) -> Iterator[Fold]:
    for k in range(table["fold"].max() + 1):
        random, train, tests = np.random.default_rng([SEED.value, k]), table["fold"] != k, {}
        for regime in REGIMES:
            rows, fields = table[f"{regime}_rows"], table[f"{regime}_field"]
            kept = random.permutation(np.flatnonzero(table["fold"][rows] == k))
            tests[regime] = Rows(table["x"][rows[kept]], table["y"][rows[kept]], fields[kept])
        training = Rows(*(table[key][train] for key in ("x", "y", "field")))
        yield Fold(training, tests, random, Path(f"{stem}.{k}.fieldjax"))


def has_one_mix(table: Table) -> bool:
    """Whether a user could truthfully declare it: no field is 10% away from the overall mix."""
    counts = pd.crosstab(table["field"], table["y"], normalize="index")
    return bool((counts - counts.mean()).abs().sum(axis=1).max() / 2 < 0.1)


def measure(name: str, table: Table) -> dict[str, Table]:
    """Every figure's values for each part that is asked for or cached."""
    folder = cache_folder()
    paths = {part: folder / f"{name}.{part}.npz" for part in PARTS}
    missing = [
        p for p in RUN.value if not paths[p].exists() and (p != "declared" or has_one_mix(table))
    ]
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
        figures["calibration"] = calibration_error(ours["confidence"], ours["whole"])
    for regime in REGIMES if "peers" in parts else ():
        for kind, prefix in (("best", f"peers/{regime}/"), ("plain", f"peers/{regime}/plain")):
            errors = [value for key, value in figures.items() if key.startswith(prefix)]
            figures[f"{kind}/{regime}"] = min(errors)
    return figures


def report(results: pd.DataFrame) -> Iterator[str]:
    """Markdown for whichever parts have run. `results` has a row for each table."""

    def table(columns: dict[str, str]) -> Iterator[str]:
        if shown := {key: title for key, title in columns.items() if key in results}:
            cells = results[list(shown)].astype(object).where(results.notna(), None)
            yield markdown_table(["Table", *shown.values()], cells.itertuples())

    def ratio(ours: str, theirs: str) -> float:
        floored = results[[ours, theirs]].dropna().clip(lower=0.1)  # zero has no logarithm
        return float(np.exp(np.log(floored[ours] / floored[theirs]).mean()))

    def has(*keys: str) -> bool:
        return all(key in results for key in keys)

    yield from table({
        "best/whole": "Best peer", "plain/whole": "Best plain peer",
        "default/single rows": "Ours, single rows", "default/whole": "Ours",
        "declared/whole": "Ours, mix declared",
    })  # fmt: skip
    yield from table({
        f"{who}/{regime}": f"{regime.replace('_', ' ')}: {title}"
        for regime in REGIMES[1:] for who, title in (("default", "ours"), ("plain", "plain peer"))
    })  # fmt: skip
    yield from table({
        "known/without": "No labels", "known/with": "A tenth known",
        "stream/single rows": "Second half: single rows", "stream/stream": "Stream",
        "stream/batch": "Batch", "transform/raw": "Logistic, raw", "transform/cleaned": "Cleaned",
    })  # fmt: skip
    totals: dict[str, float] = {}
    if has("default/whole", "best/whole"):
        harm = pd.DataFrame({r: results[f"default/{r}"] - results[f"plain/{r}"] for r in REGIMES})
        totals["Error over the best peer's, whole fields"] = ratio("default/whole", "best/whole")
        totals["Harm in points: the worst regime's mean"] = harm.mean().max()
        totals["Harm in points: the worst cell"] = harm.max().max()
        seconds = results[["default/seconds", "peers/seconds"]].sum()
        totals["Time over the twelve peers', compiling included"] = (
            seconds.iloc[0] / seconds.iloc[1]
        )
    if has("declared/whole", "best/whole"):
        totals["Error over the best peer's, mix declared"] = ratio("declared/whole", "best/whole")
    if has("calibration"):
        totals["Expected calibration error, percent"] = 100 * results["calibration"].mean()
    if has("known/with"):
        totals["Error with a tenth known, over without"] = ratio("known/with", "known/without")
    if has("stream/stream"):
        single, batch, live = (
            results[f"stream/{k}"].sum() for k in ("single rows", "batch", "stream")
        )
        totals["Share of the batch gain that a stream keeps"] = (single - live) / (single - batch)
    if has("transform/raw"):
        totals["Logistic error, cleaned over raw"] = ratio("transform/cleaned", "transform/raw")
        kept = results["transform/cleaned scatter"] / results["transform/raw scatter"]
        totals["Least share of variance within a class and field that survives"] = (
            kept.dropna().min()
        )
    yield markdown_table(["Over all tables", "Figure"], totals.items())
    if names := [key.split("/")[2] for key in results if key.startswith("ablation/whole/")]:
        yield markdown_table(
            ["With", "Whole fields: error ratio", "One class: mean points added"],
            _ablations(results, names, ratio),
        )


def _ablations(results: pd.DataFrame, names: list[str], ratio: Any) -> Iterable[list[Any]]:
    for name in names:
        added = results[f"ablation/one_class/{name}"] - results["default/one_class"]
        yield [name, ratio(f"ablation/whole/{name}", "default/whole"), added.mean()]


def main(_: list[str]) -> None:
    if QUICK.value:
        tables = [("quick", quick_table())]
    else:
        folder = data_path("suite", "the tables that docs/suite.md describes")
        names = ONLY.value or sorted(path.stem for path in folder.glob("*.npz"))
        tables = [(name, dict(np.load(folder / f"{name}.npz"))) for name in names]
    results = {name: summarise(measure(name, table)) for name, table in tables}
    write_results("suite", results, "\n".join(report(pd.DataFrame(results).T)))


if __name__ == "__main__":
    flags.register_validator("parts", lambda parts: set(parts) <= set(PARTS), f"one of {[*PARTS]}")
    app.run(main)
