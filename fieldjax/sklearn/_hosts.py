"""The flagships' `fit` across hosts.

Their evidence and their validation see a bounded sample in any case. So each host draws its share
of one, and all learn from the whole of it.
"""

from typing import Any, TypeVar

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from fieldjax.adapt.hashes import row_hashes, uniform
from fieldjax.adapt.plan import SHARED_BY_CLASS, SHARED_ROWS
from fieldjax.core._batches import Fields
from fieldjax.core._devices import from_each_host, own_devices, spans_hosts, use_devices
from fieldjax.sklearn._base import FieldLearner
from fieldjax.sklearn._reading import Inputs
from fieldjax.sklearn._validation import as_column
from fieldjax.tables._frames import check_indexes
from fieldjax.tables._ids import as_weights, factorize, only_rows

_ENOUGH = 512  # rows show a field. A longer one is thinned, and a shorter goes whole or not at all.
_STRETCH = 128  # rows in time order that stay together
_RARE = 16  # rows of each class are kept, however rare it is
Learner = TypeVar("Learner", bound=FieldLearner)


def learn_on_all_hosts(estimator: Learner, X: Any, y: Any, groups: Any, weights: Any) -> Learner:
    """`estimator._learn`, from the fields of all hosts in `use_devices`."""
    if not spans_hosts():
        return estimator._learn(X, y, groups, weights)
    check_indexes(X=X, y=y, groups=groups, sample_weight=weights)
    X = estimator._as_table(X)
    rows = estimator._read(X, groups, training=True)
    column, fields = as_column(y, len(X), "y"), rows.training_fields
    labels = factorize(column, y, "y")[1] if is_classifier(estimator) else np.zeros(len(X), int)
    ids = fields.ids.tolist() if rows.fields else []
    sizes, classes, ids = zip(*from_each_host((len(X), labels.max() + 1, ids)), strict=True)
    if len(set().union(*ids)) < sum(map(len, ids)):
        raise ValueError("Two hosts share a field id. Each field must lie whole on one host.")
    share = max(SHARED_ROWS, SHARED_BY_CLASS * max(classes)) / sum(sizes)
    kept = drawn(rows, labels, share, bool(getattr(estimator, "ordered", False)))

    levels = [level.ids[level.of_row[kept]] for level in fields.levels or [fields]]
    weights = np.ones(len(X)) if weights is None else as_weights(weights, len(X))
    y, own_weights, *levels = map(np.concatenate, _by_part([column[kept], weights[kept], *levels]))
    table = _pooled(only_rows(X, kept, "X"))
    X = table if isinstance(X, pd.DataFrame) else table.to_numpy()
    groups = None if groups is None else pd.DataFrame(dict(enumerate(levels)))
    with use_devices(own_devices()):
        return estimator._learn(X, y, groups, None if (own_weights == 1).all() else own_weights)


def drawn(rows: Inputs, labels: np.ndarray, share: float, ordered: bool) -> np.ndarray:
    """Which rows are in a sample of about this `share` of them."""
    fields, hashes = rows.training_fields, row_hashes(rows.x)
    within = np.clip(_ENOUGH / fields.sizes, share, None).clip(max=1)
    of_field = np.zeros(len(fields.ids), np.uint64)
    np.add.at(of_field, fields.of_row, hashes)
    pieces = hashes
    if ordered or rows.time is not None:
        pieces = of_field[fields.of_row] + _ranks(fields, rows.time) // np.uint64(_STRETCH)
    is_chosen = uniform(of_field, 0) <= share / within
    kept = is_chosen[fields.of_row] & (uniform(pieces, 1) <= within[fields.of_row])
    is_scarce = np.bincount(labels, kept) < _RARE
    return kept | (is_scarce[labels] & (uniform(hashes, 2) * np.bincount(labels)[labels] <= _RARE))


def _ranks(fields: Fields, time: np.ndarray | None) -> np.ndarray:
    """Of each row in its field."""
    times = pd.Series(np.arange(len(fields.of_row)) if time is None else time)
    return times.groupby(fields.of_row).rank("first").to_numpy(np.uint64)


def _by_part(parts: list[Any]) -> list[tuple[Any, ...]]:
    """For each of the `parts`, that of every host."""
    return list(zip(*from_each_host(parts), strict=True))


def _pooled(table: pd.DataFrame) -> pd.DataFrame:
    """The rows of all hosts."""
    if any(names != list(table) for names in from_each_host(list(table))):
        raise ValueError("All hosts must give X with the same columns, in the same order.")
    own = [
        c.to_numpy() if c.to_numpy().dtype.kind in "biufM" else c.to_numpy(object, na_value=None)
        for _, c in table.items()
    ]
    columns = (pd.concat(map(pd.Series, each), ignore_index=True) for each in _by_part(own))
    kinds = {k: "category" for k, dtype in enumerate(table.dtypes) if dtype == "category"}
    whole = pd.DataFrame(dict(enumerate(columns))).infer_objects().astype(kinds)
    return whole.set_axis(table.columns, axis=1)
