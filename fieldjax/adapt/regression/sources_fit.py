"""What training shows of sources: each one's profile, and how alike two fields of one are."""

import numpy as np

from fieldjax.adapt.answers.batches import NewRows
from fieldjax.adapt.answers.profiles import added_up
from fieldjax.adapt.moments import group_means
from fieldjax.adapt.regression.answers import basis_size
from fieldjax.adapt.regression.memory import RegressionMemory
from fieldjax.adapt.regression.model import RegressionModel
from fieldjax.adapt.regression.sources import remember
from fieldjax.adapt.training.arguments import Labelled
from fieldjax.adapt.training.sources import sources_of
from fieldjax.adapt.training.table import TrainingTable
from fieldjax.core._batches import Fields
from fieldjax.core._devices import summed

_KINSHIP = 0.95  # between two visits, where training had no sessions to show it
_MOST_NUMBERS = 2**22  # in the training sources' profiles together


def remember_sources(model: RegressionModel, own: Labelled) -> RegressionMemory | None:
    """In the order of the sources' numbers. Their lessons are what the final model still misses."""
    sources = sources_of(own)
    if not 1 < len(sources.ids) <= _MOST_NUMBERS / basis_size(model.effects) ** 2:
        return None
    here, ids = Fields.numbered(sources.of_row), own.field if model.levels else None
    memories = remember(model, NewRows(own.x, here, own.y, own.time, own.evidence, None, ids))
    return summed(added_up(memories, here.ids, len(sources.ids)))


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
