"""`save` and `load`: between objects and the records of a model file, by way of the schema."""

import importlib
import inspect
import os
import weakref
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from fieldjax.core._archive import Record, map_records
from fieldjax.storage import (
    _classifier_schema,
    _classifier_version_1,
    _classifier_version_2,
    _classifier_version_3,
    _estimators_version_2,
    _merged_records,
    _regressor_schema,
    _schema,
    _version_1,
    _version_4,
)
from fieldjax.storage._model_file import damaged, read_tree, write_tree

_SCHEMA = _schema.SCHEMA | _classifier_schema.SCHEMA | _regressor_schema.SCHEMA
_MIGRATIONS = _version_1.MIGRATIONS | _classifier_version_1.MIGRATIONS
_NAMES = {entry.cls: name for name, entry in _SCHEMA.items()}
_ESTIMATORS = "fieldjax.sklearn"  # slow to import, so only a file with an estimator does
_EXTRAS = "extras"  # the field for attributes that a user has put on an estimator

# A command-line model that is loaded and saved again in Python keeps its notes.
_SOURCES: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()


class _NewerError(Exception):
    """A file names something that the schema lacks."""


def save(estimator: Any, path: str | os.PathLike[str]) -> None:
    """Writes a model to exactly `path`, whole or not at all. The file holds no code.

    Args:
      estimator: a fitted estimator, a stream, a profile, or one of fieldjax's pytrees. It may also
        be a tuple, list or dict of those and of arrays.
      path: where to write it.

    Raises:
      TypeError: if it holds what no model file can, such as a pipeline or a part of your own.
    """
    save_with_source(estimator, path, _SOURCES.get(estimator, {}) if _is_ours(estimator) else {})


def load(path: str | os.PathLike[str]) -> Any:
    """Reads what `save` wrote, in this release or any earlier one. It runs no code from the file.

    Args:
      path: the model file.

    Returns:
      What was saved, with NumPy arrays.

    Raises:
      ValueError: if the file is cut short, damaged, no model file, or from a newer release.
    """
    model, source = load_with_source(path)
    if source and _is_ours(model):
        _SOURCES[model] = source
    return model


def save_with_source(model: Any, path: str | os.PathLike[str], source: dict[str, Any]) -> None:
    """As `save`, with notes on how the training data was read."""
    write_tree(path, _as_tree(model), source)


def load_with_source(path: str | os.PathLike[str]) -> tuple[Any, dict[str, Any]]:
    """The model, and the notes that were saved with it."""
    version, tree, source = read_tree(path)
    try:
        if version == 1:
            tree, source = _version_1.migrate(tree, _MIGRATIONS)
        if version <= 2:
            tree = map_records(_estimators_version_2.migrate, tree)
            tree = map_records(_classifier_version_2.migrate, tree)
        if version <= 3:
            tree = map_records(_classifier_version_3.migrate, tree)
        if version <= 4:
            tree = map_records(_version_4.migrate, tree)
        tree = map_records(_merged_records.migrate, tree)
        if version == 1:
            tree = map_records(_with_extras_apart, tree)
        return map_records(_as_object, tree), source
    except _NewerError as error:
        raise ValueError(f"{path} holds {error}, from a newer fieldjax: upgrade it.") from None
    except (LookupError, TypeError, AttributeError) as error:
        raise damaged(path, error) from error


def _is_ours(value: Any) -> bool:
    """Whether `value` is one of fieldjax's estimators or streams, and not of a user's subclass."""
    return type(value).__module__.startswith(_ESTIMATORS + ".")


def _as_tree(value: Any) -> Any:
    if name := _NAMES.get(type(value).__name__ if _is_ours(value) else type(value)):
        return _as_record(name, value)
    if isinstance(value, jax.Array):
        return np.asarray(value)
    if isinstance(value, Mapping):
        return {key: _as_tree(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_as_tree, value))
    kind = type(value).__name__
    if hasattr(value, "fit") and hasattr(value, "get_params"):
        raise TypeError(
            f"Only fieldjax's own estimators can be saved, and a {kind} is not one. As a base, "
            f"a model file holds only {', '.join(_classifier_schema.PLAIN_BASES)}. Use one of "
            "those, or keep the whole model with pickle or joblib instead."
        )
    if value is not None and not jax.tree_util.all_leaves([value]):
        raise TypeError(
            f"A model file cannot hold a {kind}, since loading runs no code of yours. Save its "
            "arrays, jax.tree.leaves(model), and rebuild it with jax.tree.unflatten. Or pickle it."
        )
    return value


def _as_record(name: str, value: Any) -> Record:
    attributes = _SCHEMA[name].attributes
    fields = {field: getattr(value, a) for field, a in attributes.items() if hasattr(value, a)}
    if _is_ours(value):
        if "base" in fields:
            fields["base"] = _classifier_schema.base_record(fields["base"])
        if hasattr(value, "fit"):
            importlib.import_module("sklearn.utils.validation").check_is_fitted(value)
        others = vars(value).keys() - attributes.values()
        if extras := {a: getattr(value, a) for a in sorted(others) if not a.startswith("_")}:
            fields[_EXTRAS] = extras
    return Record(name, _as_tree(fields))


def _with_extras_apart(record: Record) -> Record:
    """Version 1 kept a user's attributes among the estimator's own."""
    fields, known = dict(record.fields), _SCHEMA[record.name].attributes
    extras = {name: fields.pop(name) for name in record.fields if name not in known}
    return Record(record.name, fields | {_EXTRAS: extras}) if extras else record


def _with_settings(base: Any, settings: dict[str, Any]) -> Any:
    """Those of them that this release of scikit-learn still has."""
    return base.set_params(**{k: v for k, v in settings.items() if k in base.get_params()})


def _as_object(record: Record) -> Any:
    if record.name == "base":
        kind, settings = record.fields["kind"], record.fields["settings"]
        module = importlib.import_module(_classifier_schema.PLAIN_BASES[kind])
        return _with_settings(getattr(module, kind)(), settings)
    if (entry := _SCHEMA.get(record.name)) is None:
        raise _NewerError(f"a {record.name!r}")
    fields = dict(record.fields)
    if unknown := fields.keys() - {*entry.attributes, _EXTRAS}:
        raise _NewerError(f"a {record.name!r} with {min(unknown)!r}")
    state = fields.pop(_EXTRAS, {}) | {entry.attributes[k]: value for k, value in fields.items()}
    if isinstance(entry.cls, type):
        return entry.cls(**state)
    cls = getattr(importlib.import_module(_ESTIMATORS), entry.cls)
    arguments = inspect.signature(cls).parameters.values() if hasattr(cls, "fit") else ()
    defaults = {a.name: a.default for a in arguments if a.default is not a.empty}
    estimator = object.__new__(cls)
    vars(estimator).update(defaults | state)  # an argument newer than the file takes its default
    return estimator
