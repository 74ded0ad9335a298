"""The kernel paper's three tables, on COIL-100 and ETH-80: python -m experiments.objects"""

import copy
import dataclasses
import hashlib
import itertools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.svm import SVC

import fieldjax
from experiments._common import OUT_DIR, QUICK, SEED, launch, markdown_table, write_results
from experiments.kernel_paper import _objects_data as data
from fieldjax.core._progress import progress, showing_progress
from fieldjax.features._histograms import CUES
from fieldjax.sklearn import KernelCSC, SpinGlassMRF
from fieldjax.storage._atomic import replacing

DXDY = CUES[0]
CLASS_COUNTS = 8, 16, 24, 32, 40, 59
SGMRF, RBF, ROOTS, UNIFORM, LEARNED = ON_DXDY = (
    "SG-MRF",
    "RBF SVM",
    "SVM on square roots",
    "K-CSC, uniform weights",
    "K-CSC, learned weights",
)
ROOTS_CUES, LEARNED_CUES = ON_CUES = f"{ROOTS}, all cues", f"{LEARNED}, all cues"

# Percent correct in the paper's Tables 1 to 3, on its own objects.
PAPER: dict[int, dict[str, tuple[float | None, ...]]] = {
    1: {
        "SG-MRF": (99.24, 80.68, 32.95, 35.98),
        "SVM": (99.30, 80.56, 37.15, 40.61),
        "K-CSC": (99.65, 87.16, 55.21, 49.30),
    },
    2: {
        "SG-MRF": (99.24, 91.29, 85.98, 85.98),
        "SVM": (99.30, 90.28, 88.78, 89.29),
        "K-CSC": (99.65, 93.40, 91.29, 91.67),
    },
    3: {
        "SG-MRF": (99.24, 94.30, 90.28, 88.78, 85.98, 81.06, None),
        "SVM": (99.24, 95.15, 93.40, 91.47, 89.29, 85.98, None),
        "K-CSC": (99.65, 99.24, 98.86, 97.30, 95.86, 93.41, None),
    },
}


def tuned_svm(x: np.ndarray, y: np.ndarray) -> SVC:
    """An RBF SVM whose C and γ are chosen by five-fold cross-validation."""
    d = euclidean_distances(x.astype(float), squared=True)
    folds = StratifiedKFold(5, shuffle=True, random_state=SEED.value)
    grid = itertools.product(4.0 ** np.arange(-2, 4) / d.mean(), 10.0 ** np.arange(5))

    def accuracy(setting: tuple[float, float]) -> float:
        svm = SVC(kernel="precomputed", C=setting[1])
        return cross_val_score(svm, np.exp(-setting[0] * d), y, cv=folds).mean()

    gamma, c = max(list(grid)[:: 12 if QUICK.value else 1], key=accuracy)
    return SVC(C=c, gamma=gamma).fit(x, y)


def fit_and_predict(method: str, x: np.ndarray, y: np.ndarray, test: np.ndarray) -> dict[str, Any]:
    """The labels of `test`, and for the paper's K-CSC what its cascade changes."""
    if method not in ON_CUES:
        x, test = x[:, :DXDY], test[:, :DXDY]
    if method in (ROOTS, ROOTS_CUES):
        x, test = np.sqrt(x), np.sqrt(test)
    seed = SEED.value
    fits: dict[str, Callable[..., Any]] = {
        SGMRF: SpinGlassMRF(random_state=seed).fit,
        UNIFORM: KernelCSC(prototype_weights="uniform", random_state=seed).fit,
        LEARNED: KernelCSC(random_state=seed).fit,
        LEARNED_CUES: KernelCSC(cues=CUES, random_state=seed).fit,
    }
    model = fits.get(method, tuned_svm)(x, y)
    result = {"labels": model.predict(test).tolist()}
    if method == UNIFORM:
        exact = copy.copy(model)
        exact.model_ = dataclasses.replace(model.model_, shortlist=None)
        agreement = np.mean(exact.predict(test) == result["labels"])
        result |= {"shortlist": model.model_.shortlist, "agreement": agreement}
    return result


def remembered(method: str, *arrays: np.ndarray) -> dict[str, Any]:
    """`fit_and_predict`, kept in the output folder so that a stopped run resumes."""
    settings = repr((method, SEED.value, QUICK.value, fieldjax.__version__)).encode()
    digest = hashlib.sha256(b"".join([settings, *(a.tobytes() for a in arrays)])).hexdigest()
    path = Path(OUT_DIR.value) / "objects-runs" / f"{method}-{digest[:16]}.json"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        result = fit_and_predict(method, *arrays)
        with replacing(path) as file:
            file.write(json.dumps(result).encode())
    return json.loads(path.read_text())


def run(views: data.Views, train: np.ndarray, test: np.ndarray, methods: Any) -> dict[str, Any]:
    """For each method, which of the `test` rows it gets wrong."""
    results = {}
    for method in progress(methods, "Methods"):
        result = remembered(method, views.x[train], views.y[train], views.x[test])
        results[method] = result | {"wrong": np.array(result.pop("labels")) != views.y[test]}
    return results


def errors(results: dict[str, Any], rows: Any = slice(None)) -> dict[str, float]:
    return {method: 100 * result["wrong"][rows].mean() for method, result in results.items()}


def background_tables(rng: np.random.Generator) -> list[dict[str, dict[str, float]]]:
    """Tables 1 and 2. A view that is added to training leaves all four test sets."""
    sets = data.six_objects(rng)
    views = data.Views(
        *map(np.concatenate, zip(*map(dataclasses.astuple, sets.values()), strict=True))
    )
    kind = np.repeat(list(sets), len(sets["black"].y))
    other = views.view % 2 == 1
    pool = np.unique(views.view[other])
    quarters = np.array([rng.choice(pool, len(pool) // 4, replace=False) for _ in range(6)])
    added = (views.view[:, None] == quarters[views.y]).any(1)
    tables = []
    for extra in [np.zeros_like(added), added][: 1 if QUICK.value else 2]:
        test = other & ~extra
        results = run(views, ~other & (kind == "black") | extra, test, ON_DXDY)
        tables.append({name: errors(results, kind[test] == name) for name in sets})
    return tables


def as_markdown(title: str, columns: dict[Any, dict[str, float]], paper: int | None = None) -> str:
    methods = next(iter(columns.values()))
    rows: list[list[Any]] = [[m, *(column[m] for column in columns.values())] for m in methods]
    if paper and not QUICK.value:
        for name, correct in PAPER[paper].items():
            rows.append([f"The paper's {name}, on its objects", *(c and 100 - c for c in correct)])
    return f"## {title}\n\n" + markdown_table(["Percent error", *columns], rows)


def main(_: list[str]) -> None:
    rng, quick = np.random.default_rng(SEED.value), QUICK.value
    tables: dict[str, Any] = {}
    pages = []

    def add(title: str, columns: dict[Any, dict[str, float]], paper: int | None = None) -> None:
        tables[title] = columns
        pages.append(as_markdown(title, columns, paper))

    with showing_progress():
        titles = "Table 1: trained on black", "Table 2: a quarter of the other views added"
        for number, columns in enumerate(background_tables(rng)):
            add(titles[number], columns, paper=number + 1)

        coil, eth = (data.coil(6), data.eth(6)) if quick else (data.coil(), data.eth())
        splits = {
            "COIL-100, each 20°": (coil, coil.view % 20 == 0),
            "COIL-100, each 60°": (coil, coil.view % 60 == 0),
            "ETH-80, every other view": (eth, eth.view % 2 == 0),
        }
        methods = (UNIFORM, ROOTS_CUES) if quick else ON_DXDY + ON_CUES
        chosen = list(splits.items())[2 if quick else 0 :]
        full = {name: run(views, train, ~train, methods) for name, (views, train) in chosen}
        for name in list(splits)[2 if quick else 0 :: 2]:
            views, train = splits[name]
            columns = {}
            for count in progress([*([] if quick else CLASS_COUNTS), views.y.max() + 1], name):
                some = views.y < count
                columns[f"{count} classes"] = errors(
                    run(views, some & train, some & ~train, ON_DXDY)
                )
            add(f"Table 3: {name}", columns, paper=3)

        add("All classes", {name: errors(results) for name, results in full.items()})

    cascade = [
        [name, results[UNIFORM]["shortlist"] or "none", 100 * results[UNIFORM]["agreement"]]
        for name, results in full.items()
    ]
    header = ["Split", "Classes shortlisted", "Percent of labels as under the exact rule"]
    pages.append("## The cascade\n\n" + markdown_table(header, cascade))
    write_results("objects", {"errors": tables, "cascade": cascade}, "\n".join(pages))


if __name__ == "__main__":
    launch(main)
