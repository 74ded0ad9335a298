"""The rows of a field that are most worth labelling, under the Gaussian process of `known.py`."""

import numpy as np

from fieldjax.adapt.answers.batches import Classified, NewRows
from fieldjax.adapt.hashes import row_hashes
from fieldjax.adapt.known import KNOWN, correlations, tempered
from fieldjax.adapt.model import FieldModel

_CANDIDATES = 512  # rows of a field, among which some are suggested


def expected_errors(model: FieldModel, found: Classified) -> np.ndarray:
    """Each row's expected squared error."""
    return (1 - (tempered(found.answer.log_probabilities) ** 2).sum(1)).clip(0)


def suggestions(model: FieldModel, table: NewRows, errors: np.ndarray, n: int) -> np.ndarray:
    """`worth_labelling` for each field in turn, among the rows whose labels are not known."""
    assert table.fields is not None
    z, chosen = model.embedding(table.x) @ model.adapter.geometry.basis, []
    for rows in table.fields.rows():
        rows = rows[np.argsort(row_hashes(table.x[rows]))]
        is_known = table.is_known[rows]
        known, others = rows[is_known][: KNOWN.most_rows], rows[~is_known][: max(_CANDIDATES, n)]
        if n < len(others):
            both = np.append(known, others)
            others = both[worth_labelling(correlations(z[both]), errors[both], len(known), n)]
        chosen.append(others)
    return np.concatenate(chosen)


def worth_labelling(covariance: np.ndarray, errors: np.ndarray, known: int, n: int) -> list[int]:
    """Greedily, the rows whose labels promise the greatest fall in the others' errors.

    A row's fall in variance counts by its own error, since a sure row keeps its label. The first
    `known` rows have theirs already. A label also shows the style, so the process is given a
    middling share of the variance even where training showed less.
    """
    noise, variances = 1 / KNOWN.untried_locality - 1, errors + KNOWN.least_variance
    at_stake, taken = errors * variances, list(range(known))
    for turn in range(known + n):
        if turn >= known:
            own = covariance.diagonal()
            fall = (covariance**2 @ at_stake - own**2 * at_stake) / (own + noise) ** 2
            worth = fall * errors / variances
            worth[taken] = -np.inf
            taken.append(int(worth.argmax()))
        row = covariance[taken[turn]]
        covariance = covariance - np.outer(row, row) / (row[taken[turn]] + noise)
        at_stake[taken[turn]] = 0
    return taken[known:]
