"""Progress bars, which show while the logger "fieldjax.progress" is enabled for INFO."""

import contextlib
import functools
import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, cast

from tqdm import tqdm

T = TypeVar("T")
Method = TypeVar("Method", bound=Callable[..., Any])

_LOGGER = logging.getLogger("fieldjax.progress")


@contextlib.contextmanager
def showing_progress(anywhere: bool = False) -> Iterator[None]:
    """Within this block, long loops draw a bar if standard error is a terminal, or `anywhere`."""
    level = _LOGGER.level
    _LOGGER.setLevel(logging.INFO if anywhere or sys.stderr.isatty() else level)
    try:
        yield
    finally:
        _LOGGER.setLevel(level)


def progress_if(verbose: bool) -> contextlib.AbstractContextManager[None]:
    """Within this block, long loops draw a bar if `verbose`, in a notebook too."""
    return showing_progress(anywhere=True) if verbose else contextlib.nullcontext()


def verbosely(method: Method) -> Method:
    """Makes an estimator's method show its progress if `verbose` is set."""

    @functools.wraps(method)
    def run(self: Any, *args: Any, **options: Any) -> Any:
        with progress_if(getattr(self, "verbose", False)):
            return method(self, *args, **options)

    return cast(Method, run)


def progress(items: Iterable[T], title: str, delay: float = 1.0) -> Iterable[T]:
    """`items`, with a bar once they have taken `delay` seconds."""
    is_shown = logging.NOTSET < _LOGGER.level <= logging.INFO  # the root logger's level is not ours
    return tqdm(items, title, leave=False, delay=delay) if is_shown else items
