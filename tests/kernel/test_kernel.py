import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import logsumexp

from fieldjax import Kernel, kernel_sum


def log_sums(x, prototypes, a, b, rho):
    u, v = (np.sign(z) * np.abs(z, dtype=float) ** a for z in (x, prototypes))
    return logsumexp(-2 * rho * (np.abs(u[:, None] - v) ** b).sum(-1), 1)


@pytest.fixture(scope="module")
def histograms():
    """Sparse rows with many ties, two of them equal to a prototype. They take several chunks."""
    counts = np.random.default_rng(0).poisson(0.5, (260, 64)).astype(np.float32) / 32
    return counts[:102], counts[100:]


@pytest.mark.parametrize(
    ("a", "b", "rho"), [(0.5, 1.3, 2), (1, 2, 9), (0.3, 1, 0.1), (0.7, 0.1, 0.1)]
)
@pytest.mark.parametrize("traced", [False, True])
def test_matches_float64(histograms, a, b, rho, traced):
    x, prototypes = (rows * np.resize([1, -1], 64) for rows in histograms)
    sums = (jax.jit(kernel_sum) if traced else kernel_sum)(x, prototypes, Kernel(a, b, rho))
    np.testing.assert_allclose(sums, np.exp(log_sums(x, prototypes, a, b, rho)), rtol=1e-3)


def test_a_common_offset_does_not_cancel_in_the_matrix_product():
    x, prototypes = np.random.default_rng(0).standard_normal((2, 50, 8), np.float32) + 1000
    expected = np.exp(log_sums(x, prototypes, 1, 2, 0.5))
    np.testing.assert_allclose(kernel_sum(x, prototypes, Kernel(1, 2, 0.5)), expected, rtol=1e-3)


def test_the_log_outlives_underflow(histograms):
    x, prototypes = histograms[0][:100], histograms[1]
    kernel = Kernel(0.5, 1.3, 1e3)
    assert not kernel_sum(x, prototypes, kernel).any()
    expected = log_sums(x, prototypes, 0.5, 1.3, 1e3)
    np.testing.assert_allclose(kernel_sum(x, prototypes, kernel, log=True), expected, rtol=1e-5)


@pytest.mark.parametrize("at", [(0.5, 1.3, 0.5), (1.0, 2.0, 3.0), (0.4, 0.2, 0.05)])
def test_gradients_are_right_at_zeros_and_ties(histograms, at):
    gradient = jax.grad(lambda kernel: kernel_sum(*histograms, kernel, log=True).sum())(Kernel(*at))
    expected = [
        (log_sums(*histograms, *(at + step)) - log_sums(*histograms, *(at - step))).sum() / 2e-6
        for step in 1e-6 * np.eye(3)
    ]
    np.testing.assert_allclose(jax.tree.leaves(gradient), expected, rtol=1e-3)


@pytest.mark.parametrize("b", [1.0, 2.0])
def test_fast_paths_have_the_general_gradient_in_the_rows(histograms, b):
    def gradient(b):
        total = lambda x: kernel_sum(x, histograms[1], Kernel(1.0, b, 0.3)).sum()  # noqa: E731
        return jax.grad(total)(histograms[0][:4])

    np.testing.assert_allclose(gradient(b), jax.jit(gradient)(b), rtol=1e-3, atol=1e-3)


def test_vmap_over_kernels(histograms):
    b = jnp.array([0.8, 2.0])
    sums = jax.vmap(lambda b: kernel_sum(*histograms, Kernel(0.5, b, 0.2), log=True))(b)
    expected = [log_sums(*histograms, 0.5, one, 0.2) for one in (0.8, 2)]
    np.testing.assert_allclose(sums, expected, atol=1e-3)


@pytest.mark.parametrize("b", [1.3, 1, 2])
def test_neither_pass_holds_all_the_terms(b):
    def total(x, prototypes, a):
        return kernel_sum(x, prototypes, Kernel(a, b, 1.0)).sum()

    rows = jax.ShapeDtypeStruct((20_000, 256), jnp.float32)
    both = jax.jit(jax.value_and_grad(total, (0, 1, 2)))
    assert both.lower(rows, rows, 0.5).compile().memory_analysis().temp_size_in_bytes < 5e8


@pytest.mark.parametrize("name", ["a", "b", "rho"])
def test_a_kernel_must_be_positive(histograms, name):
    with pytest.raises(ValueError, match=f"{name} must be positive"):
        kernel_sum(*histograms, Kernel(**{name: -1.0}))
