"""What labels, stored outputs, profiles and levels are worth: python -m experiments.few_labels

Known rows are left out of every error. Each fold's model and each part's counts are cached in the
output folder, so a stopped run resumes.
"""

import json
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from absl import flags

from experiments._common import OUT_DIR, SEED, launch, markdown_table, write_results
from experiments.benchmarks._label_parts import LABELS, PARTS, RIVALS, Trial
from experiments.benchmarks._tables import LEAST_ERROR, Table, chosen_tables, in_turn
from fieldjax.storage._atomic import replacing

RUN = flags.DEFINE_list("measure", list(PARTS), "The parts to run.")
flags.register_validator("measure", lambda parts: set(parts) <= set(PARTS), f"one of {[*PARTS]}")
FOLDS = flags.DEFINE_integer("folds", 2, "How many of each table's folds to run.", lower_bound=1)
flags.FLAGS.set_default("suites", ["everyday", "wider", "varied"])


def measure(table: Table, part: str) -> dict[str, float]:
    """Percent errors over the folds, by the name of the method."""
    folder = Path(OUT_DIR.value) / "few_labels" / f"seed{SEED.value}_folds{FOLDS.value}"
    if not (path := folder / f"{table.name}.{part}.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        errors, rows = Counter[str](), Counter[str]()
        for fold in table.folds[: FOLDS.value]:
            for name, wrong in PARTS[part](Trial(table, fold, folder)):
                errors[name] += int(wrong.sum())
                rows[name] += len(wrong)
        with replacing(path) as file:
            file.write(json.dumps({k: 100 * errors[k] / rows[k] for k in rows if rows[k]}).encode())
    return json.loads(path.read_text())


def headlines(errors: pd.DataFrame) -> Iterator[tuple[str, float]]:
    """Geometric means over the tables. A gain is a fall in the log of the error."""
    logs = np.log(errors.clip(LEAST_ERROR))

    def gain(before: str, after: str) -> np.float64:  # a ratio of two that are 0 is then NaN
        return np.float64((logs[before] - logs[after]).mean())

    for k in LABELS if "1 known" in errors else ():
        best = logs[[f"{k} known, {rival}" for rival in RIVALS]].min(axis=1)
        excess = logs[f"{k} known"] - best
        yield f"{k} known for each class, over the best rival", np.exp(excess.mean())
        yield "The same, on the worst table", np.exp(excess.max())
    for name in ("their outputs, adapted", "without them") if "frozen trees" in errors else ():
        excess = logs[name] - logs["frozen trees"]
        yield f"Over frozen trees: {name}", np.exp(excess.mean())
        yield "The same, on the worst table", np.exp(excess.max())
    for name in "first rows", "one class", "some wrong":
        if name in errors:
            yield f"Known: {name}, over no labels", np.exp(-gain(f"{name}, unlabelled", name))
    if "suggested" in errors:
        chosen, drawn = (gain(f"{name}, unlabelled", name) for name in ("suggested", "random"))
        yield "Errors that suggested labels remove, over random ones", chosen / drawn
    if "profile" in errors:
        closed = gain("five rows", "profile") / gain("five rows", "whole field")
        yield "Share of the gap to the whole field that a profile closes", closed
        five, remembered, whole = np.exp(logs[["five rows", "profile", "whole field"]].mean())
        yield "The same, between the mean errors", (five - remembered) / (five - whole)
    for size in ("whole", "short") if "returning, whole" in errors else ():
        yield (
            f"A profile from another session over none, {size} sessions",
            np.exp(-gain(f"later, {size}", f"returning, {size}")),
        )
    for size in ("whole", "short") if "nested, whole" in errors else ():
        yield (
            f"Nested over flat ids, {size} sessions",
            np.exp(-gain(f"flat, {size}", f"nested, {size}")),
        )


def main(_: list[str]) -> None:
    warnings.simplefilter("ignore", UserWarning)  # such as the advice to declare an order
    results = {
        table.name: {name: e for part in RUN.value for name, e in measure(table, part).items()}
        for table in in_turn(chosen_tables())
    }
    errors = pd.DataFrame(results)
    shown = errors.astype(object).where(errors.notna(), None)
    tables = (
        markdown_table(["Over all tables", "Figure"], headlines(errors.T)),
        markdown_table(["Percent error", *shown], shown.itertuples()),
    )
    write_results("few_labels", results, "\n".join(tables))


if __name__ == "__main__":
    launch(main)
