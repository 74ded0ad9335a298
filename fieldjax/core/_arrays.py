"""`xp`: JAX's array functions or, for a job too small to repay its compilation, NumPy's.

Code that calls `xp` is written once and runs either way. NumPy has no `vmap`, so there a batch of
fields is a leading axis, over which the functions of inference broadcast.
"""

import contextlib
import contextvars
import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fieldjax.core import _on_jax, _on_numpy
from fieldjax.core._devices import devices_in_use

_JAX, _NUMPY = vars(jnp) | vars(_on_jax), vars(np) | vars(_on_numpy)
_LIBRARY = contextvars.ContextVar("library", default=_JAX)
USED_ONCE = contextvars.ContextVar("used_once", default=False)


class _Arrays:
    def __getattribute__(self, name: str) -> Any:
        try:
            return _LIBRARY.get()[name]
        except KeyError:
            raise AttributeError(name) from None


xp: Any = _Arrays()


def in_numpy() -> bool:
    return _LIBRARY.get() is _NUMPY


@functools.cache
def _keep_freed_memory() -> None:
    """Once glibc has freed one large block, it stops mapping new pages for each smaller one."""
    np.empty(2**24, np.uint8)


@contextlib.contextmanager
def numpy_if(is_small: bool) -> Iterator[None]:
    """Within this block a small job runs in NumPy, unless the user has chosen devices for it."""
    chosen = jax.default_device.value or devices_in_use() or jax.default_backend() != "cpu"
    _keep_freed_memory()
    token = _LIBRARY.set(_NUMPY if is_small and not chosen else _JAX)
    try:
        yield
    finally:
        _LIBRARY.reset(token)


@contextlib.contextmanager
def used_once() -> Iterator[None]:
    """Within this block, no later call will repay a compilation, so larger jobs count as small."""
    token = USED_ONCE.set(True)
    try:
        yield
    finally:
        USED_ONCE.reset(token)


class WithDerivative(jax.custom_jvp):
    """`jax.custom_jvp`, which NumPy passes by."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return (self.fun if in_numpy() else super().__call__)(*args, **kwargs)
