"""Work on several devices: which ones, how a batch is split among them, and what hosts share."""

import contextlib
import contextvars
import functools
import io
import itertools
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from fieldjax.core._archive import read_archive, write_archive
from fieldjax.core._sizes import padded_size

T = TypeVar("T")

AXIS = "batch"
SPLIT, WHOLE = PartitionSpec(AXIS), PartitionSpec()
_IN_USE = contextvars.ContextVar[tuple[Any, ...]]("devices", default=())


@contextlib.contextmanager
def use_devices(devices: Sequence[Any] | None = None) -> Iterator[None]:
    """Within this block, the estimators split their fields or rows among `devices`.

    All of them predict that way. `FieldClassifier`, `FieldRegressor`, `FieldNCM` and `FieldQDF`
    also train that way, and across hosts: all call `fit`, each with its own fields, and all get the
    same model. The first two share a bounded sample of rows. `predict` involves no other host.

    Args:
      devices: some of `jax.devices()`, and as many from each host. By default, all.

    Raises:
      ValueError: if the devices repeat, or hosts give different numbers of them.
    """
    chosen = tuple(jax.devices() if devices is None else devices)
    if not chosen or len({d for d in chosen if isinstance(d, jax.Device)}) < len(chosen):
        raise ValueError(f"devices must be distinct members of jax.devices(), not {devices!r}.")
    hosts = np.bincount([device.process_index for device in chosen], minlength=jax.process_count())
    if hosts[jax.process_index()] < len(chosen) and np.ptp(hosts):
        raise ValueError(
            "devices must be this host's alone, or equally many from every host. "
            f"The hosts give {hosts.tolist()}."
        )
    token = _IN_USE.set(chosen)
    try:
        yield
    finally:
        _IN_USE.reset(token)


def devices_in_use() -> tuple[Any, ...]:
    """Those of the enclosing `use_devices`, and none outside it."""
    return _IN_USE.get()


def own_devices() -> tuple[Any, ...]:
    """This host's part of `devices_in_use`."""
    return tuple(d for d in devices_in_use() if d.process_index == jax.process_index())


def spans_hosts() -> bool:
    return len(own_devices()) < len(devices_in_use())


def fetched(results: Iterable[T]) -> Iterator[T]:
    """Each result in NumPy, once the next is under way, so that a device never waits for a host."""
    for result, _ in itertools.pairwise(itertools.chain(results, [None])):
        yield jax.device_get(result)


def mesh_of(devices: Sequence[Any]) -> Mesh:
    return Mesh(np.array(devices), (AXIS,), axis_types=(AxisType.Auto,))


def from_each_host(value: T) -> list[T]:
    """Every host's `value`, in the order of the hosts. All of them must call this together.

    It crosses as arrays and JSON, so no host can make another run code.
    """
    if not spans_hosts():
        return [value]
    write_archive(sent := io.BytesIO(), {"value": value})
    data = np.frombuffer(sent.getbuffer(), np.uint8)
    sizes = process_allgather(np.int32(len(data)))
    padded = process_allgather(np.pad(data, (0, sizes.max() - len(data))))
    received = (io.BytesIO(each[:size]) for each, size in zip(padded, sizes, strict=True))
    return [read_archive(zipfile.ZipFile(file), "value") for file in received]


def from_first_host(tree: T) -> T:
    """The first host's values in a pytree whose structure is the same on all of them.

    Sums on a GPU come in no fixed order, so hosts that do the same work can round differently.
    """
    if not spans_hosts():
        return tree
    leaves, structure = jax.tree.flatten(jax.device_get(tree))
    first = from_each_host(leaves if jax.process_index() == 0 else [])[0]
    restored = (  # a NumPy scalar crosses as a Python one
        type(own)(leaf) if isinstance(own, np.generic) else leaf
        for own, leaf in zip(leaves, first, strict=True)
    )
    return jax.tree.unflatten(structure, restored)


def summed(tree: T) -> T:
    """A pytree of arrays, added up over the hosts."""
    return _combined(lambda each: sum(each[1:], each[0]), tree)


def joined(tree: T) -> T:
    """A pytree of arrays, with the rows of all hosts in their order."""
    return _combined(np.concatenate, tree)


def extreme(end: np.ufunc, own: Any) -> Any:
    """Of all hosts' values, where `end` is `np.fmin` or `np.fmax`."""
    return end.reduce(from_each_host(own))


def _combined(combine: Callable[[Any], Any], tree: T) -> T:
    leaves, structure = jax.tree.flatten(jax.device_get(tree))
    return jax.tree.unflatten(structure, map(combine, zip(*from_each_host(leaves), strict=True)))


def over_all_rows(function: Callable[..., T], rows: dict[str, np.ndarray], **static: Any) -> T:
    """`function(**rows, **static, axis_name=...)`, on the rows of all hosts as they lie.

    They are split among the devices, with padding that has 0 in every array.
    """
    devices, mesh = len(own_devices()), mesh_of(devices_in_use())
    count = len(next(iter(rows.values())))
    size = devices * padded_size(-(-max(from_each_host(count)) // devices), cost=devices)

    def placed(a: np.ndarray) -> jax.Array:
        padded = np.pad(a, [(0, size - count)] + [(0, 0)] * (a.ndim - 1))
        return jax.make_array_from_process_local_data(NamedSharding(mesh, SPLIT), padded)

    return jax.device_get(_reduced(jax.tree.map(placed, rows), mesh, function, (*static.items(),)))


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def _reduced(rows: Any, mesh: Mesh, function: Callable[..., T], static: tuple) -> T:
    def on_one_device(rows: Any) -> T:
        return function(**rows, **dict(static), axis_name=AXIS)

    specs: dict[str, Any] = {"in_specs": SPLIT, "out_specs": WHOLE}
    return jax.shard_map(on_one_device, mesh=mesh, **specs, check_vma=False)(rows)


def split_among(devices: Sequence[Any], function: Callable[..., T]) -> Callable[..., T]:
    """`function`, with the first axis of its arguments and results split among `devices`.

    The arrays bound by a `functools.partial` are copied to each device once, and its other values
    are static. So a new partial of the same function needs no new compilation.
    """
    if not devices:
        return function
    bound, mesh = functools.partial(function), mesh_of(devices)
    leaves, tree = jax.tree.flatten((bound.args, bound.keywords))
    traced = [isinstance(leaf, jax.Array | np.ndarray | np.floating | float) for leaf in leaves]
    arrays = [leaf if is_array else None for leaf, is_array in zip(leaves, traced, strict=True)]
    others = tuple(
        None if is_array else leaf for leaf, is_array in zip(leaves, traced, strict=True)
    )
    copies = jax.device_put(arrays, NamedSharding(mesh, WHOLE))
    return functools.partial(_sharded(mesh, bound.func, tree, others), copies)


@functools.lru_cache(256)
def _sharded(mesh: Mesh, function: Callable[..., T], tree: Any, others: tuple) -> Callable[..., T]:
    def on_one_device(arrays: list[Any], batch: tuple[Any, ...]) -> T:
        leaves = (other if a is None else a for a, other in zip(arrays, others, strict=True))
        args, keywords = jax.tree.unflatten(tree, leaves)
        return function(*args, *batch, **keywords)

    # Nothing crosses devices, so there is nothing for check_vma to check.
    mapped = jax.shard_map(
        on_one_device, mesh=mesh, in_specs=(WHOLE, SPLIT), out_specs=SPLIT, check_vma=False
    )
    return jax.jit(lambda arrays, *batch: mapped(arrays, batch))
