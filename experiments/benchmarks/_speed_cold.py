"""The wait for a first result, in new processes with empty caches."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

from experiments.benchmarks._timing import Figures

TURNS = flags.DEFINE_integer("turns", 3, "How often each cold job runs.", lower_bound=1)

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


def _cold(*arguments: Any) -> tuple[float, float, int, float]:
    """Of one Python process: seconds, CPU seconds, compilations, and their seconds in XLA."""

    def cpu_seconds() -> float:
        return os.times().children_user + os.times().children_system

    unset = "JAX_COMPILATION_CACHE_DIR", "PYTHONDONTWRITEBYTECODE"  # pip compiles bytecode too
    with tempfile.TemporaryDirectory() as cache:
        settings = {name: value for name, value in os.environ.items() if name not in unset}
        settings |= {"PYTHONPATH": str(_HERE), "XDG_CACHE_HOME": cache, "JAX_LOG_COMPILES": "1"}
        command, start, used = [sys.executable, *arguments], time.perf_counter(), cpu_seconds()
        done = subprocess.run(command, cwd=_HERE, env=settings, capture_output=True, text=True)
        seconds = time.perf_counter() - start
    if done.returncode:
        raise RuntimeError(f"A cold job failed:\n{done.stderr[-2000:]}")
    # A set, because a message is printed twice where the root logger has a handler too.
    compiled = set(re.findall(r"Finished XLA compilation of (.*) in (\S+) sec", done.stderr))
    return seconds, cpu_seconds() - used, len(compiled), sum(float(s) for _, s in compiled)


def _jobs(model: Path, quick: bool) -> dict[str, list[Any]]:
    """Each job's arguments. Fitting the model to predict from also warms the disk's cache."""
    command, options = ["-m", "fieldjax"], [*_COLUMNS, f"--model={'ncm' if quick else 'field'}"]
    _cold(*command, "fit", _TABLE, *options, f"--out={model}")
    estimator = "FieldNCM" if quick else "FieldClassifier"
    return {
        f"{estimator}: fit and predict": ["-c", _FIT_AND_PREDICT, _TABLE, estimator],
        "fieldjax evaluate": [*command, "evaluate", _TABLE, *options],
        "fieldjax predict": [*command, "predict", model, _TABLE],
    }


def _row(job: str, arguments: list[Any], turns: int) -> dict[str, Any]:
    seconds, cpu, count, compiling = np.median([_cold(*arguments) for _ in range(turns)], 0)
    return {
        "Job": job,
        "Seconds": seconds,
        "CPU, s": cpu,
        "Compilations": int(count),
        "In XLA's compiler, s": compiling,
    }


def races(quick: bool, seed: int) -> Iterator[Figures]:
    with tempfile.TemporaryDirectory() as folder:
        jobs = _jobs(Path(folder, "model"), quick)
        rows = [_row(*job, 1 if quick else TURNS.value) for job in jobs.items()]
    yield Figures("Cold, on the vowel table", rows)
