"""Progress bars, which only the command line and the launchers turn on."""

import contextlib
import contextvars
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")
_SHOWN = contextvars.ContextVar("progress_shown", default=False)


@contextlib.contextmanager
def showing_progress() -> Iterator[None]:
    """Within this block, long loops draw a bar if standard error is a terminal."""
    token = _SHOWN.set(True)
    try:
        yield
    finally:
        _SHOWN.reset(token)


def progress(items: Iterable[T], title: str, delay: float = 1.0) -> Iterable[T]:
    """`items`, with a bar once they have taken `delay` seconds."""
    return tqdm(items, title, leave=False, disable=None, delay=delay) if _SHOWN.get() else items
