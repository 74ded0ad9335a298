"""Frozen dataclasses that JAX can trace and model files can hold."""

import dataclasses
from typing import Any, TypeAlias, TypeVar, dataclass_transform

import jax

T = TypeVar("T")
Leaf: TypeAlias = Any  # an array: of JAX inside `jit`, and of NumPy in a fitted estimator


def static(**options: Any) -> Any:
    """A field that is part of the tree's structure, so that a new value means a new compilation."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree(cls: type[T]) -> type[T]:
    """Makes `cls` a frozen dataclass and registers it as a pytree."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True)(cls))
