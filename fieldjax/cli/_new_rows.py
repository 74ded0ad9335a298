"""Turns a file and the flags into the arguments of a fitted model."""

import dataclasses
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fieldjax.cli import _images, _inputs
from fieldjax.cli._flags import FLAGS
from fieldjax.cli._inputs import columns_of, split
from fieldjax.cli._targets import read_targets
from fieldjax.sklearn._adaptive import AdaptiveEstimator
from fieldjax.sklearn._regressor import FieldRegressor
from fieldjax.sources._profiles import Profile
from fieldjax.storage._saving import load
from fieldjax.tables._batches import batch_ends, read_batches, specimen
from fieldjax.tables._columns import find_column
from fieldjax.tables._features import Kind
from fieldjax.tables._formats import refuse_sheet
from fieldjax.tables._images import find_images, find_labelled_images, printable
from fieldjax.tables._parquet import Parquet, as_cells, is_parquet, is_text
from fieldjax.tables._records import name_key
from fieldjax.tables._table import NO_LABEL, Table
from fieldjax.tables._text import listed

_NUMBERS_IN_A_BATCH = 2**22  # of its cells and its probabilities


@dataclasses.dataclass(frozen=True)
class ModelInput:
    """Rows for a fitted model."""

    x: Any
    options: dict[str, Any]  # groups=, known=, profiles= and evidence=, where there are any
    ids: pd.DataFrame  # the columns that say what each row is, to write beside the results
    table: Table | None  # None for images
    y: Any = None


def read_new(
    path: str,
    model: Any,
    source: dict[str, Any],
    labelled: bool = False,
    needs_fields: bool = False,
) -> ModelInput:
    """The columns that `model` was trained on, matched by name, or the cues of images."""
    if cues := source.get("cues"):
        return _read_images(Path(path), cues, labelled)
    wanted = _Wanted(model, source)
    expected = [*model.feature_names_in_, *wanted.trained_fields, *split(FLAGS.field)]
    table = _inputs.read(path, expected, wanted.missing)
    if labelled and not wanted.label:
        what = "targets with --target" if wanted.regresses else "classes with --label"
        raise ValueError(f"Name the column of {what}: {listed(table.names)}.")
    if labelled or not table.read.is_typed:  # `predict` may see Parquet only a batch at a time
        outcome = columns_of(table, wanted.label, several=False) if labelled else []
        label = [] if wanted.regresses else outcome  # totals have a target too
        table = _inputs.without_totals(table, label + wanted.fields(table))
        table = _inputs.without_unlabelled(table, outcome)
    rows = wanted.rows(table, labelled)
    if needs_fields and rows.options.get("groups") is None:
        raise ValueError("Name the fields with --field=COLUMN, or give --field= for one source.")
    return rows


def read_new_in_batches(
    path: str, model: Any, source: dict[str, Any]
) -> tuple[Iterator[ModelInput], pa.Table | None]:
    """As `read_new`, but Parquet comes some whole fields at a time, with a specimen of its ids."""
    if source.get("cues") or not (Path(path).is_dir() or is_parquet(Path(path))):
        return iter([read_new(path, model, source)]), None
    wanted, parquet = _Wanted(model, source), Parquet.open(Path(path))
    refuse_sheet(parquet.path, FLAGS.sheet)
    if not parquet.rows:
        raise ValueError(f"{path} has no rows of data.")
    header = Table(parquet.path, as_cells(parquet.schema.empty_table(), 1))
    _inputs.check_gap_marks(header)
    size = _NUMBERS_IN_A_BATCH // (len(header.names) + len(getattr(model, "classes_", ())))
    if (wanted.adapts and FLAGS.field == "") or wanted.needs_whole_columns(header, parquet.schema):
        size = parquet.rows
    outermost = wanted.fields(header)[:1] if wanted.adapts else []  # its fields inform each other
    ends = batch_ends(parquet, outermost, max(size, 1))
    batches = map(wanted.rows, read_batches(parquet, ends, wanted.missing))
    return batches, specimen(parquet, wanted.ids(header))


class _Wanted:
    """The columns that a model and the flags ask of a table."""

    def __init__(self, model: Any, source: dict[str, Any]) -> None:
        if not hasattr(model, "feature_names_in_"):
            raise ValueError(
                "This model has no column names. Fit it on a DataFrame or a table file."
            )
        self.model, self.adapts = model, hasattr(model, "field_column")
        if FLAGS.known and not self.adapts:
            raise ValueError(f"--known needs a field model, and this is a {type(model).__name__}.")
        if FLAGS.evidence and not isinstance(model, AdaptiveEstimator):
            raise ValueError(f"--evidence does not suit this model, a {type(model).__name__}.")
        self.trained_evidence = source.get("evidence", [])
        self.inside, self.time = _named_by(model, "field_column"), _named_by(model, "time_column")
        self.trained_fields = self.inside or source.get("field", [])
        self.regresses = isinstance(model, FieldRegressor)
        own, other = ("target", "label") if self.regresses else ("label", "target")
        _inputs.refuse_flags(other, f"does not suit this model: use --{own}")
        self.label = FLAGS[own].value or source.get(own, "")
        self.missing = _inputs.gap_marks(source.get("missing", []))
        features = (name for name in model.feature_names_in_ if name not in self.inside + self.time)
        self.profiles = {"profiles": _profiles_in(FLAGS.profiles)} if FLAGS.profiles else {}
        self.kinds = {name: _kind(name, model, source) for name in features}

    def fields(self, table: Table) -> list[str]:
        """Those of training, unless --field says otherwise."""
        if FLAGS.field is not None:
            return columns_of(table, FLAGS.field)
        advice = " Name its fields with --field=COLUMN, or give --field= if all have one source."
        return list(table.find(self.trained_fields, advice).values())

    def evidence(self, table: Table) -> list[str]:
        """Those of training, unless --evidence says otherwise."""
        if FLAGS.evidence:
            return columns_of(table, FLAGS.evidence)
        advice = " Name the stored outputs with --evidence=COLUMN,..."
        return list(table.find(self.trained_evidence, advice).values())

    def ids(self, table: Table) -> list[str]:
        return list(dict.fromkeys([*columns_of(table, FLAGS.keep), *self.fields(table)]))

    def needs_whole_columns(self, table: Table, schema: pa.Schema) -> bool:
        """Whether numbers or times are written out, so that one row may settle how others read."""
        numbers = [name for name, kind in self.kinds.items() if kind is Kind.NUMBER]
        numbers += columns_of(table, FLAGS.known, several=False) if self.regresses else []
        numbers += self.evidence(table)
        kinds = [schema.field(column).type for column in table.find(numbers + self.time).values()]
        return any(is_text(k) or pa.types.is_dictionary(k) or pa.types.is_time(k) for k in kinds)

    def rows(self, table: Table, labelled: bool = False) -> ModelInput:
        model, groups = self.model, _inputs.as_groups(list(map(table.values, self.fields(table))))
        if FLAGS.field == "":
            groups = pd.Series("all", table.cells.index)
        raw = isinstance(model, AdaptiveEstimator)
        if raw and isinstance(groups, pd.DataFrame):
            groups = _as_trained(groups, model._level_names)
        flag = self.label if labelled else FLAGS.known  # no command takes both
        targets = columns_of(table, flag, several=False) if self.regresses else []
        evidence = self.evidence(table)
        kinds = self.kinds | dict.fromkeys(targets + evidence, Kind.NUMBER)
        x = _inputs.features_and_times(table, kinds, self.time, groups, False, raw)
        given = None if self.regresses else _classes(table, flag, model.classes_, labelled)
        for name in targets:
            given = read_targets(table, x, name, labelled)
        known, y = (None, given) if labelled else (given, None)
        ids = table.cells[self.ids(table)]
        table.check()
        if groups is None and self.adapts:
            warnings.warn("There is no --field, so rows are treated one by one.", stacklevel=1)
        for name in self.inside:
            is_nested = isinstance(groups, pd.DataFrame)
            x[name] = pd.MultiIndex.from_frame(groups).to_flat_index() if is_nested else groups
        options = {"groups": groups, "known": known} if self.adapts else {}
        options |= {"evidence": x[evidence]} if evidence else {}
        return ModelInput(x[list(model.feature_names_in_)], options | self.profiles, ids, table, y)


def _as_trained(groups: pd.DataFrame, levels: Sequence[str]) -> pd.DataFrame:
    """With the names of the training `levels`. Others that --field gives fill the places left."""
    names = {name_key(level): level for level in levels}
    unnamed = iter(level for key, level in names.items() if key not in map(name_key, groups))
    return groups.set_axis([names.get(name_key(n)) or next(unnamed, n) for n in groups], axis=1)


def _profiles_in(path: str) -> dict[Any, Profile]:
    found = load(path)
    if not (isinstance(found, dict) and all(isinstance(p, Profile) for p in found.values())):
        raise ValueError(
            f"{path} holds no profiles by field id. Make them with fieldjax profile, or save a "
            "dict of them from Python."
        )
    return found


def _named_by(model: Any, argument: str) -> list[str]:
    """The column, if any, that one of the model's arguments gives by name or by position."""
    names = model.feature_names_in_
    at = find_column(pd.DataFrame(columns=names), getattr(model, argument, None), argument)
    return [] if at is None else [names[at]]


def _kind(name: str, model: Any, source: dict[str, Any]) -> Kind:
    if not source and isinstance(model, AdaptiveEstimator):  # fitted in Python, so only it knows
        return Kind.ANY
    return Kind.CATEGORY if name in source.get("categorical", ()) else Kind.NUMBER


def _classes(table: Table, flag: str | None, classes: np.ndarray, complete: bool) -> Any:
    """A column of labels, matched to the model's `classes` though one is text and the other not."""
    if not (columns := columns_of(table, flag, several=False)):
        return None

    def plain(label: Any) -> str:  # gaps make 3 into 3.0, and each program has its own True
        text = re.sub(r"^(-?\d+)\.0$", r"\1", str(label))
        return text.lower() if text.lower() in ("true", "false") else text

    labels = table.values(columns[0], NO_LABEL if complete else None).astype(object)
    by_text = {key(label): label for key in (plain, str) for label in classes.tolist()}
    matched = {v: by_text.get(str(v), by_text.get(plain(v), v)) for v in labels.dropna().unique()}
    return pd.Series([matched.get(v) for v in labels], labels.index, object, labels.name)


def _read_images(path: Path, cues: dict[str, int], labelled: bool) -> ModelInput:
    _images.refuse_table_flags()
    folder, labels = path if path.is_dir() else path.parent, None
    if labelled:
        files, labels = find_labelled_images(path)
    else:
        files = find_images(path) if path.is_dir() else [path]
    names = [printable(file.relative_to(folder).as_posix()) for file in files]
    return ModelInput(
        _images.histograms(files, cues), {}, pd.DataFrame({"file": names}), None, labels
    )
