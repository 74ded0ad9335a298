"""The largest jobs that fieldjax takes on, and a quick refusal of any that cannot fit in memory."""

import contextlib
import functools
import os
from pathlib import Path

import jax

from fieldjax.core._devices import own_devices

MOST_ROWS = 2**30  # row numbers are int32, and padding can nearly double them
MOST_FEATURES = 2**16
MOST_CLASSES = 2**16
LARGEST_FILE = 4 * 2**30


def check_count(what: str, count: int, most: int, advice: str) -> None:
    if count > most:
        raise ValueError(f"There are {count:,} {what}, and the limit is {most:,}. {advice}")


def check_file(path: Path, growth: float, advice: str) -> None:
    """Refuses a file that is too large to read, where reading takes `growth` times its size."""
    size = path.stat().st_size
    if size > LARGEST_FILE:
        raise ValueError(f"{path} is over the limit of {LARGEST_FILE // 2**30} GiB. {advice}")
    check_memory(f"Reading {path}", growth * size, advice, on_device=False)


def check_memory(job: str, size: float, advice: str, on_device: bool = True) -> None:
    """Refuses a job whose arrays, of `size` bytes in all, cannot fit even on an idle machine."""
    room, where = host_memory(), "this machine"
    if on_device and device_memory():
        room, where = device_memory(), "its accelerator"
    if size > room:
        raise MemoryError(
            f"{job} needs about {size / 1e9:,.1f} GB, and {where} has {room / 1e9:,.1f} GB. "
            + advice
        )


def device_memory() -> int:
    """Bytes that JAX may take on this host's accelerators in use. 0 for a CPU."""
    devices = own_devices() or jax.local_devices()[:1]
    return sum((device.memory_stats() or {}).get("bytes_limit", 0) for device in devices)


@functools.cache
def host_memory() -> float:
    """Bytes of RAM, or a container's share of them. Infinite where the system does not say."""
    sizes = [float("inf")]
    with contextlib.suppress(AttributeError, ValueError, OSError):
        sizes.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for name in "memory.max", "memory/memory.limit_in_bytes":  # cgroups 2 and 1
        with contextlib.suppress(ValueError, OSError):
            sizes.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(sizes)
