"""Turns a training file and the flags into the arguments of `fit`."""

import dataclasses
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fieldjax.cli import _images, _inputs
from fieldjax.cli._flags import FLAGS
from fieldjax.cli._inputs import Groups, columns_of, refuse_flags, split
from fieldjax.cli._targets import read_targets, refuse_measurements
from fieldjax.tables._features import Kind
from fieldjax.tables._images import find_labelled_images
from fieldjax.tables._records import ROW_NAMES, notice
from fieldjax.tables._strays import counters
from fieldjax.tables._table import NO_FIELD, NO_LABEL, Table
from fieldjax.tables._text import as_text, listed

_NAMING_COLUMNS = "label", "target", "field", "time", "ignore", "categorical", "evidence"
_FOR_THE_DEFAULT_MODEL = "target class_mix categorical time ordered evidence bounds"


@dataclasses.dataclass(frozen=True)
class Training:
    x: pd.DataFrame
    y: np.ndarray
    groups: Groups
    source: dict[str, Any]  # how it was read. A model keeps this, so `predict` needs no flags.
    time: str | None = None  # the column of x that holds times
    hold_out: str | None = None  # the column of groups that --hold_out means
    evidence: pd.DataFrame | None = None


def read_training(path: str) -> Training:
    """The features, labels and fields that the flags name, or a folder's images and classes."""
    are_images = _images.is_for_images(Path(path))
    if (name := FLAGS.model or ("csc" if are_images else "field")) != "field":
        why = f"applies to --model=field only, and this model is {name}"
        refuse_flags(_FOR_THE_DEFAULT_MODEL, why)
    if are_images:
        return _read_images(Path(path))
    refuse_flags("cues", "applies to a folder of images only")
    if FLAGS.target:
        refuse_flags("class_mix", "applies to classes, and --target is a number")
    else:
        refuse_flags("bounds", "applies to a number, which --target names")
    flags = [FLAGS[name].value for name in _NAMING_COLUMNS]
    expected = [name for flag in flags if flag for name in (flag, *split(flag))]
    return _from_table(_inputs.read(path, expected, _inputs.gap_marks()), raw=name == "field")


def _from_table(table: Table, raw: bool) -> Training:
    if not (FLAGS.label or FLAGS.target):
        raise ValueError(
            f"Name the column of classes with --label: {listed(table.names)}. "
            "For a number, use --target."
        )
    label, target, time, hold_out = (
        columns_of(table, flag, several=False)
        for flag in (FLAGS.label, FLAGS.target, FLAGS.time, FLAGS.hold_out)
    )
    field, ignored, categorical, evidence = (
        columns_of(table, flag)
        for flag in (FLAGS.field, FLAGS.ignore, FLAGS.categorical, FLAGS.evidence)
    )
    _check_roles(table, label=label, target=target, field=field, time=time, evidence=evidence)
    if {*hold_out} - {*field}:
        table.problems.append(f"--hold_out names {hold_out[0]!r}, which is no column of --field.")
    others = {*label, *target, *field, *time, *evidence, *ignored, ROW_NAMES}
    kind = Kind.EITHER if raw else Kind.NUMBER
    kinds = {n: Kind.CATEGORY if n in categorical else kind for n in table.names if n not in others}
    if not kinds:
        table.problems.append(f"{table.path} has no column left for features.")
    table = _inputs.without_totals(table, label + field)
    table = _inputs.without_unlabelled(table, label + target)
    remedies = dict.fromkeys(label, NO_LABEL) | dict.fromkeys(field, NO_FIELD)
    values = {name: table.values(name, remedies[name], not FLAGS.keep_all) for name in remedies}
    # As text, the ids sort alike in every file format.
    groups = _inputs.as_groups([as_text(values[name]) for name in field])
    numbers = dict.fromkeys(target + evidence, Kind.NUMBER)
    x = _inputs.features_and_times(table, kinds | numbers, time, groups, training=True, raw=raw)
    values |= {name: read_targets(table, x, name, complete=True) for name in target}
    for name in () if FLAGS.keep_all else label:
        refuse_measurements(table, values[name])
    table.check()
    stored = x[evidence] if evidence else None
    x = x.drop(columns=target + evidence + _counters(x[list(kinds)], groups))
    categorical = [name for name in x if x[name].dtype.kind != "f"]
    (outcome,) = label + target
    source = {"target" if target else "label": outcome, "field": field, "categorical": categorical}
    source |= {"missing": list(table.missing)} | ({"evidence": evidence} if evidence else {})
    return Training(
        x=x,
        y=values[outcome].to_numpy(),
        groups=groups,
        source=source,
        time=next(iter(time), None),
        hold_out=next(iter(hold_out), None),
        evidence=stored,
    )


def read_bounds() -> tuple[float | None, float | None] | None:
    if FLAGS.bounds is None:
        return None
    try:
        low, high = (float(end) if end else None for end in split(FLAGS.bounds))
    except ValueError:
        raise ValueError(
            f"--bounds must be LOW,HIGH, as 0,100 or 0, are: {FLAGS.bounds!r}."
        ) from None
    return low, high


def read_class_mix(y: np.ndarray) -> str | dict[Any, float]:
    """--class_mix as `FieldClassifier` takes it. A label may itself hold commas and equal signs."""
    text = "auto" if FLAGS.class_mix is None else FLAGS.class_mix.strip()
    if text in ("auto", "as_trained", "one_class"):
        return text
    item = re.compile(r"(.+?)=\s*(\d+\.?\d*|\.\d+)\s*(%?)\s*(?:,|$)")
    items = item.findall(text)
    if item.sub("", text) or not any(float(share) for _, share, _ in items):
        raise ValueError(
            "--class_mix must be auto, as_trained, one_class or LABEL=SHARE,... with some share "
            f"above 0, not {text!r}."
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


def _check_roles(table: Table, **columns: list[str]) -> None:
    flags: dict[str, str] = {}
    for flag, names in columns.items():
        for name in names:
            if (other := flags.setdefault(name, flag)) != flag:
                table.problems.append(f"--{other} and --{flag} both name {name!r}.")


def _counters(x: pd.DataFrame, groups: Groups) -> list[str]:
    """The columns to leave out. In a file sorted by class, they would give the label away."""
    names = [] if FLAGS.keep_all else counters(x, _inputs.field_numbers(groups))
    if len(names) == x.shape[1]:
        raise ValueError(
            f"The only features count the rows: {listed(names)}. If they are data, give --keep_all."
        )
    for name in names:
        notice(
            f"Column {name!r} counts the rows, so it is left out. If it is data, give --keep_all."
        )
    return names


def _read_images(folder: Path) -> Training:
    _images.refuse_table_flags()
    if FLAGS.model not in (None, "csc", "sgmrf"):
        raise ValueError("A folder of images has no fields. Use --model=csc or --model=sgmrf.")
    cues = _images.chosen_cues()
    files, labels = find_labelled_images(folder)
    return Training(_images.histograms(files, cues), np.array(labels), None, {"cues": cues})
