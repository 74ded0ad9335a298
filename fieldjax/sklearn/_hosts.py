"""What hosts that train together must agree on: columns, categories, labels and ids."""

from typing import Any

import numpy as np
import pandas as pd

from fieldjax.core._devices import from_each_host, spans_hosts
from fieldjax.tables._columns import Categories, by_spelling, distinct_cells, find_categories
from fieldjax.tables._ids import factorize


def check_same_columns(X: Any) -> None:
    if spans_hosts():
        own = list(X.columns) if isinstance(X, pd.DataFrame) else np.shape(X)[1:]
        if any(other != own for other in from_each_host(own)):
            raise ValueError("All hosts must give X with the same columns, in the same order.")


def shared_numbers(values: np.ndarray, of_row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct `values` of all hosts, and the numbers `of_row` among those."""
    if not spans_hosts():
        return values, of_row
    every = np.concatenate([values, *from_each_host(values)])  # this host's come first
    values, places = factorize(every, every, "y")
    return values, places[of_row]


def shared_categories(features: Any) -> Categories:
    """Those of any host's training table. An array has none."""
    own = find_categories(features) if isinstance(features, pd.DataFrame) else {}
    if not spans_hosts():
        return own
    table = pd.DataFrame(features)
    numeric = [
        at for at in range(table.shape[1]) if at not in own and _has_cells(table.iloc[:, at])
    ]
    each, measured = zip(*from_each_host((own, numeric)), strict=True)
    places = set().union(*each)
    if mixed := places.intersection(set().union(*measured)):
        name = table.columns[min(mixed)]
        raise ValueError(f"Column {name!r} has categories on one host, and numbers on another.")
    every = {at: np.concatenate([host[at] for host in each if at in host]) for at in sorted(places)}
    return {at: by_spelling(pd.unique(values)) for at, values in every.items()}


def _has_cells(column: pd.Series) -> bool:
    if column.dtype.kind in "iuf":
        return column.notna().any()
    return len(distinct_cells(column)[1]) > 0
