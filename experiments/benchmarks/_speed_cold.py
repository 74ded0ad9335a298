"""The wait for a first result, in new processes with an empty or a filled disk cache."""

import functools
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

from experiments.benchmarks._timing import Figures

TURNS = flags.DEFINE_integer("turns", 3, "How often each cold job runs.", lower_bound=1)
BASELINE = flags.DEFINE_string("baseline", None, "Another checkout, to run the cold jobs in too.")

_HERE = Path(__file__).parents[2]
_TABLE = _HERE / "fieldjax" / "data" / "vowel.csv"
_COLUMNS = "--label=vowel", "--field=speaker"
_FIT_AND_PREDICT = """
import sys, pandas as pd, fieldjax.sklearn
table = pd.read_csv(sys.argv[1])
x, y, g, old = table.filter(regex=r"f\\d"), table.vowel, table.speaker, table.speaker < 8
model = getattr(fieldjax.sklearn, sys.argv[2])().fit(x[old], y[old], g[old])
assert model.score(x[~old], y[~old], groups=g[~old]) > 0.6
"""
# Other numbers of rows, columns and classes.
_SECOND_TABLE = """
some = (y < 7) & (table.index % 6 > 0)
x, y, g, old = x[some].iloc[:, :8], y[some], g[some], old[some]
model.fit(x[old], y[old], g[old]).predict(x[~old], g[~old])
"""


def _cold(
    *arguments: Any, root: Path = _HERE, filled: Path | None = None
) -> tuple[float, float, int, float]:
    """Of one Python process: seconds, CPU seconds, compilations, and their seconds in XLA."""

    def cpu_seconds() -> float:
        return os.times().children_user + os.times().children_system

    unset = "JAX_COMPILATION_CACHE_DIR", "PYTHONDONTWRITEBYTECODE"  # pip compiles bytecode too
    with tempfile.TemporaryDirectory() as cache:
        settings = {name: value for name, value in os.environ.items() if name not in unset}
        settings |= {"PYTHONPATH": str(root), "XDG_CACHE_HOME": cache, "JAX_LOG_COMPILES": "1"}
        if filled:
            settings["JAX_COMPILATION_CACHE_DIR"] = str(filled)
            settings["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        command, start, used = [sys.executable, *arguments], time.perf_counter(), cpu_seconds()
        done = subprocess.run(command, cwd=root, env=settings, capture_output=True, text=True)
        seconds = time.perf_counter() - start
    if done.returncode:
        raise RuntimeError(f"A cold job failed:\n{done.stderr[-2000:]}")
    # A set, because a message is printed twice where the root logger has a handler too.
    compiled = set(re.findall(r"Finished XLA compilation of (.*) in (\S+) sec", done.stderr))
    return seconds, cpu_seconds() - used, len(compiled), sum(float(s) for _, s in compiled)


def _jobs(folder: Path, root: Path, quick: bool) -> dict[str, Callable[[], tuple]]:
    """Setting them up also fills JAX's disk cache, and the system's."""
    command, options = ["-m", "fieldjax"], [*_COLUMNS, f"--model={'ncm' if quick else 'field'}"]
    run, model = functools.partial(_cold, root=root), folder / "model"
    job, estimator = (
        functools.partial(functools.partial, run),
        "FieldNCM" if quick else "FieldClassifier",
    )
    cached = job("-c", _FIT_AND_PREDICT, _TABLE, estimator, filled=folder / "cache")
    run(*command, "fit", _TABLE, *options, f"--out={model}")
    cached()
    return {
        f"{estimator}: fit and predict": job("-c", _FIT_AND_PREDICT, _TABLE, estimator),
        "The same, with a filled disk cache": cached,
        "The first, and then a second table": job(
            "-c", _FIT_AND_PREDICT + _SECOND_TABLE, _TABLE, estimator
        ),
        "fieldjax evaluate": job(*command, "evaluate", _TABLE, *options),
        "fieldjax predict": job(*command, "predict", model, _TABLE),
    }


def races(quick: bool, seed: int) -> Iterator[Figures]:
    roots, turns, rows = (
        [_HERE, *map(Path, filter(None, [BASELINE.value]))],
        1 if quick else TURNS.value,
        [],
    )
    with tempfile.TemporaryDirectory() as folder:
        jobs = [_jobs(Path(tempfile.mkdtemp(dir=folder)), root, quick) for root in roots]
        for name in jobs[0]:
            ours, *baseline = np.median([[each[name]() for each in jobs] for _ in range(turns)], 0)
            seconds, cpu, count, compiling = ours
            rows.append(
                {
                    "Job": name,
                    "Seconds": seconds,
                    "CPU, s": cpu,
                    "Compilations": int(count),
                    "In XLA's compiler, s": compiling,
                    "Over the baseline": seconds / baseline[0][0] if baseline else None,
                }
            )
    yield Figures("Cold, on the vowel table", rows)
