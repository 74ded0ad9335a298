"""Without an accelerator: each core function lowers for CUDA and TPU, and would run well there."""

import functools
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
from fieldjax.adapt import stages
from fieldjax.adapt.answers import batches, outputs, profiles
from fieldjax.adapt.evidence import kernel
from fieldjax.adapt.training import classifier, evidence

pytestmark = pytest.mark.usefixtures("light_fits")

HOST_SIDE = {
    "fit_field_model",
    "fit_field_regression",
    "image_features",
    "load",
    "read_pot",
    "save",
    "stroke_features",
    "use_devices",
}
DATA = inputs(4, 32, 10, seed=0)


@functools.cache
def fitted(fit):
    return fit(DATA)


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
@pytest.mark.slow
def test_lowers_cleanly(name):
    models = [fitted(FITTED[name]).model_] if name in FITTED else []
    assert not faults(CALLS[name], DATA, *models)


@pytest.mark.slow
def test_the_programs_of_fit_and_predict_lower_cleanly(monkeypatch):
    programs = {
        "_viewed": (stages, []),
        "_score": (stages, []),
        "_explained": (stages, []),
        "_concluded": (stages, []),
        "_fit": (kernel, [4, 5]),
        "_log_factors": (evidence, []),
        "fit_blend": (classifier, []),
        "_single_rows": (batches, []),
        "_style_size": (outputs, []),
        "_without_style": (outputs, []),
        "_remembered": (profiles, []),
    }
    for name, (module, _) in programs.items():
        monkeypatch.setattr(module, name, mock.Mock(wraps=getattr(module, name)))
    x, groups = DATA.rows[0], np.asarray(DATA.groups)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        model = fitted.__wrapped__(FITTED["classify_field"])
        for method in model.diagnose, model.transform:
            method(x, groups)
        model.predict(x)
        model.profile(x[:32])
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
