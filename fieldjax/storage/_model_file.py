"""Model files, as archives of plain trees. What a record stands for is the schema's business."""

import os
import zipfile
import zlib
from typing import Any

from fieldjax.core._archive import read_archive, write_archive
from fieldjax.core._limits import check_memory
from fieldjax.storage._atomic import replacing

FORMAT_VERSION = 5


def write_tree(path: str | os.PathLike[str], model: Any, source: dict[str, Any]) -> None:
    """Writes a model's tree, and notes on where its data came from, whole or not at all."""
    with replacing(path) as file:
        write_archive(file, {"format_version": FORMAT_VERSION, "model": model, "source": source})


def read_tree(path: str | os.PathLike[str]) -> tuple[int, Any, dict[str, Any]]:
    """A file's format version, and what `write_tree` was given."""
    with open(path, "rb") as file:  # noqa: PTH123
        try:
            archive = zipfile.ZipFile(file)
            size = sum(member.file_size for member in archive.infolist())
            check_memory(f"Loading {path}", 2 * size, "Use a larger machine.", on_device=False)
            if (version := read_archive(archive, "format_version")) <= FORMAT_VERSION:
                source = read_archive(archive, "source") or {}
                return version, read_archive(archive, "model"), source
        except (
            *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
            *(LookupError, TypeError, ValueError, AttributeError),
        ) as error:
            raise damaged(path, error) from error
    raise ValueError(
        f"{path} has format version {version}, from a newer fieldjax. "
        f"This one reads up to version {FORMAT_VERSION}: upgrade it."
    )


def damaged(path: str | os.PathLike[str], cause: Exception) -> ValueError:
    return ValueError(f"{path} is not a fieldjax model file, or is cut short or damaged ({cause}).")
