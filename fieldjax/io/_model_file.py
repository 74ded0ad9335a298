"""Model files: a zip of NumPy arrays and one JSON tree that refers to them. Nothing is pickled."""

import datetime
import decimal
import importlib
import io
import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from fieldjax.core._limits import check_memory
from fieldjax.core._pytree import PYTREES
from fieldjax.io._atomic import replacing

FORMAT_VERSION = 1
_TREE = "fieldjax.json"

# Labels and ids beyond JSON's own types, each with its way to text and back.
_TEXTS: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "datetime": (datetime.datetime, lambda t: t.isoformat(), datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "uuid": (uuid.UUID, str, uuid.UUID),
}


def _savable() -> dict[str, type]:
    """The classes of the estimator layer, which is slow to import."""
    layer = importlib.import_module("fieldjax.sklearn")
    return {name: getattr(layer, name) for name in layer.__all__}


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    """`value` as JSON: a scalar, a list, or {kind: content}. Arrays are appended to `arrays`."""

    def each(items: Any) -> list[Any]:
        return [_encode(item, arrays) for item in items]

    def named(items: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(items, each(items.values()), strict=True))

    name = type(value).__name__
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return each(value)
    if isinstance(value, tuple):
        return {"tuple": each(value)}
    if isinstance(value, dict):
        return {"dict": [each(item) for item in value.items()]}
    if isinstance(value, np.ndarray) and value.dtype == object:
        return {"objects": each(value)}
    if isinstance(value, np.ndarray | jax.Array):
        arrays.append(np.asarray(value))
        return {"array": f"{len(arrays) - 1}.npy"}
    if PYTREES.get(name) is type(value):
        return {"pytree": [name, named(vars(value))]}
    if _savable().get(name) is type(value):
        return {"estimator": [name, named(vars(value))]}
    for kind, (cls, to_text, _) in _TEXTS.items():
        if isinstance(value, cls):
            return {kind: to_text(value)}
    raise TypeError(f"A model file cannot hold a {name}. Use strings or numbers in its place.")


def _decode(node: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(node, list):
        return [_decode(item, archive) for item in node]
    if not isinstance(node, dict):
        return node
    ((kind, content),) = node.items()
    match kind:
        case "tuple":
            return tuple(_decode(content, archive))
        case "dict":
            return dict(_decode(content, archive))
        case "objects":
            return np.fromiter(_decode(content, archive), dtype=object, count=len(content))
        case "array":
            return np.load(io.BytesIO(archive.read(content)), allow_pickle=False)
        case "pytree" | "estimator":
            name, state = content[0], {k: _decode(v, archive) for k, v in content[1].items()}
            if kind == "pytree":
                return PYTREES[name](**state)
            estimator: Any = object.__new__(_savable()[name])
            vars(estimator).update(state)
            return estimator
    return _TEXTS[kind][2](content)


def save(estimator: Any, path: str | os.PathLike[str]) -> None:
    """Writes a fitted estimator, or a stream, to exactly `path`, whole or not at all."""
    if type(estimator) not in _savable().values():
        raise TypeError(f"Only fieldjax's own estimators can be saved, not {type(estimator)}.")
    if hasattr(estimator, "fit"):
        importlib.import_module("sklearn.utils.validation").check_is_fitted(estimator)
    arrays: list[np.ndarray] = []
    tree = {"format_version": FORMAT_VERSION, "model": _encode(estimator, arrays)}
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_TREE), json.dumps(tree))
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def load(path: str | os.PathLike[str]) -> Any:
    """Reads what `save` wrote. A cut, damaged, foreign or newer file raises ValueError."""
    _savable()  # registers every pytree
    with open(path, "rb") as file:  # noqa: PTH123
        try:
            archive = zipfile.ZipFile(file)
            size = sum(member.file_size for member in archive.infolist())
            check_memory(f"Loading {path}", 2 * size, "Use a larger machine.", on_device=False)
            tree = json.loads(archive.read(_TREE))
            if tree["format_version"] <= FORMAT_VERSION:
                return _decode(tree["model"], archive)
        except (
            *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
            *(LookupError, TypeError, ValueError, AttributeError),
        ) as error:
            message = f"{path} is not a fieldjax model file, or is cut short or damaged ({error})."
            raise ValueError(message) from error
    raise ValueError(
        f"{path} has format version {tree['format_version']}, from a newer fieldjax. "
        f"This one reads up to version {FORMAT_VERSION}: upgrade it."
    )
