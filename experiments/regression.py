"""`FieldRegressor` on tables with a numeric target: python -m experiments.regression

Errors are mean absolute ones. Where GPBoost is installed, it runs beside ours on the known targets.
"""

import importlib.util
import warnings
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold

from experiments._common import SEED, launch, markdown_table, write_results
from experiments.benchmarks._tables import Table, in_folder, in_turn
from fieldjax.sklearn import FieldRegressor

REGIMES = "whole", "narrow", "five_rows", "known"
# Without a line search, its steps diverge where the noise is small.
_BOOSTING = {"learning_rate": 0.1, "line_search_step_length": True, "num_leaves": 15, "verbose": -1}
_ROUNDS, _KNOWN = (25, 50, 100, 200, 400, 800), 5


def gpboost(old: tuple, x: np.ndarray, ids: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Boosted trees with a random intercept, whose rounds are chosen on held-out fields.

    Each fit includes the known rows, which give a new or held-out field its intercept.
    """
    import gpboost as gpb

    def predictions(rows: tuple, x: np.ndarray, ids: np.ndarray, rounds: tuple) -> list:
        effects, table = gpb.GPModel(group_data=rows[2]), gpb.Dataset(rows[0], rows[1])
        fitted = gpb.train(_BOOSTING, table, max(rounds), gp_model=effects)
        asked = {"group_data_pred": ids, "pred_latent": False}
        return [fitted.predict(x, num_iteration=k, **asked)["response_mean"] for k in rounds]

    centre, unit = old[1].mean(), old[1].std()
    old, errors = (old[0], (old[1] - centre) / unit, old[2]), np.zeros(len(_ROUNDS))
    for train, test in GroupKFold(3).split(*old):
        test = np.random.default_rng(SEED.value).permutation(test)
        is_known = pd.Series(test).groupby(old[2][test]).cumcount().to_numpy() < _KNOWN
        train, test = np.append(train, test[is_known]), test[~is_known]
        found = predictions(tuple(a[train] for a in old), old[0][test], old[2][test], _ROUNDS)
        errors += abs(np.array(found) - old[1][test]).sum(1)
    new = (a[~np.isnan(known)] for a in (x, (known - centre) / unit, ids))
    both = tuple(map(np.concatenate, zip(old, new, strict=True)))
    return centre + unit * predictions(both, x, ids, (_ROUNDS[errors.argmin()],))[0]


def misses(table: Table, fold: int) -> Iterator[tuple[str, np.ndarray]]:
    x, y, field = (table.arrays[name] for name in ("x", "y", "field"))
    old = tuple(a[table.arrays["fold"] != fold] for a in (x, y, field))
    model = FieldRegressor(random_state=SEED.value).fit(*old)
    for regime in REGIMES:
        (rows, ids), known = table.tested(regime, fold), None
        ids, given = ids.astype(int) + field.max() + 1, np.zeros(len(rows), bool)
        if regime == "known":
            given = table.arrays["known_given"][
                table.arrays["fold"][table.arrays["known_rows"]] == fold
            ]
            known = np.where(given, y[rows], np.nan)
        yield regime, abs(model.predict(x[rows], ids, known) - y[rows])[~given]
        low, high = model.predict_interval(x[rows], ids, known).T
        yield f"{regime}, covered", ((low <= y[rows]) & (y[rows] <= high))[~given]
        if known is not None and importlib.util.find_spec("gpboost"):
            yield "GPBoost", abs(gpboost(old, x[rows], ids, known) - y[rows])[~given]


def measure(table: Table) -> dict[str, float]:
    """Ratios to the best recorded peer, to the best that ignores fields, and to GPBoost."""
    parts = defaultdict(list)
    for fold in table.folds:
        for name, values in misses(table, fold):
            parts[name].append(values)
    found = {name: float(np.concatenate(values).mean()) for name, values in parts.items()}
    if "GPBoost" in found:
        found["known, over GPBoost"] = found["known"] / found.pop("GPBoost")
    for regime in REGIMES:
        peers, ours = pd.Series(table.peers[regime]), found.pop(regime)
        found[f"{regime}, over the best peer"] = ours / peers.min()
        found[f"{regime}, over single rows"] = ours / peers.filter(regex=r"^plain\+\w+$").min()
    return found


def main(_: list[str]) -> None:
    warnings.simplefilter("ignore", UserWarning)  # such as the notice of gaps
    tables = in_turn(in_folder("numeric", "numeric"))
    figures = pd.DataFrame({table.name: measure(table) for table in tables})
    is_share = figures.index.str.endswith("covered")
    figures["mean"] = np.where(is_share, figures.mean(axis=1), np.exp(np.log(figures).mean(axis=1)))
    markdown = markdown_table(["Figure", *figures], figures.itertuples())
    write_results("regression", figures.to_dict(), markdown)


if __name__ == "__main__":
    launch(main)
