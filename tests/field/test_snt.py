import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from experiments.benchmarks._timing import float64
from fieldjax import Status, solve_snt
from tests import oracle

seeds = st.integers(0, 2**31)


def pair(seed, rows=20, features=6, offset=0.0):
    return (np.random.default_rng(seed).normal(size=(2, rows, features)) + offset).astype("f4")


def mapped(style, x):
    return x @ np.asarray(style.matrix) + np.asarray(style.shift)


class Variants(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True, with_device=True)
    def test_weights_weigh_every_sum(self):
        (x, s), w = pair(0), np.random.default_rng(1).uniform(0, 3, 20)
        style = self.variant(solve_snt)(x, s, 0.3, 0.7, w)
        matrix, shift, _ = oracle.snt(x, s, 0.3, 0.7, w)
        chex.assert_trees_all_close((style.matrix, style.shift), (matrix, shift), atol=1e-5)


@pytest.mark.parametrize("shape", [(500, 20), (40, 40), (41, 40), (5, 64), (1, 8)])
@pytest.mark.parametrize(("offset", "tolerance"), [(0, 1e-4), (1000, 2e-3)])
def test_float32_is_close_to_float64(shape, offset, tolerance):
    x, s = pair(2, *shape, offset)
    for beta in (1e-6, 1e-3, 0.1, 3.0):
        for gamma in (0.0, 1e-3, 1.0):
            style = solve_snt(x, s, beta, gamma)
            matrix, shift, _ = oracle.snt(x, s, beta, gamma)
            assert style.status == Status.OK
            np.testing.assert_allclose(mapped(style, x), x @ matrix + shift, atol=tolerance, rtol=0)


def test_no_general_optimiser_does_better():
    x, s = pair(3, 12, 3).astype(float)
    beta, gamma = 0.2 * (x**2).sum() / 6, 12 * 0.5 / 2

    def loss(p):
        a, b = p[:9].reshape(3, 3), p[9:]
        return (
            ((x @ a + b - s) ** 2).sum() / 2 + beta * ((a - np.eye(3)) ** 2).sum() + gamma * b @ b
        )

    style = solve_snt(x, s, 0.2, 0.5)
    found = minimize(loss, np.zeros(12)).x
    np.testing.assert_allclose(np.append(style.matrix, style.shift), found, atol=1e-4)


@given(seeds, st.sampled_from([3, 20]))
def test_row_order_and_padding_change_nothing(seed, rows):
    x, s = pair(seed, rows)
    order = np.random.default_rng(seed).permutation(32)
    padded = [np.pad(a, [(0, 32 - rows), (0, 0)], constant_values=np.nan)[order] for a in (x, s)]
    chex.assert_trees_all_close(
        solve_snt(*padded, 0.1, 0.2, order < rows), solve_snt(x, s, 0.1, 0.2), atol=1e-4
    )


@given(seeds, st.sampled_from([1e9, np.inf]))
def test_huge_penalties_give_the_identity(seed, penalty):
    style = solve_snt(*pair(seed), penalty, penalty)
    assert style.status == Status.OK
    chex.assert_trees_all_close((style.matrix, style.shift), (np.eye(6), np.zeros(6)), atol=1e-6)


@pytest.mark.parametrize("rows", [3, 20])
def test_a_singular_problem_has_a_status(rows):
    x, s = pair(4, rows)
    x[:, 1] = 2 * x[:, 0]
    style = solve_snt(x, s, beta=0.0)
    assert style.status == Status.SINGULAR
    np.testing.assert_array_equal(style(x), x)


def test_nan_has_a_status():
    x, s = pair(5)
    s[3, 2] = np.nan
    assert solve_snt(x, s).status == solve_snt(s, x).status == Status.NOT_FINITE


def test_a_sweep_is_a_vmap_and_has_gradients():
    x, s = pair(6)

    def shift(beta):
        return solve_snt(x, s, beta).shift[0]

    betas = jnp.array([0.1, 1.0])
    values, slopes = jax.vmap(jax.value_and_grad(shift))(betas)
    for beta, value, slope in zip(betas.tolist(), values, slopes, strict=True):
        low, high = (oracle.snt(x, s, beta + h, 0)[1][0] for h in (-1e-6, 1e-6))
        np.testing.assert_allclose([value, slope], [low, (high - low) / 2e-6], atol=1e-4)


def test_float64_where_enabled():
    x, s = pair(7).astype(float)
    with float64():
        matrix = np.asarray(solve_snt(x, s).matrix)
    np.testing.assert_allclose(matrix, oracle.snt(x, s, 0.1, 0)[0], atol=1e-12)
