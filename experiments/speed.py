"""Measures fieldjax against what a user would otherwise run: python -m experiments.speed"""

import importlib
from pathlib import Path

from absl import app, flags

from experiments._common import QUICK, SEED, markdown_table, write_results
from experiments._timing import run_race

PARTS = sorted(p.stem.removeprefix("_speed_") for p in Path(__file__).parent.glob("_speed_*.py"))
ONLY = flags.DEFINE_list("only", PARTS, "The parts to run.")


def main(_: list[str]) -> None:
    results = [
        run_race(race)
        for part in ONLY.value
        for race in importlib.import_module(f"experiments._speed_{part}").races(
            QUICK.value, SEED.value
        )
    ]
    columns = {
        "name": "Job",
        "peer": "Peer",
        "cold_s": "Cold, s",
        "warm_s": "Warm, s",
        "peer_s": "Peer, s",
        "speedup": "Times as fast",
    }
    rows = [[result[key] for key in columns] for result in results]
    write_results("speed", results, markdown_table(list(columns.values()), rows))


if __name__ == "__main__":
    app.run(main)
