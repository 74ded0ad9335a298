"""Progress bars, which the command line, the launchers and `verbose=True` turn on."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, cast

from tqdm import tqdm

T = TypeVar("T")
Method = TypeVar("Method", bound=Callable[..., Any])

# As tqdm's `disable`: None hides a bar unless standard error is a terminal.
_HIDDEN = contextvars.ContextVar[bool | None]("progress_hidden", default=True)


@contextlib.contextmanager
def showing_progress(anywhere: bool = False) -> Iterator[None]:
    """Within this block, long loops draw a bar if standard error is a terminal, or `anywhere`."""
    token = _HIDDEN.set(False if anywhere else None)
    try:
        yield
    finally:
        _HIDDEN.reset(token)


def verbosely(method: Method) -> Method:
    """Makes an estimator's method show its progress if `verbose` is set, in a notebook too."""

    @functools.wraps(method)
    def run(self: Any, *args: Any, **options: Any) -> Any:
        verbose = getattr(self, "verbose", False)
        with showing_progress(anywhere=True) if verbose else contextlib.nullcontext():
            return method(self, *args, **options)

    return cast(Method, run)


def progress(items: Iterable[T], title: str, delay: float = 1.0) -> Iterable[T]:
    """`items`, with a bar once they have taken `delay` seconds."""
    hidden = _HIDDEN.get()
    return items if hidden else tqdm(items, title, leave=False, disable=hidden, delay=delay)
