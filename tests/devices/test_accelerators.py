"""Without an accelerator: each core function lowers for CUDA and TPU, and would run well there."""

import inspect
import re
import warnings
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fieldjax
from experiments.benchmarks._core_calls import CALLS, FITTED, inputs
from fieldjax.adapt import _chain_fit, _folds, _learners, _prediction, _stages, _validation

HOST_SIDE = {
    "fit_field_model",
    "image_features",
    "load",
    "read_pot",
    "save",
    "stroke_features",
    "use_devices",
}


def faults(function, *arguments, **options):
    """What the lowered program holds that an accelerator would do slowly or roughly."""
    lowered = jax.export.export(jax.jit(function, **options), platforms=["cuda", "tpu"])(*arguments)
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


def test_the_programs_of_fit_and_predict_lower_cleanly(monkeypatch):
    programs = {
        "_fit_prior": (_folds, [3, 4]),
        "view_batch": (_stages, []),
        "compiled_score": (_stages, []),
        "kernel_coefficients": (_learners, []),
        "_logistic": (_learners, []),
        "_explained": (_validation, [0]),
        "_answers": (_chain_fit, []),
        "_classify_batch": (_prediction, [0]),
    }
    for name, (module, _) in programs.items():
        monkeypatch.setattr(module, name, mock.Mock(wraps=getattr(module, name)))
    data = inputs(4, 32, 8, seed=0)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        FITTED["classify_field"](data).predict(data.rows[0], np.asarray(data.groups))
    for name, (module, static) in programs.items():
        spy = getattr(module, name)
        assert not faults(spy._mock_wraps, *spy.call_args.args, static_argnums=static), name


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
