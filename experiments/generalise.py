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
from absl import flags
from tqdm import tqdm

from experiments._common import OUT_DIR, QUICK, SEED, launch, markdown_table, write_results
from experiments.benchmarks import _prior
from experiments.benchmarks._awkward import CUTS, simulated_tables
from experiments.benchmarks._readings import FoldReadings, readings
from experiments.benchmarks._tables import LEAST_ERROR, ONLY, REGIMES, Table, chosen_tables, in_turn
from fieldjax.classify._blend import Blend, GateStatistics, Terms
from fieldjax.classify._config import FieldConfig

GROUPS = flags.DEFINE_integer("groups", 3, "How many groups of tables are left out in turn.", 2)
ABLATE = flags.DEFINE_bool("ablate", False, "Also remove each part of the blend, and refit.")
WRITE_PRIOR = flags.DEFINE_bool("write_prior", False, "Write the prior into the package.")

CONFIG = FieldConfig()
Folds = list[FoldReadings]
_JOINT_ABLATIONS = {
    "the raw fixed-mix run": ["fixed_likelihood", "fixed_mix"],
    "the standardised run": ["standardised_likelihood", "standardised_mix"],
    "the free run": ["free_likelihood", "free_mix"],
    "the comparison of the runs": ["fixed_mix_gain", "fixed_mix_entropy"],
    "the style gate": ["log_rows_per_class", "style_gain", "log_misfit"],
}


def left_out(form: Blend, tables: list[Folds]) -> pd.DataFrame:
    """`_prior.errors` of each table, under a prior of this `form` from other tables."""
    lessons, group = list(map(_prior.lessons, tables)), np.arange(len(tables)) % GROUPS.value
    priors = {
        k: _prior.learn_prior(form, [lessons[t] for t in np.flatnonzero(group != k)])
        for k in np.unique(group)
    }
    return pd.DataFrame([_prior.errors(priors[k], t) for k, t in zip(group, tables, strict=True)])


def ablations(blend: Blend) -> Iterator[tuple[str, Blend]]:
    """Forms that lack a whole run or gate, one term or one statistic. The raw evidence stays."""
    names = Terms._fields + GateStatistics._fields
    is_used = np.append(blend.weights.any(0), blend.gates.any(0))
    single = {name: [name] for name in np.array(names)[is_used].tolist() if name != "evidence"}
    for name, removed in (_JOINT_ABLATIONS | single).items():
        terms, statistics = np.split(~np.isin(names, removed), [len(Terms._fields)])
        yield name, replace(blend, weights=blend.weights * terms, gates=blend.gates * statistics)


def ratio(ours: np.ndarray, theirs: np.ndarray) -> list[float]:
    """The geometric mean, and its 90% interval by a bootstrap over tables, the first axis."""
    logs = np.log(ours.clip(LEAST_ERROR) / theirs.clip(LEAST_ERROR)).reshape(len(ours), -1).mean(1)
    draws = np.random.default_rng(SEED.value).choice(logs, (2000, len(logs))).mean(1)
    return np.exp([logs.mean(), *np.quantile(draws, [0.05, 0.95])]).tolist()


def beside_peers(tables: list[Table], out: pd.DataFrame, seen: pd.DataFrame) -> pd.DataFrame:
    """For each regime: our errors over those of peers, and the worst harm in points."""
    lines = []
    for regime in REGIMES:
        peers = pd.DataFrame([table.peers.get(regime, {}) for table in tables], dtype=float)
        if (peers := peers.dropna(how="all")).empty:
            continue
        ours, suites = out[regime][peers.index], pd.Series([t.suite for t in tables])[peers.index]
        is_plain = [name.startswith("plain+") and name.count("+") == 1 for name in peers]
        harm = ours - peers.loc[:, is_plain].min(axis=1)
        common = np.log(peers.dropna(axis=1, thresh=len(peers) - 1).clip(LEAST_ERROR))
        overall = common.dropna().mean().idxmin()
        rivals = {"extra trees": peers["plain+trees"], f"best overall: {overall}": peers[overall]}
        rivals["best with hindsight"] = best = peers.min(axis=1)
        rivals |= {f"the same, {suite}": best[suites == suite] for suite in suites.unique()}
        for name, theirs in rivals.items():
            some = theirs.dropna().index
            left, *interval = ratio(ours[some].to_numpy(), theirs[some].to_numpy())
            in_view = ratio(seen[regime][some].to_numpy(), theirs[some].to_numpy())[0]
            worst = f"{harm[some].max():.1f} ({tables[harm[some].idxmax()].name})"
            lines.append([regime, name, left, *interval, in_view, worst])
    names = "regime", "beside", "left out", "from", "to", "in view", "worst harm"
    return pd.DataFrame(lines, columns=names)


def harm(errors: pd.DataFrame) -> pd.DataFrame:
    """The points of error that adapting adds to the model's own single rows."""
    return pd.DataFrame({kind: errors[kind] - errors[f"{kind}, single rows"] for kind in CUTS})


def worth(tables: list[Folds], whole: pd.DataFrame) -> pd.DataFrame:
    """The errors without each part over those with it, and the worst harm without it."""
    lines, kinds = [], ["whole", "skewed", "five_rows", *CUTS]
    for name, form in tqdm(list(ablations(CONFIG.blend)), "Ablations", disable=None):
        errors = left_out(form, tables)
        ratios = ratio(errors[kinds].to_numpy(), whole[kinds].to_numpy())
        lines.append([name, *ratios, harm(errors).max(axis=None)])
    return pd.DataFrame(lines, columns=["without", "error ratio", "from", "to", "worst harm"])


def main(_: list[str]) -> None:
    tables, cache = chosen_tables(), Path(OUT_DIR.value) / "generalise" / f"seed{SEED.value}"
    tables += [] if QUICK.value or ONLY.value else simulated_tables()
    if len(tables) < 2:
        raise SystemExit("A table can only be left out if there are others.")
    folds = [readings(table, CONFIG, cache) for table in in_turn(tables)]
    shipped = CONFIG.blend
    if WRITE_PRIOR.value:
        shipped = _prior.learn_prior(shipped, list(map(_prior.lessons, folds)))
        _prior.write_prior(shipped)
    out = left_out(CONFIG.blend, folds)
    seen = pd.DataFrame([_prior.errors(shipped, table) for table in folds])
    by_table = out[list(REGIMES)].join(harm(out).add_prefix("harm, "))
    by_table = by_table.join(out[["rare rows", "rare rows kept"]])
    by_table.insert(0, "table", [table.name for table in tables])
    results = {"ratios": beside_peers(tables, out, seen), "errors": by_table}
    if ABLATE.value:
        results["ablations"] = worth(folds, out)
    markdown = "\n".join(markdown_table(list(r), r.itertuples(False)) for r in results.values())
    write_results("generalise", {k: r.to_dict("records") for k, r in results.items()}, markdown)


if __name__ == "__main__":
    launch(main)
