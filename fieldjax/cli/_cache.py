"""JAX's cache of compiled programs on disk, which makes a second run faster."""

import contextlib
import glob
import os
import re
import tempfile
from pathlib import Path

import platformdirs

_FOLDER = "JAX_COMPILATION_CACHE_DIR"
_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '([^']*)'")


def cache_compilations() -> None:
    """Keeps compiled programs between runs, unless the user has a cache or the folder is locked."""
    # Before jax 0.10.2, XLA logs a long false alarm for each entry that it loads. Faults raise.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if _FOLDER not in os.environ:
        with contextlib.suppress(OSError):
            folder = platformdirs.user_cache_dir("fieldjax", ensure_exists=True)
            tempfile.TemporaryFile(dir=folder).close()
            os.environ[_FOLDER] = folder  # JAX is not imported yet
            os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def drop_damaged_entry(warning: str) -> bool:
    """Whether `warning` is JAX's about an entry that it cannot read, which is then deleted.

    JAX goes on to compile the program, but writes an entry only where there is none. It names the
    function and not the entry, so that function's entries for other shapes go too.
    """
    if not (found := _UNREADABLE.match(warning)) or _FOLDER not in os.environ:
        return False
    for entry in Path(os.environ[_FOLDER]).glob(f"{glob.escape(found[1])}-*"):
        try:
            entry.unlink(missing_ok=True)
        except OSError:
            return False
    return True
