"""Cheaper compilation for programs that are long, and run for less time than they compile."""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax

# On a CPU these halve the time to compile. The price is that some elementwise loops are not
# vectorised: see `of_squares`.
_OPTIONS = {"xla_backend_optimization_level": 1, "xla_llvm_disable_expensive_passes": True}
if jax.__version_info__ < (0, 11):  # later versions lack the option
    _OPTIONS["xla_cpu_use_fusion_emitters"] = False
# An option that the user has set for the whole process stands.
_OPTIONS = {k: v for k, v in _OPTIONS.items() if k not in os.environ.get("XLA_FLAGS", "")}


def lean_jit(function: Callable[..., Any] | None = None, **settings: Any) -> Callable[..., Any]:
    """`jax.jit`, with those options wherever they apply: on a CPU, outside any other `jit`."""
    if function is None:
        return functools.partial(lean_jit, **settings)
    plain = jax.jit(function, **settings)
    lean = jax.jit(function, compiler_options=_OPTIONS, **settings)

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        nested = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(args))
        return (plain if nested or jax.default_backend() != "cpu" else lean)(*args)

    return call
