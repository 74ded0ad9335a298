"""The tables of the suites, which docs/suite.md describes."""

import json
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
from absl import flags
from tqdm import tqdm

from experiments._common import DATA_DIR, QUICK, data_path

FOLDERS = {"everyday": "everyday", "wider": "wider", "laboratory": "suite", "varied": "varied"}
REGIMES = "whole", "skewed", "one_class", "five_rows"
LEAST_ERROR = 0.1  # percent: zero has no logarithm
ONLY = flags.DEFINE_list("only", None, "The tables to run. Default: all of each suite.")
SUITES = flags.DEFINE_list("suites", list(FOLDERS), "The suites to run.")
flags.register_validator("suites", lambda s: set(s) <= set(FOLDERS), f"one of {[*FOLDERS]}")


class Table(NamedTuple):
    suite: str
    name: str
    arrays: dict[str, np.ndarray]
    peers: dict[str, dict[str, float]]  # recorded percent errors, by regime and then by name

    @property
    def folds(self) -> range:
        return range(self.arrays["fold"].max() + 1)

    def tested(self, regime: str, fold: int) -> tuple[np.ndarray, np.ndarray]:
        """The row numbers of a regime's fields in one fold, and the field of each."""
        rows, fields = self.arrays[f"{regime}_rows"], self.arrays[f"{regime}_field"]
        kept = self.arrays["fold"][rows] == fold
        return rows[kept], fields[kept]


def quick_table(speakers: int = 10) -> Table:
    """The shipped vowel table, in the suites' format, with those from the ninth on to test.

    Each speaker goes through the vowels in turn, which stands in for an order in time.
    """
    with (resources.files("fieldjax") / "data" / "vowel.csv").open() as file:
        vowel = pd.read_csv(file).query(f"speaker < {speakers}")
    y, field = vowel.vowel.to_numpy(), vowel.speaker.to_numpy()
    arrays = {"x": vowel.filter(regex=r"f\d").to_numpy(), "y": y, "field": field}
    tested = np.flatnonzero(field >= 8)
    cuts = tested, tested[y[tested] < 1 + tested % 2], tested[y[tested] == 0], tested[::14]
    for regime, rows in zip(REGIMES, cuts, strict=True):
        arrays |= {f"{regime}_rows": rows, f"{regime}_field": field[rows]}
    arrays |= {"fold": np.where(field >= 8, 0, -1), "ordered": np.array(True)}
    return Table("quick", f"quick{speakers}", arrays, {})


def in_folder(suite: str, folder: str) -> list[Table]:
    """Those of one suite that --only asks for."""
    if ONLY.value and not Path(DATA_DIR.value or "DATA_DIR", folder).exists():
        return []
    path = data_path(folder, "the tables that docs/suite.md describes")
    peers = json.loads((path / "peers.json").read_text()) if (path / "peers.json").exists() else {}
    files = sorted(p for p in path.glob("*.npz") if not ONLY.value or p.stem in ONLY.value)
    return [Table(suite, p.stem, dict(np.load(p)), peers.get(p.stem, {})) for p in files]


def in_turn(tables: list[Table]) -> Iterator[Table]:
    """Each table's programs are dropped after it, or they would use up Linux's memory maps."""
    for table in tqdm(tables, "Tables", disable=None):
        yield table
        jax.clear_caches()


def chosen_tables() -> list[Table]:
    if QUICK.value:
        return [quick_table()]
    tables = [table for suite in SUITES.value for table in in_folder(suite, FOLDERS[suite])]
    if unknown := set(ONLY.value or ()) - {table.name for table in tables}:
        raise SystemExit(f"No suite in --data_dir has the table {min(unknown)}.npz.")
    return tables
