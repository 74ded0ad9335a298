"""Every public core function works inside a caller's `jit` and `vmap`, and has the right gradient.

The gradients are compared with central differences in float64, whose steps cross no kink.
"""

import functools
import inspect
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fieldjax
from experiments.benchmarks._timing import float64
from fieldjax import Kernel, Mqdf, NearestMean
from tests.devices.test_accelerators import HOST_SIDE, faults

RANDOM = np.random.default_rng(0)
Y, FIELD = np.arange(24) % 3, np.arange(24) // 12
MEANS = RANDOM.random((3, 4))
X, OTHER = 1 + MEANS[Y] + 0.3 * RANDOM.normal(size=(2, 24, 4)).clip(-2, 2)
NCM = NearestMean(1 + MEANS, np.ones(3))
STEP = 1e-6
THREE_ROUNDS = functools.partial(fieldjax.fit_fbm, max_iter=3)


def penalties(x):
    """They depend on the rows, so that one gradient covers both."""
    return {"beta": 0.1 * x[0, 0], "gamma": 0.2 * x[1, 1]}


def kernel(x):
    return Kernel(a=0.5 * x[0, 0], b=0.8 * x[1, 1], rho=0.5 * x[2, 2])


def fbm(model, x, fields=2, solver=THREE_ROUNDS):
    rows, labels = x.reshape(fields, -1, 4), Y.reshape(fields, -1)
    (model, styles), info = solver(model, rows, labels, **penalties(x))
    return model.log_density(X), styles.matrix, styles.shift, info.objective


def by_class(x):
    return x.reshape(8, 3, 4).swapaxes(0, 1)


def style_prior(x):
    return fieldjax.fit_style_prior(x, Y, FIELD, 3, 2)


def projector(subspace):
    return jnp.matmul(subspace.axes, subspace.axes.T, precision="highest")  # signs are arbitrary


@functools.cache
def released(path):
    return fieldjax.load(Path(__file__).parents[1] / path).model_


def classifier():
    return released("storage/released/v5-FieldClassifier.fieldjax")


def vowels(x):
    return fieldjax.load_vowels()[0][528:552] + 0.1 * jnp.tile(x, 3)[:, :10]


def evidence(x):
    return jax.nn.log_softmax(jnp.tile(x, 3)[:, :11] + 2 * np.eye(11)[np.arange(24) % 11])


def classified(x):
    return jnp.exp(fieldjax.classify_field(classifier(), vowels(x), evidence=evidence(x))[0])


def regressed(x):
    model, known = released("regress/released/v5.fieldjax"), jnp.where(Y == 0, 30 * x[:, 1], np.nan)
    return fieldjax.regress_field(model, x - 1, known=known, evidence=30 * x[:, 0])[0]


def streamed(x):
    state = fieldjax.open_stream(classifier())
    return fieldjax.stream_step(classifier(), state, vowels(x), evidence=evidence(x))[1]


def learned(x):
    return fieldjax.learn_kernels(jax.random.key(0), by_class(x), reference=0, steps=2)[0].kernels


# Each maps rows to a pytree of arrays, and is named after the functions that it calls.
DIFFERENTIABLE = {
    "solve_snt": lambda x: fieldjax.solve_snt(x, MEANS[Y], **penalties(x)).matrix,
    "NearestMean": lambda x: NearestMean.fit(x, Y, 3).log_density(X),
    "Mqdf": lambda x: Mqdf.fit(x, Y, 3, 2, smoothing=x[0, 0]).log_density(X),
    "Mqdf, with fewer rows than axes": lambda x: Mqdf.fit(x[:6], Y[:6], 3, 3).targets(OTHER, Y),
    "fit_fbm": lambda x: fbm(NearestMean.fit(x, Y, 3), x),
    "fit_fbm, on short fields": lambda x: fbm(NCM, x, fields=8),
    "fit_fbm, Mqdf": lambda x: fbm(Mqdf.fit(x, Y, 3, 2), x),
    "fbm_round": lambda x: fbm(NCM, x, solver=fieldjax.fbm_round),
    "tbr": lambda x: fieldjax.tbr(NCM, x, **penalties(x))[0].rows,
    "tbr_step": lambda x: fieldjax.tbr_step(NCM, x, Y, **penalties(x))[0].rows,
    "fit_style_prior": lambda x: (prior := style_prior(x)).marginal(prior.embed(X)),
    "adapt_field": lambda x: fieldjax.adapt_field(style_prior(X), x)[0].log_posterior,
    "classify_field": classified,
    "regress_field": regressed,
    "kernel_sum": lambda x: fieldjax.kernel_sum(x, X + 0.01, kernel(x)),
    "csc_scores": lambda x: jnp.exp(fieldjax.csc_scores(x, by_class(OTHER), kernel(x), 0)[1]),
    "csc_predict": lambda x: fieldjax.csc_predict(x, by_class(OTHER), kernel(x), 0)[1],
    "leave_one_out_loss": lambda x: fieldjax.leave_one_out_loss(kernel(x), by_class(x), 0),
    "learn_kernels": learned,
    "derivative_histogram": lambda x: fieldjax.derivative_histogram(60 * x),
    "colour_histogram": lambda x: fieldjax.colour_histogram(90 * x.reshape(8, 4, 3)),
    "fit_pca": lambda x: projector(fieldjax.fit_pca(x, 2)),
    "fit_fda": lambda x: projector(fieldjax.fit_fda(x, Y, 3, 2)),
}
LABELS = {
    "bdr": lambda x: fieldjax.bdr(NCM, x),
    "vdr": lambda x: fieldjax.vdr(*fieldjax.fbm_round(NCM, X[None], Y[None], beta=0.1)[0], x),
    "open_stream, stream_step": streamed,
}


def as_loss(call):
    """A fixed random combination of all that `call` returns."""

    def loss(x):
        values = jnp.concatenate([jnp.ravel(a) for a in jax.tree.leaves(call(x))])
        return jnp.sum(values * np.random.default_rng(1).normal(size=len(values)))

    return loss


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_the_gradient_under_jit_and_vmap_is_that_of_central_differences(name):
    loss, direction = as_loss(DIFFERENTIABLE[name]), np.random.default_rng(2).normal(size=X.shape)
    with float64():
        points = np.stack([X, X + STEP * direction, X - STEP * direction])
        values, slopes = jax.device_get(jax.jit(jax.vmap(jax.value_and_grad(loss)))(points))
        assert float(jax.jit(loss)(X)) == pytest.approx(values[0], rel=1e-6)
    expected = (values[1] - values[2]) / (2 * STEP)
    assert abs(expected) > 1e-4
    assert np.vdot(slopes[0], direction) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("name", LABELS)
def test_labels_are_the_same_under_jit_and_vmap(name):
    call, batch = LABELS[name], np.float32([X, 3 - OTHER])
    np.testing.assert_array_equal(jax.jit(jax.vmap(call))(batch), [call(x) for x in batch])


def test_rounds_of_fbm_may_be_traced_and_run_in_forward_mode():
    def objective(beta, rounds):
        fields, labels = np.float32(X).reshape(2, 12, 4), Y.reshape(2, 12)
        return fieldjax.fit_fbm(NCM, fields, labels, beta=beta, max_iter=rounds)[1].objective

    rounds = np.array([1, 20, 300])
    backward, forward = (
        jax.jit(jax.vmap(slope(objective), (None, 0)))(0.5, rounds)
        for slope in (jax.grad, jax.jacfwd)
    )
    assert backward[0] != backward[1] and np.isnan(backward[2])  # past the documented limit
    np.testing.assert_allclose(backward, forward, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_the_gradient_has_no_unpinned_product(name):
    assert not faults(jax.grad(as_loss(DIFFERENTIABLE[name])), np.float32(X))


def test_every_public_function_has_a_call():
    public = {name for name in fieldjax.__all__ if not inspect.isclass(getattr(fieldjax, name))}
    called = {word for name in DIFFERENTIABLE | LABELS for word in name.split(", ")}
    assert public - HOST_SIDE <= called
