"""The rows of a field that are most worth labelling."""

import numpy as np
from scipy.spatial.distance import cdist

from fieldjax.adapt._model import FieldModel
from fieldjax.adapt._prediction import NewRows

_CANDIDATES = 1024  # the least sure rows of a field, among which some are suggested
_REACH = 1.0  # of a label, as a squared distance for each feature, in units of the noise


def suggestions(model: FieldModel, table: NewRows, top: np.ndarray, n: int) -> np.ndarray:
    """`worth_labelling` for each field in turn, among the rows whose labels are not known."""
    assert table.fields is not None
    z = model.embedding(table.x) @ model.adapter.priors.basis[0]
    order, chosen = np.argsort(table.fields.of_row, kind="stable"), []
    for rows in np.split(order, np.cumsum(table.fields.sizes)[:-1]):
        rows = rows[table.known[rows] < 0]
        chosen.append(rows[worth_labelling(z[rows], (1 - top[rows]).clip(0), n)])
    return np.concatenate(chosen)


def worth_labelling(z: np.ndarray, doubt: np.ndarray, n: int) -> np.ndarray:
    """The `n` rows of one field whose labels would settle the most `doubt` around them, in turn.

    `z` is in units of the noise within a class.
    """
    some = np.argsort(-doubt, kind="stable")[: max(_CANDIDATES, n)]
    if n > _CANDIDATES:
        return some
    near = np.exp(-cdist(z[some], z[some], "sqeuclidean") / (_REACH * z.shape[1]))
    own = left = doubt[some] + 1e-9
    chosen: list[int] = []
    for _ in range(min(n, len(some))):
        worth = np.sqrt(own) * (near @ left)
        worth[chosen] = -1
        chosen.append(worth.argmax())
        left = left * (1 - near[chosen[-1]])
    return some[chosen]
