"""What carries over to tables that took no part in the defaults: python -m experiments.generalise

The tables are dealt into groups. Each is scored under a prior that was learned from the others, and
under the one that ships, which saw them all. The evidence and the inference of every fold are
cached in the output folder. Delete that cache after a change to anything but the blend's numbers.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from absl import app, flags
from tqdm import tqdm

from experiments._common import OUT_DIR, SEED, markdown_table, write_results
from experiments.benchmarks import _prior
from experiments.benchmarks._readings import FoldReadings, readings
from experiments.benchmarks._tables import LEAST_ERROR, REGIMES, Table, chosen_tables, in_turn
from fieldjax.adapt.blend.mixture import Blend
from fieldjax.adapt.training.config import FieldConfig

GROUPS = flags.DEFINE_integer("groups", 3, "How many groups of tables are left out in turn.", 2)
ABLATE = flags.DEFINE_bool("ablate", False, "Also remove each part of the blend, and refit.")
WRITE_PRIOR = flags.DEFINE_bool("write_prior", False, "Write fieldjax/adapt/blend/prior.py.")

CONFIG = FieldConfig()
Folds = list[FoldReadings]


def left_out(form: Blend, tables: list[Folds]) -> np.ndarray:
    """Percent errors [tables, regimes], each under a prior of this `form` from other tables."""
    lessons, group = list(map(_prior.lessons, tables)), np.arange(len(tables)) % GROUPS.value
    priors = {
        k: _prior.learn_prior(form, [lessons[t] for t in np.flatnonzero(group != k)], CONFIG)
        for k in np.unique(group)
    }
    return np.array(
        [_prior.errors(priors[k], t, CONFIG) for k, t in zip(group, tables, strict=True)]
    )


def ablations(blend: Blend) -> Iterator[tuple[str, Blend]]:
    """Forms that lack one term, statistic or hypothesis. The raw evidence always stays."""
    for k, term in list(enumerate(blend.terms))[len(blend.single) :]:
        yield term.__name__, replace(blend, weights=blend.weights * _all_but(k, blend.terms))
    for k, statistic in enumerate(blend.statistics):
        yield statistic.__name__, replace(blend, gates=blend.gates * _all_but(k, blend.statistics))
    for k, name in list(enumerate(_prior.HYPOTHESES))[1:-1]:
        rest = {
            part: np.delete(getattr(blend, part), k, 0) for part in ("weights", "gates", "biases")
        }
        yield name.lower(), replace(blend, **rest)


def _all_but(place: int, parts: tuple) -> np.ndarray:
    return np.arange(len(parts)) != place


def ratio(ours: np.ndarray, theirs: np.ndarray) -> list[float]:
    """The geometric mean, and its 90% interval by a bootstrap over tables, the first axis."""
    logs = np.log(ours.clip(LEAST_ERROR) / theirs.clip(LEAST_ERROR)).reshape(len(ours), -1).mean(1)
    draws = np.random.default_rng(SEED.value).choice(logs, (2000, len(logs))).mean(1)
    return np.exp([logs.mean(), *np.quantile(draws, [0.05, 0.95])]).tolist()


def peers(table: Table, regime: str) -> tuple[float, float]:
    """The least error of any peer, and of one that sees a row at a time. NaN if none was run."""
    errors = pd.Series(table.peers.get(regime, {}), dtype=float)
    return errors.min(), errors[
        [n.startswith("plain+") and n.count("+") == 1 for n in errors.index]
    ].min()


def by_suite(errors: pd.DataFrame) -> pd.DataFrame:
    """Ratios to the best peer, for each suite and then for all tables."""
    everything = errors.assign(suite="all")
    lines = []
    for (suite, regime), some in pd.concat([errors, everything]).groupby(
        ["suite", "regime"], sort=False
    ):
        out, seen, best = (some[name].to_numpy() for name in ("left out", "in view", "best peer"))
        harm = (out - some["best single-row peer"]).max()
        lines.append([suite, regime, *ratio(out, best), ratio(seen, best)[0], harm])
    names = "suite", "regime", "left out", "from", "to", "in view", "worst harm"
    return pd.DataFrame(lines, columns=names)


def worth(tables: list[Folds], whole: np.ndarray) -> pd.DataFrame:
    """The errors without each part over those with it, in all regimes together."""
    lines = [
        [name, *ratio(left_out(form, tables), whole)]
        for name, form in tqdm(list(ablations(CONFIG.blend)), "Ablations", disable=None)
    ]
    return pd.DataFrame(lines, columns=["without", "error ratio", "from", "to"])


def main(_: list[str]) -> None:
    tables, cache = chosen_tables(), Path(OUT_DIR.value) / "generalise" / f"seed{SEED.value}"
    if len(tables) < 2:
        raise SystemExit("A table can only be left out if there are others.")
    folds = [readings(table, CONFIG, cache) for table in in_turn(tables)]
    shipped = CONFIG.blend
    if WRITE_PRIOR.value:
        shipped = _prior.learn_prior(shipped, list(map(_prior.lessons, folds)), CONFIG)
        _prior.write_prior(shipped)
    out, seen = left_out(CONFIG.blend, folds), [_prior.errors(shipped, f, CONFIG) for f in folds]
    lines = [
        [table.suite, table.name, regime, out[t, r], seen[t][r], *peers(table, regime)]
        for t, table in enumerate(tables)
        for r, regime in enumerate(REGIMES)
    ]
    names = "suite", "table", "regime", "left out", "in view", "best peer", "best single-row peer"
    errors = pd.DataFrame(lines, columns=names)
    results = {"ratios": by_suite(errors), "errors": errors}
    if ABLATE.value:
        results["ablations"] = worth(folds, out)
    markdown = "\n".join(markdown_table(list(r), r.itertuples(False)) for r in results.values())
    write_results("generalise", {k: r.to_dict("records") for k, r in results.items()}, markdown)


if __name__ == "__main__":
    app.run(main)
