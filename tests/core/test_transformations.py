"""Every public core function works inside a caller's `jit`, `vmap`, `lax.map` and `grad`.

Tracing shows that, and costs far less than compiling. Each function's own tests check its values.
"""

import inspect
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fieldjax
from fieldjax import Kernel, NearestMean
from tests.devices.test_accelerators import HOST_SIDE

RANDOM = np.random.default_rng(0)
X, MEANS = (RANDOM.random((rows, 10), np.float32) for rows in (24, 3))
Y, FIELD = np.arange(24) % 3, np.arange(24) // 12
NCM, KERNEL = NearestMean(MEANS, np.ones(3, "f4")), Kernel(1.0, 1.3, 0.1)


def fbm(x):
    return fieldjax.fit_fbm(NCM, x.reshape(2, 12, 10), Y.reshape(2, 12), beta=0.1, max_iter=2)[0]


def style_prior(x):
    return fieldjax.fit_style_prior(x, Y, FIELD, 3, 2)


def regression():
    return fieldjax.load(Path(__file__).parents[1] / "regress/released/v3.fieldjax").model_


def streamed(x, model):
    return fieldjax.stream_step(model, fieldjax.open_stream(model), x)[1]


# Each maps rows, and the flagship's model, to an array. Labels have a gradient of 0.
CALLS = {
    "solve_snt": lambda x, _: fieldjax.solve_snt(x, MEANS[Y]).matrix,
    "fit_fbm": lambda x, _: fbm(x)[0].means,
    "bdr": lambda x, _: fieldjax.bdr(NCM, x),
    "vdr": lambda x, _: fieldjax.vdr(*fbm(X), x),
    "tbr": lambda x, _: fieldjax.tbr(NCM, x, beta=0.1)[0].rows,
    "fit_style_prior": lambda x, _: style_prior(x).means,
    "adapt_field": lambda x, _: fieldjax.adapt_field(style_prior(X), x)[0].log_posterior,
    "classify_field": lambda x, model: fieldjax.classify_field(model, x)[0],
    "open_stream, stream_step": streamed,
    "regress_field": lambda x, _: fieldjax.regress_field(regression(), x[:, :4])[0].mean,
    "kernel_sum": lambda x, _: fieldjax.kernel_sum(x, X, KERNEL),
    "csc_scores": lambda x, _: fieldjax.csc_scores(x, X.reshape(3, 8, 10), KERNEL, 0)[0],
    "learn_kernels": lambda x, _: jax.tree.leaves(
        fieldjax.learn_kernels(jax.random.key(0), x.reshape(3, 8, 10), reference=0, steps=2)[0]
    )[0],
    "derivative_histogram": lambda x, _: fieldjax.derivative_histogram(255 * x),
    "colour_histogram": lambda x, _: fieldjax.colour_histogram(255 * x.reshape(8, 10, 3)),
    "fit_pca": lambda x, _: fieldjax.fit_pca(x, 2).axes,
    "fit_fda": lambda x, _: fieldjax.fit_fda(x, Y, 3, 2).axes,
}


@pytest.mark.parametrize("name", CALLS)
def test_it_can_be_compiled_and_mapped(name, light_classifier):
    def call(x):
        return CALLS[name](x, light_classifier.model_)

    one, batch = jax.eval_shape(jax.jit(call), X), np.stack([X, X])
    for mapped in jax.vmap(call), lambda batch: jax.lax.map(call, batch):
        assert jax.eval_shape(mapped, batch).shape == (2, *one.shape)


TRACED_ROUNDS = pytest.mark.xfail(
    strict=True, raises=ValueError, reason="max_iter is traced, so its loop cannot be run backward"
)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[TRACED_ROUNDS] * (name == "fit_fbm")) for name in CALLS]
)
def test_it_can_be_differentiated(name, light_classifier):
    def loss(x):
        return jnp.sum(CALLS[name](x, light_classifier.model_) * x[0, 0])

    assert jax.eval_shape(jax.grad(loss), X).shape == X.shape


def test_every_public_function_has_a_call():
    public = {name for name in fieldjax.__all__ if not inspect.isclass(getattr(fieldjax, name))}
    assert public - HOST_SIDE == {word for name in CALLS for word in name.split(", ")}
