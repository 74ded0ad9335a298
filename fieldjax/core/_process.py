"""What keeps a long-lived or forked process alive. Importing this does not import JAX."""

import dataclasses
import gc
import os
import sys

# A compiled program holds up to a few hundred memory maps, and Linux ends a process at 65,530.
_MOST_PROGRAMS = 160


@dataclasses.dataclass
class _Process:
    is_forked: bool = False  # from one in which JAX had started
    other_programs: int = 0  # that stayed alive when fieldjax last dropped its own


_PROCESS = _Process()


def _note_fork() -> None:
    bridge = sys.modules.get("jax._src.xla_bridge")  # no public call asks without starting it
    _PROCESS.is_forked = bool(getattr(bridge, "_backends", None))


def watch_for_forks() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_note_fork)


def check_process() -> None:
    """Call it before a job. It refuses one that would hang, and makes room for its programs."""
    if _PROCESS.is_forked:
        raise RuntimeError(
            "This process was forked after JAX had started, and JAX would hang in it. Start "
            'workers with the "spawn" method, as by multiprocessing.get_context("spawn").'
        )
    if _live_programs() > _PROCESS.other_programs + _MOST_PROGRAMS:
        _drop_own_programs()
        _PROCESS.other_programs = _live_programs()


def keep_programs() -> None:
    """Leaves those that are alive now out of the count, so that they bring on no clearing."""
    _PROCESS.other_programs = _live_programs()


def _live_programs() -> int:
    import jax

    return len(jax.local_devices()[0].client.live_executables())


def _drop_own_programs() -> None:
    """Unlike `jax.clear_caches`, it leaves the user's own functions compiled."""
    for name, module in list(sys.modules.items()):
        if name.startswith("fieldjax."):
            for value in list(vars(module).values()):
                if hasattr(type(value), "clear_cache"):
                    value.clear_cache()
    gc.collect()
