"""The one rule that pads arrays, and the one that sizes chunks."""

from collections.abc import Iterator

import jax

_CHUNK = 2**20  # numbers in one temporary array: enough for fast products, few enough for cache
_HOST_CHUNK = 2**16  # numbers that stay in a CPU's cache through NumPy's several passes
_DEVICE_SHARE = 1024  # an accelerator's memory holds this many such arrays
_CHEAP = 2**16  # padded numbers that cost less than compiling another shape


def power_of_two(n: int) -> int:
    """The least that is at least `n`."""
    return 1 << max(int(n) - 1, 0).bit_length()


def padded_size(n: int, cost: int = 1) -> int:
    """How many rows to pad `n` to, so that similar jobs share a compilation.

    A power of two while padding is cheap, and otherwise one of eight sizes in each doubling.
    `cost` is how many times over each row is paid for.
    """
    size = power_of_two(max(n, 8))
    step = size if size * cost <= _CHEAP else max(size // 16, 2)
    return -(-max(int(n), 1) // step) * step


def chunk_rows(width: float, least: int = 1) -> int:
    """How many rows to work on at once, where each takes `width` numbers."""
    memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0)
    return max(int(max(_CHUNK, memory // (4 * _DEVICE_SHARE)) // max(width, 1)), least)


def chunks(rows: int, width: int) -> Iterator[slice]:
    """The same for work in NumPy, as slices."""
    step = _HOST_CHUNK // width + 1
    return (slice(start, start + step) for start in range(0, rows, step))
