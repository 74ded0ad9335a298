"""Tables 3 and 4 and Figure 3 of the field paper, on CASIA: python -m experiments.handwriting

The paper's test set cannot be had, so there are two protocols. "new" trains on writers 1101-1200
and tests on 1201-1220. "known" trains on a random two thirds of the characters of each of
1101-1200, and tests on the rest.

Each step is kept in OUT_DIR/handwriting-cache, so a stopped run resumes. Delete that folder after
changing the code.
"""

import ctypes
import functools
import json
import platform
import re
import resource
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import flags
from matplotlib.figure import Figure

import fieldjax
from experiments._common import (
    OUT_DIR,
    QUICK,
    SEED,
    data_path,
    launch,
    markdown_table,
    write_results,
)
from experiments.field_paper import _casia, _fields
from experiments.field_paper._fields import Method, Rows
from fieldjax.core._progress import showing_progress
from fieldjax.storage._atomic import replacing

STEPS = flags.DEFINE_string("steps", "", "Run only the steps whose names match this pattern.")

SOURCE = (
    "the .pot files of writers 1101-1220 of CASIA-OLHWDB1.1 "
    "(www.nlpr.ia.ac.cn/databases/download/feature_data/OLHWDB1.1trn_pot.zip)"
)
PAPER = {
    "NCM": 18.18,
    "Style mixture, singlet": 19.88,
    "Style mixture, field": 17.93,
    "field-NCM, VDR": 16.07,
    "field-NCM, FDR+TBR": 12.90,
    "MQDF": 12.17,
    "field-QDF, VDR": 11.31,
    "field-QDF, FDR": 10.24,
    "field-QDF, TBR": 9.91,
    "field-QDF, FDR+TBR": 8.89,
}
PROTOCOLS = "known", "new"
LAST_TRAINING_WRITER = 1200
CHECKED = "MQDF", "field-NCM, VDR", "field-QDF, VDR"  # against the exact rule
CHECKED_ROWS, CHECK_PARTS = 2000, 2
QUICK_WRITERS, QUICK_CLASSES = (*range(1101, 1107), 1201, 1202), 24


def methods(protocol: str, seed: int, done: dict[str, Any]) -> Iterator[Method]:
    """The protocol's rows. `done` holds the results so far, whose settings spare later searches."""

    def settings_of(name: str, *keys: str) -> dict[str, Any]:
        return {key: done[name]["settings"][key] for key in keys if name in done}

    with_fdr = protocol == "known"
    yield _fields.ncm()
    for rule in "singlet", "field":
        yield _fields.style_mixture(rule, seed, n_styles=(2, 4, 8))
    for rule in "vdr", "tbr", *["fdr+tbr"] * with_fdr:
        yield _fields.field_ncm(rule)
    yield _fields.mqdf()
    for rule in "vdr", "tbr":  # their own search for these two would repeat MQDF's exactly
        yield _fields.field_qdf(rule, **settings_of("MQDF", "n_axes", "smoothing"))
    if with_fdr:
        yield _fields.field_qdf("fdr")
        yield _fields.field_qdf("fdr+tbr")
    elif same := settings_of("field-QDF, TBR", "n_axes", "smoothing", "gamma", "max_iter"):
        yield _fields.field_qdf("tbr", ", Mahalanobis", snt="mahalanobis", **same)
    if not QUICK.value:
        yield from _fields.field_classifiers(declared=protocol == "new")


class Run:
    """The steps for one set of files and one seed."""

    def __init__(self, files: list[Path], cache: Path, seed: int, quick: bool) -> None:
        self.files, self.features, self.seed, self.quick = files, cache / "features", seed, quick
        self.folder = cache / f"{_casia.fingerprint(files)}-seed{seed}{'-quick' * quick}"
        self.folder.mkdir(parents=True, exist_ok=True)
        self.split = functools.lru_cache(maxsize=1)(self._split)

    def path(self, name: str, suffix: str) -> Path:
        return self.folder / (re.sub(r"\W+", "-", name.lower(), flags=re.ASCII) + suffix)

    def step(self, name: str, compute: Callable[[], dict[str, Any]]) -> dict[str, Any] | None:
        """The step's result, from the cache if it is there. None if --steps leaves it out."""
        path = self.path(name, ".json")
        if not path.exists():
            if not re.search(STEPS.value, name):
                return None
            print(name, file=sys.stderr, flush=True)
            start, result = time.perf_counter(), compute()
            result |= {"seconds": time.perf_counter() - start, "peak_gb": peak_gigabytes()}
            with replacing(path) as file:
                file.write(json.dumps(result, default=float).encode())
            if not self.quick:
                release_memory()
        return json.loads(path.read_text())

    def _split(self, protocol: str) -> tuple[Rows, Rows]:
        """The training and test rows, after FDA."""

        def reduce() -> dict[str, np.ndarray]:
            classes = QUICK_CLASSES if self.quick else sys.maxsize
            if protocol == "new":
                return _casia.reduce(self.files, self.features, _is_new_writer, classes)
            files = [file for file in self.files if not _is_new_writer(_casia.writer(file))]
            third = functools.partial(_casia.random_third, seed=self.seed)
            return _casia.reduce(files, self.features, third, classes)

        arrays = _casia.cached(self.path(protocol, ".npz"), reduce)
        is_test = arrays.pop("is_test")
        return Rows(**arrays)[~is_test], Rows(**arrays)[is_test]

    def score(self, protocol: str, method: Method) -> dict[str, Any]:
        train, test = self.split(protocol)
        held_out = [np.random.default_rng(self.seed).permutation(np.unique(train.field))[:4]]
        method = method.untuned() if self.quick else method
        result, model = _fields.run_method(method, train, test, held_out)
        if method.name in CHECKED:
            fieldjax.save(model, self.path(f"{protocol} {method.name}", ".fieldjax"))
        return result

    def check(self, protocol: str, name: str, part: int) -> dict[str, Any]:
        """Compares the shortlist with the exact rule on one part of the checked test rows."""
        _, test = self.split(protocol)
        sample = np.random.default_rng(self.seed).permutation(len(test.y))[:CHECKED_ROWS]
        rows = test[sample[part::CHECK_PARTS]]
        model = fieldjax.load(self.path(f"{protocol} {name}", ".fieldjax"))
        short = model.predict(rows.x)
        model.shortlist_ = False
        exact = model.predict(rows.x)
        return {
            "rows": len(rows.y),
            "differ": int(np.sum(short != exact)),
            "wrong with shortlist": int(np.sum(short != rows.y)),
            "wrong exactly": int(np.sum(exact != rows.y)),
        }


def _is_new_writer(number: Any) -> Any:
    return number > LAST_TRAINING_WRITER


def release_memory() -> None:
    """Between steps, or their programs and freed memory pile up to most of a gigabyte."""
    jax.clear_caches()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def peak_gigabytes() -> float:
    """The most memory that this process has held."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def plot(results: dict[str, dict[str, Any]]) -> Figure:
    """Figure 3: each writer's error, in rising order of the singlet classifier's."""
    figure = Figure(figsize=(11, 7.5), layout="constrained")
    for protocol, panels in zip(PROTOCOLS, figure.subplots(2, 2), strict=True):
        ours = {name: result["by_field"] for name, result in results[protocol].items()}
        families = {"NCM": "NCM|mixture", "MQDF": "QDF(?!.*TBR,)|FieldClassifier"}
        for (base, family), panel in zip(families.items(), panels, strict=True):
            panel.set(title=f"{protocol.title()} writers", xlabel=f"Writer, by {base}'s error")
            panel.set_ylabel("Error, %")
            panel.locator_params("x", integer=True)
            if base in ours:
                writers = sorted(ours[base], key=ours[base].get)
                for name in filter(re.compile(family).search, ours):
                    panel.plot([ours[name][w] for w in writers], label=name, linewidth=1)
                panel.legend(fontsize="small")
    return figure


def tables(results: dict[str, dict[str, Any]], checks: dict[str, list[Any]]) -> str:
    known, new = results["known"], results["new"]
    errors, settings = [], []
    for name in {**PAPER, **known, **new}:
        pair = [protocol.get(name, {}) for protocol in (known, new)]
        errors.append([name, *(result.get("error") for result in pair), PAPER.get(name)])
        settings.append([name, *(_fields.describe(r.get("settings", {})) for r in pair)])
    counts = "rows", "differ", "wrong with shortlist", "wrong exactly"
    checked = [
        [name, *(sum(p[k] for p in parts) for k in counts)] for name, parts in checks.items()
    ]
    steps = [*known.values(), *new.values(), *(part for ps in checks.values() for part in ps)]
    return "\n".join(
        [
            markdown_table(["Method", "Known writers, %", "New writers, %", "Paper, %"], errors),
            markdown_table(["Settings", "Known writers", "New writers"], settings),
            markdown_table(["Shortlist", *(count.capitalize() for count in counts)], checked),
            f"{len(steps)} steps took {sum(step['seconds'] for step in steps) / 60:.0f} minutes, "
            f"and at most {max((step['peak_gb'] for step in steps), default=0):.1f} GB.\n",
        ]
    )


def main(_: list[str]) -> None:
    data_path("casia", SOURCE)
    writers = QUICK_WRITERS if QUICK.value else range(1101, 1221)
    files = [data_path(f"casia/{writer}-c.pot", SOURCE) for writer in writers]
    run = Run(files, Path(OUT_DIR.value) / "handwriting-cache", SEED.value, QUICK.value)

    results: dict[str, dict[str, Any]] = {protocol: {} for protocol in PROTOCOLS}
    checks: dict[str, list[Any]] = {}
    with showing_progress():
        for protocol in PROTOCOLS:
            for method in methods(protocol, SEED.value, results[protocol]):
                name = f"{protocol} {method.name}"
                if result := run.step(name, functools.partial(run.score, protocol, method)):
                    results[protocol][method.name] = result
                for part in range(CHECK_PARTS) if result and method.name in CHECKED else ():
                    check = functools.partial(run.check, protocol, method.name, part)
                    if counts := run.step(f"check {name} {part + 1}", check):
                        checks.setdefault(f"{method.name}, {protocol} writers", []).append(counts)

    everything = {"ours": results, "paper": PAPER, "checks": checks}
    write_results("handwriting", everything, tables(results, checks))
    with replacing(Path(OUT_DIR.value) / "handwriting.png") as file:
        plot(results).savefig(file, format="png", dpi=90)


if __name__ == "__main__":
    launch(main)
