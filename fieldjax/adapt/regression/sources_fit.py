"""What training shows of sources: each one's profile, and how alike two fields of one are."""

import numpy as np

from fieldjax.adapt.answers.batches import NewRows
from fieldjax.adapt.moments import group_means
from fieldjax.adapt.regression.answers import basis_size
from fieldjax.adapt.regression.memory import RegressionMemory
from fieldjax.adapt.regression.model import RegressionModel
from fieldjax.adapt.regression.sources import remember
from fieldjax.adapt.training.table import TrainingTable
from fieldjax.core._batches import Fields

_KINSHIP = 0.95  # between two visits, where training had no sessions to show it
_MOST_NUMBERS = 2**22  # in the training sources' profiles together


def remember_sources(model: RegressionModel, table: TrainingTable) -> RegressionMemory | None:
    """In the order of the sources' numbers. Their lessons are what the final model still misses."""
    given, sources = table.given, Fields.numbered(table.given.field[:, 0])
    if not 1 < len(sources.ids) <= _MOST_NUMBERS / basis_size(model.effects) ** 2:
        return None
    ids = given.field if model.levels else None
    return remember(
        model, NewRows(given.x, sources, given.y, given.time, given.evidence, None, ids)
    )


def kinship_of(misses: np.ndarray, rows: np.ndarray, table: TrainingTable) -> np.float32:
    """The correlation of the mean `misses` between two fields of one source."""
    fields = Fields.numbered(table.field[rows])
    offsets = group_means(misses[:, None], fields.of_row, len(fields.ids))[:, 0]
    source = table.source[rows][fields.first]
    pairs = np.bincount(source) @ (np.bincount(source) - 1)
    if not pairs:
        return np.float32(_KINSHIP)
    products = (np.bincount(source, offsets) ** 2).sum() - offsets @ offsets
    return np.float32(np.clip(products / pairs / (np.mean(offsets**2) + 1e-12), 0, _KINSHIP))
