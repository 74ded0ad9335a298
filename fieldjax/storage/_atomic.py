"""Files that appear whole or not at all."""

import contextlib
import functools
import os
import secrets
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Opens a scratch file that takes the place of `path` once the block ends without error.

    It is never open to more people than the file that it replaces, and ends with that file's mode.
    """
    if Path(path).exists() and not Path(path).is_file():  # a pipe or device must not be replaced
        with Path(path).open("wb") as file:
            yield file
        return
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    scratch = target.with_name(f".fieldjax-{secrets.token_hex(6)}.tmp")
    old = target.stat() if target.exists() else None
    opener = functools.partial(os.open, mode=old.st_mode & 0o600 if old else 0o666)
    try:
        with open(scratch, "xb", opener=opener) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if old:
            _inherit(scratch, old)
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def _inherit(path: Path, old: os.stat_result) -> None:
    """Gives `path` the old file's mode and, as far as this user may, its owner and group."""
    mode, new = stat.S_IMODE(old.st_mode), path.stat()
    if new.st_gid != old.st_gid:
        try:
            os.chown(path, -1, old.st_gid)
        except OSError:  # another group must not gain the old one's rights
            mode &= ~stat.S_IRWXG
    path.chmod(mode)
    if new.st_uid != old.st_uid:
        with contextlib.suppress(OSError):
            os.chown(path, old.st_uid, -1)
