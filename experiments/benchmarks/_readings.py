"""All that the blend reads of a table's folds. It does not depend on the blend, so it is cached."""

import pickle
from pathlib import Path
from typing import NamedTuple

import numpy as np

from experiments._common import SEED
from experiments.benchmarks._awkward import CUTS, awkward_fields
from experiments.benchmarks._tables import REGIMES, Table
from fieldjax.adapt.answers.batches import NewRows, in_parts, with_evidence
from fieldjax.adapt.blend.fit import HeldOutRows
from fieldjax.adapt.model import FieldModel
from fieldjax.adapt.training import validation
from fieldjax.adapt.training.classifier import train
from fieldjax.adapt.training.config import FieldConfig
from fieldjax.adapt.training.validation import Read
from fieldjax.core._batches import Fields, place
from fieldjax.storage._atomic import replacing


class FoldReadings(NamedTuple):
    validation: HeldOutRows  # from the training fields
    dispersion: float
    tests: dict[str, Read]  # by kind of field
    is_rare: np.ndarray  # which rows of the steep fields are not of their commonest class
    classes: int


def readings(table: Table, config: FieldConfig, folder: Path) -> list[FoldReadings]:
    path = folder / f"{table.name}.pickle"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        found = [_of_fold(table, fold, config) for fold in table.folds]
        with replacing(path) as file:
            pickle.dump(found, file)
    return pickle.loads(path.read_bytes())


def _of_fold(table: Table, fold: int, config: FieldConfig) -> FoldReadings:
    x, y, field = (table.arrays[name] for name in ("x", "y", "field"))
    old = table.arrays["fold"] != fold
    model, found = train(x[old], y[old], field[old], config, SEED.value, None, None, None)
    fields = {regime: table.tested(regime, fold) for regime in REGIMES}
    fields |= {kind: awkward_fields(table, kind, fold) for kind in CUTS}
    tests = {kind: _read(model, x, y, rows, ids) for kind, (rows, ids) in fields.items()}
    rows, ids = fields["steep"]
    is_rare = y[rows] != y[rows[np.searchsorted(ids, ids)]]  # a field starts with its common class
    assert found.rows is not None
    return FoldReadings(found.rows, found.dispersion, tests, is_rare, int(y.max()) + 1)


def _read(
    model: FieldModel, x: np.ndarray, y: np.ndarray, rows: np.ndarray, ids: np.ndarray
) -> Read:
    new, whole = NewRows(x[rows], Fields.numbered(ids), np.full(len(rows), -1, np.int32)), None
    for part in in_parts(new, False, 1):
        given = with_evidence(model, new, part)[0], part.fields, y[rows][part.index]
        whole = place(whole, len(rows), part.index, validation.read(model.adapter, *given))
    assert whole is not None
    return whole._replace(terms=whole.terms.astype(np.float16), episode=ids.astype(int))
