"""Training on several devices and hosts, which exchange class statistics and never rows."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding
from scipy.sparse import csc_array

from fieldjax.core._batches import size_buckets
from fieldjax.core._devices import (
    AXIS,
    SPLIT,
    WHOLE,
    devices_in_use,
    from_each_host,
    joined,
    mesh_of,
    own_devices,
    summed,
)
from fieldjax.core._numerics import full_precision
from fieldjax.field._fbm import fit_fbm
from fieldjax.field._labelled import Labelled


@functools.partial(jax.jit, static_argnames="mesh")
@full_precision
def _pooled_fit(mesh: Mesh, model: Any, buckets: Any) -> Any:
    @jax.shard_map(mesh=mesh, in_specs=(WHOLE, SPLIT), out_specs=WHOLE, check_vma=False)
    def refit(model: Any, buckets: Any) -> Any:
        rows = jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:]), buckets)
        sums = jax.tree.map(lambda *terms: sum(terms), *map(model.sums, *rows))
        return model.refit(lax.psum(sums, AXIS))

    return refit(model, buckets)


@functools.partial(jax.jit, static_argnames=("mesh", "keep_styles"))
def _pooled_fbm(mesh: Mesh, model: Any, buckets: Any, settings: Any, keep_styles: bool) -> Any:
    @jax.shard_map(
        mesh=mesh, in_specs=(WHOLE, SPLIT, WHOLE), out_specs=(WHOLE, SPLIT, WHOLE), check_vma=False
    )
    def train(model: Any, buckets: Any, settings: Any) -> Any:
        (model, styles), info = fit_fbm(model, *buckets, **settings, axis_name=AXIS)
        return model, styles if keep_styles else None, info

    return train(model, buckets, settings)


@dataclasses.dataclass(frozen=True)
class Sharded(Labelled):
    """This host's labelled fields, dealt out to its devices. All hosts use theirs in step."""

    @functools.cached_property
    def _mesh(self) -> Mesh:
        return mesh_of(devices_in_use())

    @functools.cached_property
    def _slots(self) -> list[tuple[np.ndarray, int]]:
        """Each bucket's field numbers [own devices, slots], with -1 where spare, and its rows.

        All hosts must compile one program, so they choose the buckets from all their fields' sizes.
        """
        each, devices = from_each_host(self.fields.sizes), len(own_devices())
        sizes, host = np.concatenate(each), np.repeat(range(len(each)), list(map(len, each)))
        this_host = jax.process_index() if len(each) > 1 else 0
        slots = []
        for bucket in size_buckets(sizes):
            own = bucket[host[bucket] == this_host] - host.searchsorted(this_host)
            spare = -(-np.bincount(host[bucket]).max() // devices) * devices - len(own)
            numbers = np.pad(own, (0, spare), constant_values=-1).reshape(devices, -1)
            slots.append((numbers, int(sizes[bucket[0]])))
        return slots

    @functools.cached_property
    def buckets(self) -> tuple[tuple[Any, ...], ...]:
        """The x, y and weights of `fit_fbm`, as arrays that span all hosts."""
        sharding, parts = NamedSharding(self._mesh, SPLIT), []
        for numbers, size in self._slots:
            index, real = self.fields.padded(np.maximum(numbers.ravel(), 0), size)
            weights = (real & (numbers.reshape(-1, 1) >= 0)).astype(self.x.dtype)
            own = self.x[index], self.y[index], weights
            parts.append([jax.make_array_from_process_local_data(sharding, a) for a in own])
        return tuple(zip(*parts, strict=True))

    def fit(self, fitter: Callable[..., Any], **settings: Any) -> Any:
        """A class model of all hosts' raw rows."""
        # Statistics add up only if all devices take them about one centre: the class means.
        classes, rows = int(max(from_each_host(self.y.max()))) + 1, np.arange(len(self.y))
        members = csc_array((np.ones_like(self.x[:, 0]), (self.y, rows)), (classes, len(rows)))
        sums, counts = summed((members @ self.x, members.sum(1)))
        centred = fitter(sums / np.maximum(counts, 1)[:, None], np.arange(classes), **settings)
        return jax.device_get(_pooled_fit(self._mesh, jax.device_get(centred), self.buckets))

    def agree(self, opinion: bool) -> bool:
        return all(from_each_host(opinion))

    def fit_fbm(self, model: Any, settings: dict[str, Any], keep_styles: bool) -> tuple[Any, ...]:
        model, styles, info = _pooled_fbm(self._mesh, model, self.buckets, settings, keep_styles)
        if not keep_styles:
            return jax.device_get(model), None, None, jax.device_get(info)
        numbers = np.hstack([numbers for numbers, _ in self._slots]).ravel()

        def own_part(a: jax.Array) -> np.ndarray:
            shards = sorted(a.addressable_shards, key=lambda shard: shard.index[0].start or 0)
            return np.concatenate([shard.data for shard in shards])[numbers >= 0]

        own = self.fields.ids[numbers[numbers >= 0]], jax.tree.map(own_part, styles)
        ids, styles = joined(own)
        if len(set(ids)) < len(ids):
            raise ValueError("Two hosts share a field id. Each field must lie whole on one host.")
        return jax.device_get(model), styles, ids, jax.device_get(info)
