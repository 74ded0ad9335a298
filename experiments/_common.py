"""What the launchers share: their flags, the data folder, and the result files."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from absl import app, flags

from fieldjax.storage._atomic import replacing

_PACKAGES = "fieldjax", "jax", "numpy", "scikit-learn"

DATA_DIR = flags.DEFINE_string(
    "data_dir", os.environ.get("FIELDJAX_DATA"), "Folder of data sets. Default: $FIELDJAX_DATA."
)
OUT_DIR = flags.DEFINE_string("out_dir", "results", "Folder for the results and for caches.")
SEED = flags.DEFINE_integer("seed", 0, "Seed of every random choice.")
QUICK = flags.DEFINE_bool("quick", False, "Run a small version, to check that everything works.")


class MissingData(SystemExit):
    """A launcher's data set is not in the data folder."""


def launch(main: Callable[[list[str]], None]) -> None:
    """Runs a launcher, whose --help then lists the flags that it shares with the others too."""
    for flag in _own_flags():
        flags.FLAGS.register_key_flag_for_module(sys.argv[0], flag)
    app.run(main)


def _own_flags() -> list[flags.Flag]:
    by_module = flags.FLAGS.flags_by_module_dict()
    ours = (name for name in by_module if name.startswith("experiments.") or name == sys.argv[0])
    return [flag for name in ours for flag in by_module[name]]


def data_path(name: str, source: str) -> Path:
    """The folder `name` in the data folder, or an exit that says how to get it from `source`."""
    path = Path(DATA_DIR.value or "DATA_DIR") / name
    if not (DATA_DIR.value and path.exists()):
        raise MissingData(
            f"{path} is missing. Get {source}, put it there, "
            "and name its parent folder with --data_dir or FIELDJAX_DATA."
        )
    return path


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """A Markdown table, with two decimals for each float and an empty cell for None."""

    def cell(value: Any) -> str:
        return "" if value is None else f"{value:.2f}" if isinstance(value, float) else str(value)

    lines = [header, ["---"] * len(header), *rows]
    return "".join("| " + " | ".join(map(cell, line)) + " |\n" for line in lines)


def write_results(name: str, results: Any, markdown: str) -> None:
    """Writes NAME.json, with the settings and the results, and NAME.md. It prints the latter."""
    record = {
        "settings": {flag.name: flag.value for flag in _own_flags()},
        "versions": {name: metadata.version(name) for name in _PACKAGES},
        "results": results,
    }
    folder = Path(OUT_DIR.value)
    folder.mkdir(parents=True, exist_ok=True)
    for suffix, text in (("json", json.dumps(record, indent=1, default=float)), ("md", markdown)):
        with replacing(folder / f"{name}.{suffix}") as file:
            file.write(text.encode())
    print(markdown)
