"""Cheaper compilation for programs that are long, and run for less time than they compile."""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

# On a CPU these halve the time to compile. The price is that some elementwise loops are not
# vectorised: see `of_squares`.
_LEAN = {"xla_backend_optimization_level": 1, "xla_llvm_disable_expensive_passes": True}
if jax.__version_info__ < (0, 11):  # later versions lack the option
    _LEAN["xla_cpu_use_fusion_emitters"] = False
# An option that the user has set for the whole process stands.
_LEAN = {k: v for k, v in _LEAN.items() if k not in os.environ.get("XLA_FLAGS", "")}
# This takes a quarter of that time again, and the program runs four times as long.
_UNOPTIMISED = _LEAN | {"xla_backend_optimization_level": 0}
_HUGE = 2**23  # numbers in one argument, from which a run takes longer than any compilation


def lean_jit(function: Any = None, *, small: int = 0, **settings: Any) -> Callable[..., Any]:
    """`jax.jit`, with those options wherever they apply: on a CPU, outside any other `jit`.

    A program whose arguments hold fewer than `small` numbers is not optimised at all.
    """
    if function is None:
        return functools.partial(lean_jit, small=small, **settings)
    plain, lean, unoptimised = (
        jax.jit(function, compiler_options=options, **settings)
        for options in (None, _LEAN, _UNOPTIMISED)
    )

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        leaves = jax.tree.leaves(args)
        if any(isinstance(a, jax.core.Tracer) for a in leaves) or jax.default_backend() != "cpu":
            return plain(*args)
        if max(map(np.size, leaves), default=0) > _HUGE:
            return plain(*args)
        return (unoptimised if small and sum(map(np.size, leaves)) < small else lean)(*args)

    return call


def over_batch(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.vmap`, but a batch of one is spared the selects that batched loops need."""

    def mapped(*batch: Any) -> Any:
        if len(jax.tree.leaves(batch)[0]) > 1:
            return jax.vmap(function)(*batch)
        return jax.tree.map(lambda a: a[None], function(*jax.tree.map(lambda a: a[0], batch)))

    return mapped
