"""The tables of `experiments.suite`, from a row of figures for each table of one suite."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from experiments._common import markdown_table
from experiments.benchmarks._suite_peers import ignores_fields
from experiments.benchmarks._tables import LEAST_ERROR, REGIMES

_OURS = {regime: f"default/{regime}" for regime in REGIMES} | {"ordered": "ordered/whole"}


def ratio(ours: pd.Series, theirs: pd.Series) -> float:
    """The geometric mean, over the tables that have both."""
    return float(np.exp(np.log(ours.clip(LEAST_ERROR) / theirs.clip(LEAST_ERROR)).mean()))


def against_peers(results: pd.DataFrame, regime: str) -> pd.DataFrame:
    """Our error, the best peer's, and the best single-row peer's, for the tables that have all."""
    ours, own = results.get(_OURS[regime]), results.filter(like=f"peers/{regime}/")
    if ours is None or own.empty:
        return pd.DataFrame()
    # A user with ordered rows may also ignore the order.
    peers = results.filter(regex="^peers/(whole|ordered)/") if regime == "ordered" else own
    peers = peers[ours.notna() & own.notna().any(axis=1)].rename(columns=lambda c: c.split("/")[2])
    columns = {
        "Ours": ours[peers.index],
        "Best peer": peers.min(axis=1),
        "Best single-row peer": peers.loc[:, list(map(ignores_fields, peers))].min(axis=1),
        "The best peer is": peers.idxmin(axis=1),
    }
    return pd.DataFrame(columns)


def _headline(cells: pd.DataFrame) -> dict[str, float]:
    harm = cells["Ours"] - cells["Best single-row peer"]
    return {
        "Error over the best peer's": ratio(cells["Ours"], cells["Best peer"]),
        "Over the best single-row peer's": ratio(cells["Ours"], cells["Best single-row peer"]),
        "Harm in points: mean": harm.mean(),
        "Worst table": harm.max(),
    }


def _totals(results: pd.DataFrame, whole: pd.DataFrame) -> Iterator[tuple[str, float]]:
    if "calibration" in results:
        yield "Calibration error, percent: mean", results["calibration"].mean()
        yield "Calibration error, percent: worst table", results["calibration"].max()
    if not whole.empty:
        ours, theirs = results.loc[whole.index, ["default/seconds", "peers/seconds"]].sum()
        yield "Time over all the peers', compiling included", ours / theirs
        if "declared/whole" in results:
            declared = ratio(results["declared/whole"], whole["Best peer"])
            yield "Error over the best peer's, mix declared", declared
    if "known/with" in results:
        known = ratio(results["known/with"], results["known/without"])
        yield "Error with a tenth known, over without", known
    if "stream/stream" in results:
        single, batch, live = results[["stream/single rows", "stream/batch", "stream/stream"]].sum()
        yield "Share of the batch gain that a stream keeps", (single - live) / (single - batch)
    if "transform/raw" in results:
        cleaned = ratio(results["transform/cleaned"], results["transform/raw"])
        yield "Logistic error, cleaned over raw", cleaned
        kept = results["transform/cleaned scatter"] / results["transform/raw scatter"]
        yield "Least share of variance within a class and field that survives", kept.min()


def _sets(results: pd.DataFrame) -> pd.DataFrame:
    columns = {}
    for regime in ("whole", "skewed") if "sets/whole fields" in results else ():
        fields, size = results[f"sets/{regime} fields"], results[f"sets/{regime} size"]
        columns[f"Coverage, {regime}"] = results[f"sets/{regime} coverage"] / fields
        columns[f"Size, {regime}"] = size / fields
        columns[f"Over single rows', {regime}"] = size / results[f"sets/{regime} size alone"]
    return pd.DataFrame(columns)


def report(results: pd.DataFrame) -> Iterator[str]:
    """Markdown for whichever parts have run."""

    def titled(titles: dict[str, str]) -> pd.DataFrame:
        return results.filter(list(titles)).rename(columns=titles)

    cells = {regime: against_peers(results, regime) for regime in _OURS}
    headlines = {regime: _headline(table) for regime, table in cells.items() if not table.empty}
    tables = {
        "Regime": pd.DataFrame(headlines).T,
        "Over all tables": pd.DataFrame({"Figure": dict(_totals(results, cells["whole"]))}),
        **{f"Table: {regime}": table for regime, table in cells.items()},
        "Table: ours on whole fields": titled({
            "default/single rows": "Single rows", "default/whole": "Adapted",
            "declared/whole": "Mix declared", "calibration": "Calibration error",
        }),
        "Table": titled({
            "known/without": "No labels", "known/with": "A tenth known",
            "stream/single rows": "Second half: single rows", "stream/stream": "Stream",
            "stream/batch": "Batch", "transform/raw": "Logistic, raw",
            "transform/cleaned": "Cleaned",
        }),
        "Recording": titled({
            "default/whole": "Unordered", "ordered/whole": "Ordered",
            "ordered/shuffled": "Ordered, but shuffled", "ordered/stream": "Stream",
        }).dropna() if "ordered/whole" in results else pd.DataFrame(),
        "Table: sets": _sets(results),
        "Table: new class, and five labels": titled({
            "novelty/area": "AUROC", "novelty/area of doubt": "Of 1 - top probability",
            "novelty/others": "Other rows wrong", "novelty/others alone": "Without the new class",
            "suggested/chosen": "Errors removed: suggested", "suggested/random": "Random",
        }),
    }  # fmt: skip
    for corner, table in tables.items():
        if not table.empty:
            shown = table.astype(object).where(table.notna(), None)
            yield markdown_table([corner, *table], shown.itertuples())
