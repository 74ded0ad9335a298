"""Warm `FieldClassifier.predict` on the suite's tables, here and in another checkout, in turns."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from experiments._common import DATA_DIR
from experiments.benchmarks._speed_cold import checkouts
from experiments.benchmarks._timing import Figures

_TURNS = 15
# It fits the table's first fold, and then predicts that fold's fields for each line that it reads.
_PREDICTOR = """
import sys, time, numpy as np
from fieldjax.sklearn import FieldClassifier
x, y, field, fold = map(np.load(sys.argv[1]).get, ("x", "y", "field", "fold"))
model = FieldClassifier().fit(x[fold != 0], y[fold != 0], field[fold != 0])
x, y, field = x[fold == 0], y[fold == 0], field[fold == 0]
for _ in sys.stdin:
    start = time.perf_counter()
    wrong = model.predict(x, field) != y
    print(time.perf_counter() - start, wrong.mean(), len(x), flush=True)
"""


def _predictor(checkout: Path, table: Path) -> subprocess.Popen:
    command = [sys.executable, "-W", "ignore", "-c", _PREDICTOR, str(table.resolve())]
    settings, pipe = os.environ | {"PYTHONPATH": str(checkout)}, subprocess.PIPE
    return subprocess.Popen(command, cwd=checkout, env=settings, stdin=pipe, stdout=pipe, bufsize=0)


def _predict(predictor: Any) -> list[float]:
    time.sleep(0.2)  # the other's BLAS threads spin for a while after it returns
    predictor.stdin.write(b"\n")
    if not (answer := predictor.stdout.readline()):
        raise RuntimeError("A fit or a prediction failed.")
    return list(map(float, answer.split()))


def _row(table: Path, turns: int) -> dict[str, Any]:
    with contextlib.ExitStack() as stack:
        predictors = [stack.enter_context(_predictor(c, table)) for c in checkouts().values()]
        found = np.array([list(map(_predict, predictors)) for _ in range(1 + turns)])[1:]
    (seconds, error, rows), *other = np.median(found, 0)
    return {
        "Table": table.stem,
        "Rows": int(rows),
        "Warm, ms": 1000 * seconds,
        "Over the other's": seconds / other[0][0] if other else None,
        "Error, %": 100 * error,
    }


def races(quick: bool, seed: int) -> Iterator[Figures]:
    folder = Path(DATA_DIR.value or "DATA_DIR", "suite")
    if tables := sorted(folder.glob("vowel.npz" if quick else "*.npz")):
        rows = [_row(table, 1 if quick else _TURNS) for table in tables]
        yield Figures("Warm FieldClassifier.predict, on each table's first fold", rows)
    else:
        print(f"Skipped the warm predictions: {folder} has no tables.", file=sys.stderr)
