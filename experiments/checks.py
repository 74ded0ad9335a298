"""What the check of new fields does to clean fields and to spoiled ones:
python -m experiments.checks
"""

import warnings
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from experiments._common import QUICK, SEED, data_path, launch, markdown_table, write_results
from experiments.benchmarks._tables import ONLY, quick_table
from fieldjax.checks._faults import find_faults
from fieldjax.checks._range import TrainingRange, fit_range
from fieldjax.checks._wild import wild_training_cells
from fieldjax.sklearn import FieldClassifier

FOLDERS = "suite", "everyday", "wider", "numeric"
REGIMES = "whole", "skewed", "one_class", "narrow", "five_rows"
BINS = 6  # of a numeric target, in place of classes
DRAWS = 3  # of two training fields, and of three
Arrays = dict[str, np.ndarray]


def with_column(x: np.ndarray, values: np.ndarray | float) -> np.ndarray:
    return np.column_stack([np.broadcast_to(values, len(x)), x[:, 1:]])


SPOILED: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "x / 1000": lambda x: x / 1000,
    "1.8 x + 32": lambda x: 1.8 * x + 32,
    "2 x": lambda x: 2 * x,
    "z-scored": lambda x: (x - x.mean(0)) / (x.std(0) + 1e-12),
    "a column times 1000": lambda x: with_column(x, 1000 * x[:, 0]),
    "a column stuck": lambda x: with_column(x, x[:, 0].mean()),
    "a tenth of a column -999": lambda x: with_column(
        x, np.where(np.arange(len(x)) % 10, x[:, 0], -999)
    ),
}


def numbered(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]


def training_range(table: Arrays, train: np.ndarray) -> TrainingRange | None:
    x, y = table["x"][train].astype(float), table["y"][train]
    if y.dtype.kind == "f":
        y = np.searchsorted(np.quantile(y, np.arange(1, BINS) / BINS), y)
    x = np.where(wild_training_cells(x), np.nan, x)
    return fit_range(x, numbered(y), numbered(table["field"][train]), np.arange(x.shape[1]))


def held_out(table: Arrays, train: np.ndarray) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each regime, with its rows and their fields."""
    for regime in REGIMES:
        if (rows := table.get(f"{regime}_rows")) is not None and (new := ~train[rows]).any():
            yield regime, rows[new], numbered(table[f"{regime}_field"][new])


def outcomes(usual: TrainingRange | None, x: np.ndarray, field: np.ndarray) -> dict[str, int]:
    faults = usual and find_faults(usual, x.astype(float), field)
    found, refused = (faults.found.sum(), faults.refused.sum()) if faults else (0, 0)
    return {"fields": field.max() + 1, "repaired": found - refused, "refused": refused}


def harm(table: Arrays, train: np.ndarray, rows: np.ndarray, field: np.ndarray) -> int:
    """How many more of these rows `FieldClassifier` gets wrong with the check than without."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        model = FieldClassifier(on_unfamiliar="predict", random_state=SEED.value)
        model.fit(*(table[key][train] for key in ("x", "y", "field")))
        checked = model.predict(table["x"][rows], field) != table["y"][rows]
        model._training_range = None
        return checked.sum() - (model.predict(table["x"][rows], field) != table["y"][rows]).sum()


def measure(table: Arrays) -> Iterator[dict[str, object]]:
    for k in range(table["fold"].max() + 1):
        usual = training_range(table, train := table["fold"] != k)
        for regime, rows, field in held_out(table, train):
            found, rise = outcomes(usual, table["x"][rows], field), 0.0
            if found["repaired"] + found["refused"] and table["y"].dtype.kind != "f":
                rise = 100 * harm(table, train, rows, field) / len(table[f"{regime}_rows"])
            yield {"case": f"clean, {regime}", **found, "harm": rise}
            for case, spoil in SPOILED.items() if regime == "whole" else ():
                yield {
                    "case": case,
                    **outcomes(usual, spoil(table["x"][rows].astype(float)), field),
                }
    random = np.random.default_rng(SEED.value)
    for count in (2, 3) * DRAWS:
        train = np.isin(table["field"], random.permutation(np.unique(table["field"]))[:count])
        usual = training_range(table, train)
        for _, rows, field in held_out(table, train):
            case = f"clean, after {count} training fields"
            yield {"case": case, **outcomes(usual, table["x"][rows], field)}


def tables() -> Iterator[tuple[str, str, Arrays]]:
    """Each one's kind of target, its name, and itself."""
    if QUICK.value:
        yield "classes", "quick", quick_table().arrays
        return
    for folder in FOLDERS:
        for path in sorted(data_path(folder, "the tables of docs/suite.md").glob("*.npz")):
            if not ONLY.value or path.stem in ONLY.value:
                yield (
                    "numbers" if folder == "numeric" else "classes",
                    path.stem,
                    dict(np.load(path)),
                )


def main(_: list[str]) -> None:
    lines = [
        {"target": target, "table": name, **line}
        for target, name, table in tables()
        for line in measure(table)
    ]
    by_table = pd.DataFrame(lines).groupby(["target", "case", "table"]).sum()
    cases = by_table.groupby(["target", "case"])
    total = cases.sum().assign(harm=cases.harm.max())
    total[["repaired", "refused"]] = 100 * total[["repaired", "refused"]].div(total.fields, axis=0)
    header = "Target", "Case", "Fields", "Repaired, %", "Refused, %", "Worst rise in error, points"
    markdown = markdown_table(header, total.reset_index().itertuples(index=False))
    write_results("checks", by_table.reset_index().to_dict("records"), markdown)


if __name__ == "__main__":
    launch(main)
