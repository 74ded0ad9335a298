"""Compiler options for the estimators' own outermost calls. Public functions stay plain."""

import functools
import os
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import jax

FEW_ROWS = 1024  # up to which compiling a program costs more than running it
T = TypeVar("T")


class QuickJit(Generic[T]):
    """`jax.jit` for a program of many small operations, which it compiles in half the time.

    Such a program runs as fast, unlike long loops of exponentials: see `for_rows`. JAX allows
    options only on an outermost call, so inside a trace this is a plain `jit`.
    """

    def __init__(self, function: Callable[..., T], **settings: Any) -> None:
        functools.update_wrapper(self, function)
        self._jit = functools.partial(jax.jit, function, **settings)
        self._plain: Any = self._jit()
        self._quick: Any = None

    def __call__(self, *args: Any, **kwargs: Any) -> T:
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((args, kwargs))):
            return self._plain(*args, **kwargs)
        if self._quick is None:  # not before, as asking for the backend starts it
            self._quick = self._jit(compiler_options=_quick_options())
        return self._quick(*args, **kwargs)

    def for_rows(self, rows: int) -> Callable[..., T]:
        """For a program with such loops, which is compiled in full unless its rows are few."""
        return self if rows <= FEW_ROWS else self._plain

    def clear_cache(self) -> None:
        for jitted in filter(None, [self._plain, self._quick]):
            jitted.clear_cache()


@functools.cache
def _quick_options() -> dict[str, Any]:
    is_users_choice = "xla_backend_optimization_level" in os.environ.get("XLA_FLAGS", "")
    if is_users_choice or jax.default_backend() != "cpu":
        return {}
    options: dict[str, Any] = {"xla_backend_optimization_level": 1}
    if jax.__version_info__ < (0, 11):  # later releases have only the new emitters
        options["xla_cpu_use_fusion_emitters"] = False
    return options
