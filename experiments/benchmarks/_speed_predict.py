"""`FieldClassifier.predict` on the suite's whole fields, against a default SVC's `predict`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from experiments._common import DATA_DIR
from experiments.benchmarks._suite_parts import Rows, cache_folder
from experiments.benchmarks._timing import Figures, Race, run_race, same_labels


def _race(path: Path) -> Race:
    """Every fold of one table. The SVC's rows are standardised before its clock starts."""
    with np.load(path) as table:
        x, y, field, fold = (table[name] for name in ("x", "y", "field", "fold"))
    ours, theirs, truth = [], [], []
    for k in range(fold.max() + 1):
        test, kept = fold == k, cache_folder() / f"{path.stem}.{k}.fieldjax"
        model = Rows(x[~test], y[~test], field[~test]).default_model(kept)
        ours.append((model, x[test], field[test]))
        z = StandardScaler().fit(x[~test]).transform(x)
        theirs.append((SVC().fit(z[~test], y[~test]), z[test]))
        truth.append(y[test])

    def relative_accuracy(*outputs: list[np.ndarray]) -> float:
        first, second = (same_labels(np.concatenate(o), np.concatenate(truth)) for o in outputs)
        return min(first / second, 1)

    return Race(
        path.stem,
        lambda: [model.predict(rows, groups) for model, rows, groups in ours],
        "SVC",
        lambda: [model.predict(rows) for model, rows in theirs],
        relative_accuracy,  # two different classifiers need not agree
        least_agreement=0.9,
        repeats=1,
    )


def _row(name: str, results: list[dict[str, Any]]) -> dict[str, Any]:
    cold, warm, peer = (sum(r[key] for r in results) for key in ("cold_s", "warm_s", "peer_s"))
    return {
        "Table": name,
        "Cold, s": cold,
        "Warm, s": warm,
        "SVC, s": peer,
        "Times as fast": peer / warm,
    }


def races(quick: bool, seed: int) -> Iterator[Figures]:
    folder = Path(DATA_DIR.value or "DATA_DIR", "suite")
    paths = sorted(folder.glob("vowel.npz" if quick else "*.npz"))
    if not paths:
        print(f"Skipped the race against an SVC: {folder} has no tables.", file=sys.stderr)
        return
    results = [run_race(_race(path)) for path in paths]
    rows = [_row(result["name"], [result]) for result in results] + [_row("All", results)]
    yield Figures("FieldClassifier.predict on whole fields", rows)
