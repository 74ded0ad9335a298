"""Without an accelerator: each core function lowers for CUDA and TPU, and would run well there."""

import functools
import inspect
import re
import warnings
from unittest import mock

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest

import fieldjax
from experiments.benchmarks._core_calls import CALLS, FITTED, inputs
from experiments.benchmarks._timing import float64
from fieldjax.classify import _pool_fit, _training
from fieldjax.learners import _kernel_machine, _learner
from fieldjax.sources import _fields

pytestmark = pytest.mark.usefixtures("light_fits")

HOST_SIDE = {
    "fit_field_model",
    "fit_field_regression",
    "image_features",
    "load",
    "load_vowels",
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
        "_run_on_batch": _fields,
        "_score_chunk": _learner,
        "_fit_machine": _kernel_machine,
        "_fit_log_weights": _pool_fit,
        "fit_blend": _training,
    }
    for name, module in programs.items():
        spy = mock.Mock(wraps=getattr(module, name))
        spy.for_rows = lambda _, spy=spy: spy
        monkeypatch.setattr(module, name, spy)
    x, groups = DATA.rows[0], np.asarray(DATA.groups)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        model = fitted.__wrapped__(FITTED["classify_field"])
        for method in model.diagnose, model.transform:
            method(x, groups)
        profile = model.profile(x[:32], known=np.where(np.arange(32) < 2, 0, -1))
        model.predict(x, groups, profiles={0: profile})
    stages = {call.args[0]: call for call in _fields._run_on_batch.call_args_list}
    assert len(stages) == 7
    for stage, call in stages.items():
        assert not faults(_fields._run_on_batch._mock_wraps, *call.args, static_argnums=0), stage
    for name, module in list(programs.items())[1:]:
        spy = getattr(module, name)
        call = functools.partial(spy._mock_wraps._plain, **spy.call_args.kwargs)
        assert not faults(call, *spy.call_args.args), name


def test_every_public_function_has_a_call():
    public = {name for name in fieldjax.__all__ if not inspect.isclass(getattr(fieldjax, name))}
    assert public - HOST_SIDE <= {word for name in CALLS for word in name.split(", ")}


def test_faults_are_seen():
    x = np.ones((2, 2), np.float32)
    assert faults(lambda x: x @ x, x) == ["unpinned product"]
    with float64():
        assert faults(lambda x: x.astype(jnp.float64), x) == ["float64"]
    with pytest.raises((NotImplementedError, ValueError), match="callback"):  # export refuses these
        faults(lambda x: jax.pure_callback(np.sin, jax.ShapeDtypeStruct(x.shape, x.dtype), x), x)
