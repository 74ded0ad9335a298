"""The rows of a field that are most worth labelling."""

import numpy as np

from fieldjax.adapt.answers.batches import NewRows
from fieldjax.adapt.hashes import row_hashes
from fieldjax.adapt.model import FieldModel

_CANDIDATES = 512  # rows of a field, among which some are suggested
_REACH = 0.15  # the share of a field's rows that one label speaks for


def suggestions(model: FieldModel, table: NewRows, top: np.ndarray, n: int) -> np.ndarray:
    """`worth_labelling` for each field in turn, among the rows whose labels are not known."""
    assert table.fields is not None
    z, chosen = model.embedding(table.x) @ model.adapter.geometry.basis, []
    for rows in table.fields.rows():
        rows = rows[table.known[rows] < 0]
        chosen.append(rows[worth_labelling(z[rows], (1 - top[rows]).clip(0), n)])
    return np.concatenate(chosen)


def worth_labelling(z: np.ndarray, doubt: np.ndarray, n: int) -> np.ndarray:
    some = np.argsort(row_hashes(z))[: max(_CANDIDATES, n)]
    if n >= len(some):
        return some
    squares = np.array([((z[some] - row) ** 2).sum(1) for row in z[some]])
    near = np.exp(-squares / (np.quantile(squares, _REACH) + 1e-9))
    left = np.sqrt(doubt[some]) + 1e-9  # the root, since a new style also makes sure rows wrong
    chosen: list[int] = []
    for _ in range(n):
        worth = near @ left
        worth[chosen] = -1
        chosen.append(worth.argmax())
        left = left * (1 - near[chosen[-1]])
    return some[chosen]
