"""`fieldjax predict` with its compilations cached, against a process that only imports."""

import io
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib import resources
from pathlib import Path

import pandas as pd

from experiments.benchmarks._timing import Race, same_labels

_IMPORTS = "import jax, pandas, sklearn"


def races(quick: bool, seed: int) -> Iterator[Race]:
    with (
        tempfile.TemporaryDirectory() as folder,
        resources.as_file(resources.files("fieldjax") / "data" / "vowel.csv") as table,
    ):
        model = Path(folder, "vowel.fieldjax")
        empty_cache = os.environ | {"XDG_CACHE_HOME": folder}
        empty_cache.pop("JAX_COMPILATION_CACHE_DIR", None)
        empty_cache.pop("PYTHONDONTWRITEBYTECODE", None)  # pip would have compiled ours too

        def python(*arguments: object) -> bytes:
            return subprocess.check_output([sys.executable, *map(str, arguments)], env=empty_cache)

        def right(output: bytes, _: bytes) -> float:
            return same_labels(pd.read_csv(io.BytesIO(output)).prediction, pd.read_csv(table).vowel)

        kind = "ncm" if quick else "field"
        flags = "--label=vowel", "--field=speaker", f"--model={kind}", f"--out={model}"
        python("-m", "fieldjax", "fit", table, *flags)
        yield Race(
            f"fieldjax predict, vowel table, --model={kind}",
            lambda: python("-m", "fieldjax", "predict", model, table),
            _IMPORTS,
            lambda: python("-c", _IMPORTS),
            right,  # the peer has no output, so ours is checked against the labels
            least_agreement=0.5,
            repeats=1 if quick else 9,
            in_process=False,
        )
