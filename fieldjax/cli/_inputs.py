"""Turns files and flags into an estimator's arguments."""

import dataclasses
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fieldjax.cli._flags import FLAGS
from fieldjax.core._progress import progress
from fieldjax.features._histograms import CUE_NAMES, CUES, image_features
from fieldjax.sklearn._fitted_classifier import FittedClassifier
from fieldjax.tables._columns import find_column
from fieldjax.tables._features import Kind, read_features
from fieldjax.tables._images import find_images, find_labelled_images, printable, read_image
from fieldjax.tables._records import ROW_NAMES
from fieldjax.tables._table import Table, as_text, listed, read_table
from fieldjax.tables._times import as_times

_FOR_TABLES = "label field ignore categorical time known keep encoding sheet missing"
_FOR_THE_DEFAULT_MODEL = "class_mix categorical time ordered"


@dataclasses.dataclass(frozen=True)
class Training:
    x: pd.DataFrame
    y: np.ndarray
    groups: np.ndarray | None
    source: dict[str, Any]  # how it was read. A model keeps this, so `predict` needs no flags.
    time: str | None = None  # the column of x that holds times


@dataclasses.dataclass(frozen=True)
class NewRows:
    """Rows for a fitted model."""

    x: Any
    options: dict[str, Any]  # groups= and known=, where there are any
    ids: pd.DataFrame  # the columns that say what each row is, to write beside the results
    table: Table | None  # None for images
    y: Any = None


def read_training(path: str) -> Training:
    """The features, labels and fields that the flags name, or a folder's images and classes."""
    is_folder = Path(path).is_dir()
    if (name := FLAGS.model or ("csc" if is_folder else "field")) != "field":
        _refuse(_FOR_THE_DEFAULT_MODEL, f"applies to --model=field only, and this model is {name}")
    if is_folder:
        return _read_training_images(path)
    _refuse("cues", "applies to a folder of images only")
    flags = FLAGS.label, FLAGS.field, FLAGS.time, FLAGS.ignore, FLAGS.categorical
    table = _read(path, [name for flag in flags if flag for name in (flag, *_split(flag))])
    if not FLAGS.label:
        raise ValueError(f"Name the column of classes with --label: {listed(table.names)}.")
    label, time = (_columns(table, flag, several=False) for flag in (FLAGS.label, FLAGS.time))
    field, ignored, categorical = (
        _columns(table, flag) for flag in (FLAGS.field, FLAGS.ignore, FLAGS.categorical)
    )
    _check_roles(table, label=label, field=field, time=time)
    others = {*label, *field, *time, *ignored, ROW_NAMES}
    kind = Kind.EITHER if name == "field" else Kind.NUMBER
    kinds = {n: Kind.CATEGORY if n in categorical else kind for n in table.names if n not in others}
    if not kinds:
        table.problems.append(f"{path} has no column left for features.")
    y, groups = _values(table, label), _values(table, field, text=True)
    x = _features(table, kinds, time, training=True, raw=name == "field")
    table.check()
    assert y is not None
    _point_out_strays(x.drop(columns=time), y)
    categorical = [name for name in kinds if x[name].dtype.kind != "f"]
    source = {"label": label[0], "field": field, "categorical": categorical}
    return Training(x, y, groups, source | {"missing": list(table.missing)}, *time)


def read_new(
    path: str,
    model: Any,
    source: dict[str, Any],
    labelled: bool = False,
    needs_fields: bool = False,
) -> NewRows:
    """The columns that `model` was trained on, matched by name, or the cues of images."""
    if cues := source.get("cues"):
        return _read_new_images(Path(path), cues, labelled)
    if Path(path).is_dir():
        raise ValueError(f"{path} is a folder, but this model was not trained on one of images.")
    if not hasattr(model, "feature_names_in_"):
        raise ValueError("This model has no column names. Fit it on a DataFrame or a table file.")
    adapts, names = hasattr(model, "field_column"), list(model.feature_names_in_)
    if FLAGS.known and not adapts:
        raise ValueError(f"--known needs a field model, and this is a {type(model).__name__}.")
    inside, time = (_named_by(model, argument) for argument in ("field_column", "time_column"))
    field, label = inside or source.get("field", []), FLAGS.label or source.get("label")
    table = _read(path, [*names, *field, *_split(FLAGS.field)], source.get("missing", []))
    if labelled and not label:
        raise ValueError(f"Name the column of classes with --label: {listed(table.names)}.")

    kinds = {name: _kind(name, model, source) for name in names if name not in inside + time}
    x = _features(table, kinds, time, training=False, raw=isinstance(model, FittedClassifier))
    field, groups = _new_fields(table, field)
    known = _classes(table, FLAGS.known, model.classes_, complete=False)
    y = _classes(table, label if labelled else None, model.classes_, complete=True)
    ids = table.cells[list(dict.fromkeys([*_columns(table, FLAGS.keep), *field]))]
    table.check()
    if groups is None and needs_fields:
        raise ValueError("Name the fields with --field=COLUMN, or give --field= for one source.")
    if groups is None and adapts:
        warnings.warn("There is no --field, so rows are treated one by one.", stacklevel=1)
    options = {"groups": groups, "known": known} if adapts else {}
    return NewRows(x.assign(**dict.fromkeys(inside, groups))[names], options, ids, table, y)


def read_class_mix(y: np.ndarray) -> str | dict[Any, float]:
    """--class_mix as `FieldClassifier` takes it. A label may itself hold commas and equal signs."""
    text = "auto" if FLAGS.class_mix is None else FLAGS.class_mix.strip()
    if text in ("auto", "as_trained"):
        return text
    item = re.compile(r"(.+?)=\s*(\d+\.?\d*|\.\d+)\s*(%?)\s*(?:,|$)")
    items = item.findall(text)
    if item.sub("", text) or not any(float(share) for _, share, _ in items):
        raise ValueError(
            f"--class_mix must be auto, as_trained or LABEL=SHARE,... with some share above 0, "
            f"not {text!r}."
        )
    classes, mix = {str(label): label for label in pd.unique(y).tolist()}, {}
    for name, share, percent in items:
        if (name := name.strip()) not in classes:
            raise ValueError(f"--class_mix names {name!r}. The classes are {listed([*classes])}.")
        if classes[name] in mix:
            raise ValueError(f"--class_mix names {name!r} twice.")
        mix[classes[name]] = float(share) / (100 if percent else 1)
    if absent := [name for name, label in classes.items() if label not in mix]:
        message = f"--class_mix leaves out {listed(absent)}, which will never be predicted."
        warnings.warn(message, stacklevel=1)
    return mix


def _refuse(names: str, why: str) -> None:
    for name in names.split():
        if FLAGS[name].value != FLAGS[name].default:
            raise ValueError(f"--{name} {why}.")


def _split(flag: str | None) -> list[str]:
    return [name.strip() for name in flag.split(",")] if flag else []


def _read(path: str, expected: list[str], missing: Any = ()) -> Table:
    missing = list(dict.fromkeys([*missing, *filter(None, _split(FLAGS.missing))]))
    return read_table(path, expected, encoding=FLAGS.encoding, sheet=FLAGS.sheet, missing=missing)


def _columns(table: Table, flag: str | None, several: bool = True) -> list[str]:
    """The columns that a flag lists. One whose name has a comma may be given alone."""
    names = [flag] if flag and (table.matches(flag) or not several) else _split(flag)
    return list(table.find(names).values())


def _check_roles(table: Table, **columns: list[str]) -> None:
    flags: dict[str, str] = {}
    for flag, names in columns.items():
        for name in names:
            if (other := flags.setdefault(name, flag)) != flag:
                table.problems.append(f"--{other} and --{flag} both name {name!r}.")


def _values(table: Table, columns: list[str], text: bool = False) -> np.ndarray | None:
    """Each row's value, or its tuple of them. As `text`, they sort alike in every file format."""
    values = [(as_text(v) if text else v).to_numpy() for v in map(table.values, columns)]
    if len(values) > 1:
        return np.fromiter(zip(*values, strict=True), dtype=object)
    return values[0] if values else None


def _features(
    table: Table, kinds: dict[str, Kind], time: list[str], training: bool, raw: bool
) -> pd.DataFrame:
    """The feature columns, and then the times as numbers, if a column has them."""
    x = read_features(table, kinds | dict.fromkeys(time, Kind.ANY), training=training, raw=raw)
    for name in x.columns.intersection(time):
        try:
            x[name] = as_times(x[name])
        except ValueError as error:
            table.problems.append(f"{table.path}, {str(error)[0].lower()}{str(error)[1:]}")
    return x


def _point_out_strays(x: pd.DataFrame, y: np.ndarray) -> None:
    """Gives notice of a column, and of a row, that may not be data."""
    numbers = x.select_dtypes("float")
    for name in numbers.columns[(len(x) > 10) & (np.diff(numbers, axis=0) == 1).all(0)]:
        warnings.warn(f"Column {name!r} counts the rows. Drop it with --ignore.", stacklevel=1)
    if (y == y[-1]).sum() == 1 and len(y) > 2 * len(pd.unique(y)):
        message = f"Only the last row has the label {str(y[-1])!r}. If it holds totals, delete it."
        warnings.warn(message, stacklevel=1)


def _named_by(model: Any, argument: str) -> list[str]:
    """The column, if any, that one of the model's arguments gives by name or by position."""
    names = model.feature_names_in_
    at = find_column(pd.DataFrame(columns=names), getattr(model, argument, None), argument)
    return [] if at is None else [names[at]]


def _kind(name: str, model: Any, source: dict[str, Any]) -> Kind:
    if not source and isinstance(model, FittedClassifier):  # fitted in Python, so only it knows
        return Kind.ANY
    return Kind.CATEGORY if name in source.get("categorical", ()) else Kind.NUMBER


def _new_fields(table: Table, trained: list[str]) -> tuple[list[str], np.ndarray | None]:
    """The field columns, which are those of training unless --field says otherwise, and the ids."""
    if FLAGS.field == "":
        return [], np.full(len(table.cells), "all", object)
    if FLAGS.field is not None:
        columns = _columns(table, FLAGS.field)
    else:
        advice = " Name its fields with --field=COLUMN, or give --field= if all have one source."
        columns = list(table.find(trained, advice).values())
    return columns, _values(table, columns)


def _classes(table: Table, flag: str | None, classes: np.ndarray, complete: bool) -> Any:
    """A column of labels, matched to the model's `classes` though one is text and the other not."""
    if not (columns := _columns(table, flag, several=False)):
        return None

    def plain(label: Any) -> str:  # gaps make 3 into 3.0, and each program has its own True
        text = re.sub(r"^(-?\d+)\.0$", r"\1", str(label))
        return text.lower() if text.lower() in ("true", "false") else text

    labels = table.values(columns[0], complete).astype(object)
    by_text = {key(label): label for key in (plain, str) for label in classes.tolist()}
    matched = {v: by_text.get(str(v), by_text.get(plain(v), v)) for v in labels.dropna().unique()}
    return pd.Series([matched.get(v) for v in labels], labels.index, object, labels.name)


def _histograms(files: list[Path], cues: dict[str, int]) -> pd.DataFrame:
    x = image_features(map(read_image, progress(files, "Images")))
    return pd.DataFrame(x[:, np.repeat([name in cues for name in CUE_NAMES], CUES)])


def _read_training_images(folder: str) -> Training:
    _refuse(_FOR_TABLES, "is for tables, so it does not apply to images")
    if FLAGS.model not in (None, "csc", "sgmrf"):
        raise ValueError("A folder of images has no fields. Use --model=csc or --model=sgmrf.")
    names = _split(FLAGS.cues) or list(CUE_NAMES)
    if unknown := [name for name in names if name not in CUE_NAMES]:
        raise ValueError(f"--cues has {listed(unknown)}. The cues are {listed(CUE_NAMES)}.")
    cues = {name: width for name, width in zip(CUE_NAMES, CUES, strict=True) if name in names}
    files, labels = find_labelled_images(Path(folder))
    return Training(_histograms(files, cues), np.array(labels), None, {"cues": cues})


def _read_new_images(path: Path, cues: dict[str, int], labelled: bool) -> NewRows:
    _refuse(_FOR_TABLES, "is for tables, so it does not apply to images")
    folder, labels = path if path.is_dir() else path.parent, None
    if labelled:
        files, labels = find_labelled_images(path)
    else:
        files = find_images(path) if path.is_dir() else [path]
    names = [printable(file.relative_to(folder).as_posix()) for file in files]
    return NewRows(_histograms(files, cues), {}, pd.DataFrame({"file": names}), None, labels)
