"""All that the blend reads of a table's folds. It does not depend on the blend, so it is cached."""

import pickle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from experiments._common import SEED
from experiments.benchmarks._awkward import CUTS, awkward_fields
from experiments.benchmarks._tables import REGIMES, Table
from fieldjax.classify._blend import BlendInputs
from fieldjax.classify._blend_fit import ValidationSample
from fieldjax.classify._config import FieldConfig
from fieldjax.classify._pipeline import FieldModel
from fieldjax.classify._training import train_classifier
from fieldjax.classify._validation import read_blend_inputs
from fieldjax.core._batches import Fields, place
from fieldjax.sources._arguments import check_training_data
from fieldjax.sources._fields import batched, view_rows
from fieldjax.sources._tables import NewTable, split_table
from fieldjax.storage._atomic import replacing


class Readings(NamedTuple):
    """Of test rows, as `read_blend_inputs` gives them."""

    inputs: BlendInputs
    is_listed: np.ndarray
    episode: np.ndarray  # the id of each row's field


class FoldReadings(NamedTuple):
    validation: ValidationSample  # from the training fields
    tests: dict[str, Readings]  # by kind of field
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
    data = check_training_data(x[old], y[old], field[old])
    model, sample = train_classifier(data, config, SEED.value)
    fields = {regime: table.tested(regime, fold) for regime in REGIMES}
    fields |= {kind: awkward_fields(table, kind, fold) for kind in CUTS}
    tests = {kind: _read(model, x, y, rows, ids) for kind, (rows, ids) in fields.items()}
    rows, ids = fields["steep"]
    is_rare = y[rows] != y[rows[np.searchsorted(ids, ids)]]  # a field starts with its common class
    assert sample is not None
    return FoldReadings(sample, tests, is_rare, int(y.max()) + 1)


def _read(
    model: FieldModel, x: np.ndarray, y: np.ndarray, rows: np.ndarray, ids: np.ndarray
) -> Readings:
    whole: Any = None
    for part in split_table(model, NewTable(x[rows], Fields.numbered(ids))):
        assert part.fields is not None
        run = batched(part.fields, width=model.width)
        given, viewed = view_rows(model.views, part.rows, run=run)
        given = given._replace(scores=model.base_scores(viewed, None))
        found = read_blend_inputs(model.adapter, given, part.fields, y[rows][part.positions])
        whole = place(whole, len(rows), part.positions, found)
    inputs, is_listed, _ = whole
    inputs = inputs._replace(terms=inputs.terms.astype(np.float16))
    return Readings(inputs, is_listed, ids.astype(int))
