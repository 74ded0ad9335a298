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
from fieldjax.io._images import find_images, find_labelled_images, printable, read_image
from fieldjax.io._table import Table, listed, read_table


@dataclasses.dataclass(frozen=True)
class Labelled:
    """Training data."""

    x: pd.DataFrame
    y: np.ndarray
    groups: np.ndarray | None
    source: dict[str, Any]  # how it was read. A model keeps this, so `predict` needs no flags.


@dataclasses.dataclass(frozen=True)
class Unlabelled:
    """Rows for a fitted model."""

    x: Any
    options: dict[str, Any]  # groups= and known=, where there are any
    ids: pd.DataFrame  # the columns that say what each row is, to write beside the results
    table: Table | None  # None for images


def _split(flag: str | None) -> list[str]:
    return [name.strip() for name in flag.split(",")] if flag else []


def _columns(table: Table, flag: str | None) -> list[str]:
    """The columns that a flag lists. One whose name has a comma may be given alone."""
    return [table.find(name) for name in ([flag] if flag and table.matches(flag) else _split(flag))]


def _groups(table: Table, columns: list[str]) -> np.ndarray | None:
    values = [table.values(column).to_numpy() for column in columns]
    if len(values) > 1:
        return np.fromiter(zip(*values, strict=True), dtype=object)
    return values[0] if values else None


def _refuse_for_images(*names: str) -> None:
    for name in names:
        if FLAGS[name].value is not None:
            raise ValueError(f"--{name} names columns, so it does not apply to images.")


def _histograms(files: list[Path], cues: dict[str, int]) -> pd.DataFrame:
    x = image_features(map(read_image, progress(files, "Images")))
    return pd.DataFrame(x[:, np.repeat([name in cues for name in CUE_NAMES], CUES)])


def _read_labelled_images(folder: str) -> Labelled:
    _refuse_for_images("label", "field", "ignore")
    if FLAGS.model not in (None, "csc", "sgmrf"):
        raise ValueError("A folder of images has no fields. Use --model=csc or --model=sgmrf.")
    names = _split(FLAGS.cues) or list(CUE_NAMES)
    if unknown := [name for name in names if name not in CUE_NAMES]:
        raise ValueError(f"--cues has {listed(unknown)}. The cues are {listed(CUE_NAMES)}.")
    cues = {name: width for name, width in zip(CUE_NAMES, CUES, strict=True) if name in names}
    files, labels = find_labelled_images(Path(folder))
    return Labelled(_histograms(files, cues), np.array(labels), None, {"cues": cues})


def _read_unlabelled_images(path: Path, cues: dict[str, int]) -> Unlabelled:
    _refuse_for_images("field", "known")
    files, folder = (find_images(path), path) if path.is_dir() else ([path], path.parent)
    names = [printable(file.relative_to(folder).as_posix()) for file in files]
    return Unlabelled(_histograms(files, cues), {}, pd.DataFrame({"file": names}), None)


def read_labelled(path: str) -> Labelled:
    """The features, labels and fields that the flags name, or a folder's images and classes."""
    if Path(path).is_dir():
        return _read_labelled_images(path)
    if FLAGS.cues is not None:
        raise ValueError("--cues applies to a folder of images only.")
    table = read_table(path, [FLAGS.label or "", *_split(FLAGS.field), *_split(FLAGS.ignore)])
    if not FLAGS.label:
        raise ValueError(f"Name the column of classes with --label: {listed(table.names)}.")
    label, field = table.find(FLAGS.label), _columns(table, FLAGS.field)
    if label in field:
        raise ValueError(f"--label and --field both name {label!r}.")
    others = {label, *field, *_columns(table, FLAGS.ignore)}
    features = [name for name in table.names if name not in others]
    if not features:
        raise ValueError(f"{path} has no column left for features.")
    y, groups = table.values(label).to_numpy(), _groups(table, field)
    x = table.numbers(features, " If the column is no feature, leave it out with --ignore.")
    for name in x.columns[(len(x) > 10) & (np.diff(x, axis=0) == 1).all(0)]:
        warnings.warn(f"Column {name!r} counts the rows. Drop it with --ignore.", stacklevel=1)
    if (y == y[-1]).sum() == 1 and len(y) > 2 * len(pd.unique(y)):
        message = f"Only the last row has the label {str(y[-1])!r}. If it holds totals, delete it."
        warnings.warn(message, stacklevel=1)
    return Labelled(x, y, groups, {"label": label, "field": field})


def read_unlabelled(path: str, model: Any) -> Unlabelled:
    """The columns that `model` was trained on, matched by name, or the cues of images."""
    if cues := getattr(model, "_source", {}).get("cues"):
        return _read_unlabelled_images(Path(path), cues)
    if Path(path).is_dir():
        raise ValueError(f"{path} is a folder, but this model was not trained on one of images.")
    if not hasattr(model, "feature_names_in_"):
        raise ValueError("This model has no column names. Fit it on a DataFrame or a table file.")
    names, at = list(model.feature_names_in_), getattr(model, "_field_at", None)
    inside = [] if at is None else [names.pop(at)]
    field = inside or getattr(model, "_source", {}).get("field", [])
    table = read_table(path, [*names, *field, *_split(FLAGS.field)])
    x = table.numbers(names)
    if FLAGS.field is None and not all(map(table.matches, field)):
        raise ValueError(
            f"{path} has no column {listed([name for name in field if not table.matches(name)])}. "
            "Name its fields with --field=COLUMN, or give --field= if all rows have one source."
        )
    field = list(map(table.find, field)) if FLAGS.field is None else _columns(table, FLAGS.field)
    groups = _groups(table, field) if FLAGS.field != "" else np.zeros(len(x), int)
    options = {}
    if groups is None and hasattr(model, "field_column"):
        warnings.warn("There is no --field, so rows are treated one by one.", stacklevel=1)
    if inside:
        x.insert(at, inside[0], groups)
    elif hasattr(model, "field_column"):
        options["groups"] = groups
    if FLAGS.known:
        if not hasattr(model, "field_column"):
            raise ValueError(f"--known needs a field model, and this is a {type(model).__name__}.")
        options["known"] = _as_classes(table.values(FLAGS.known, complete=False), model.classes_)
    return Unlabelled(x, options, table.cells[field], table)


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


def _as_classes(labels: pd.Series, classes: np.ndarray) -> pd.Series:
    """Matches text to classes that are numbers and back, and 3.0 to 3: gaps make floats of ints."""
    by_text = {str(label): label for label in classes.tolist()}
    by_text = {f"{text}.0": label for text, label in by_text.items() if text.isdigit()} | by_text
    return labels.astype(object).map(lambda v: by_text.get(str(v), v), na_action="ignore")
