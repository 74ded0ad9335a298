"""Cheaper compilation for programs that are long, and run for less time than they compile."""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from fieldjax.core._arrays import in_numpy

# On a CPU these halve the time to compile. The price is that some elementwise loops are not
# vectorised: see `of_squares`.
_LEAN: dict[str, Any] = {
    "xla_backend_optimization_level": 1,
    "xla_llvm_disable_expensive_passes": True,
}
if jax.__version_info__ < (0, 11):  # later versions need not have these options
    _LEAN["xla_cpu_use_fusion_emitters"] = False
    # The sums and products within a field are too small to repay a call of YNNPACK.
    _LEAN["xla_cpu_experimental_ynn_fusion_type"] = ""
# An option that the user has set for the whole process stands.
_LEAN = {k: v for k, v in _LEAN.items() if k not in os.environ.get("XLA_FLAGS", "")}
_HUGE = 2**23  # numbers in one argument, from which a run takes longer than any compilation


def lean_jit(function: Any = None, **settings: Any) -> Callable[..., Any]:
    """`jax.jit`, with those options wherever they apply: on a CPU, outside any other `jit`.

    For a small job, within `numpy_if`, nothing is compiled.
    """
    if function is None:
        return functools.partial(lean_jit, **settings)
    plain, lean = (jax.jit(function, compiler_options=o, **settings) for o in (None, _LEAN))

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        if in_numpy():
            with np.errstate(all="ignore"):  # as in XLA: the callers look for NaN
                return function(*args)
        leaves = jax.tree.leaves(args)
        if any(isinstance(a, jax.core.Tracer) for a in leaves) or jax.default_backend() != "cpu":
            return plain(*args)
        return (plain if max(map(np.size, leaves), default=0) > _HUGE else lean)(*args)

    return call
