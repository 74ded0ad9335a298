"""Without an accelerator: each core function lowers for CUDA and TPU, and would run well there."""

import inspect
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fieldjax
from experiments.benchmarks._core_calls import CALLS, FITTED, inputs

pytestmark = pytest.mark.usefixtures("few_episodes")

HOST_SIDE = {
    "fit_field_model",
    "image_features",
    "load",
    "read_pot",
    "save",
    "stroke_features",
    "use_devices",
}


def faults(function, *arguments):
    """What the lowered program holds that an accelerator would do slowly or roughly."""
    lowered = jax.export.export(jax.jit(function), platforms=["cuda", "tpu"])(*arguments)
    lines = re.sub(r"loc\(.*", "", lowered.mlir_module()).splitlines()
    products = [line for line in lines if re.search(r"stablehlo\.(dot_general|convolution)", line)]
    found = {
        "host callback": any(re.search(r"callback|stablehlo\.(send|recv)", line) for line in lines),
        "float64": any(re.search(r"[<x]f64>", line) for line in lines),
        "unpinned product": any("f32" in line and "HIGHEST" not in line for line in products),
    }
    return [fault for fault, is_there in found.items() if is_there]


@pytest.mark.filterwarnings("ignore:Adapting did not help")
@pytest.mark.parametrize("name", CALLS)
def test_lowers_cleanly(name):
    data = inputs(4, 32, 8, seed=0)
    models = [FITTED[name](data).model_] if name in FITTED else []
    assert not faults(CALLS[name], data, *models)


def test_every_public_function_has_a_call():
    public = {name for name in fieldjax.__all__ if not inspect.isclass(getattr(fieldjax, name))}
    assert public - HOST_SIDE <= {word for name in CALLS for word in name.split(", ")}


def test_faults_are_seen():
    x = np.ones((2, 2), np.float32)
    assert faults(lambda x: x @ x, x) == ["unpinned product"]
    with jax.enable_x64(True):
        assert faults(lambda x: x.astype(jnp.float64), x) == ["float64"]
    with pytest.raises((NotImplementedError, ValueError), match="callback"):  # export refuses these
        faults(lambda x: jax.pure_callback(np.sin, jax.ShapeDtypeStruct(x.shape, x.dtype), x), x)
