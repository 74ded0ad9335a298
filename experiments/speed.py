"""Measures fieldjax against what a user would otherwise run: python -m experiments.speed"""

import importlib
import os
import platform
from pathlib import Path
from typing import Any

import jax
from absl import flags

from experiments._common import QUICK, SEED, launch, markdown_table, write_results
from experiments.benchmarks._timing import Race, product_rates, run_race

# Imported before the flags are read, because a part may have flags of its own.
PARTS = {
    name: importlib.import_module(f"experiments.benchmarks._speed_{name}")
    for name in sorted(p.stem.split("_")[-1] for p in Path(__file__).parent.glob("*/_speed_*.py"))
}
ONLY = flags.DEFINE_list("only", list(PARTS), f"The parts to run, of {', '.join(PARTS)}.")
flags.register_validator(ONLY, lambda only: set(only) <= set(PARTS), f"Choose among {list(PARTS)}.")


def _race_row(result: dict[str, Any]) -> dict[str, Any]:
    def shown(key: str, form: str) -> str | None:
        return None if result[key] is None else format(result[key], form)

    return {
        "Job": result["name"],
        "Peer": result["peer"],
        "Cold, s": shown("cold_s", ".2f"),
        "Warm, s": shown("warm_s", ".3f"),
        "Peer, s": shown("peer_s", ".3f"),
        "Times as fast": result["speedup"],
        "Agreement": shown("agreement", ".2%"),
        "Peak, MB": shown("peak_mb", ",.0f"),
        "Cold peak, MB": shown("cold_peak_mb", ",.0f"),
        "Peer's, MB": shown("peer_peak_mb", ",.0f"),
        "Share of product rate": shown("share", ".0%"),
    }


def main(_: list[str]) -> None:
    rates = product_rates(256 if QUICK.value else 2048)
    races, tables = [], {}
    try:
        for part in ONLY.value:
            for job in PARTS[part].races(QUICK.value, SEED.value):
                if isinstance(job, Race):
                    race = run_race(job)
                    share = race["gflops"] and race["gflops"] / max(rates.values())
                    races.append(race | {"share": share})
                else:
                    tables[job.title] = job.rows
    finally:  # a check that fails late must not cost the figures before it
        _write(rates, races, tables)


def _write(rates: dict[str, float], races: list[dict[str, Any]], tables: dict[str, Any]) -> None:
    machine = (
        f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores, {platform.machine()}, "
        f"jax {jax.__version__}. Float32 matrix products: "
        + ", ".join(f"{rate:.0f} GFLOP/s in {name}" for name, rate in rates.items())
    )
    sections = [
        f"## {title}\n\n" + markdown_table(list(rows[0]), [list(row.values()) for row in rows])
        for title, rows in ({"Races": list(map(_race_row, races))} | tables).items()
        if rows
    ]
    results = {"machine": machine, "product_gflops": rates, "races": races, "tables": tables}
    write_results("speed", results, "\n".join([f"{machine}.\n", *sections]))


if __name__ == "__main__":
    launch(main)
