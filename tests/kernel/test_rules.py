import dataclasses

import jax
import numpy as np
import pytest

from fieldjax import Kernel, Status, csc_scores, learn_kernels
from fieldjax.kernel._learning import _held_out_logits
from fieldjax.kernel._rules import UniformModel, uniform_logits

SIZES = np.array([6, 2, 4, 1, 5])


@pytest.fixture(scope="module")
def model():
    """Classes of different sizes, each with its own kernel."""
    rng = np.random.default_rng(0)
    prototypes = rng.normal(size=(5, 1, 3)) + 0.5 * rng.normal(size=(5, 6, 3))
    kernels = Kernel(*rng.uniform([0.5, 0.8, 0.5], [1, 2, 2], (5, 3)).T.astype("f4"))
    mask = np.arange(6) < SIZES[:, None]
    return UniformModel(prototypes.astype("f4"), mask, kernels, None, np.array(2), np.float32(1))


@pytest.fixture(scope="module")
def x():
    return np.random.default_rng(1).normal(size=(200, 3)).astype("f4")


def equation_18(x, model, narrowing=1):
    def mean(k, j):
        a, b, rho = (np.longdouble(values[k]) for values in jax.tree.leaves(model.kernels))
        u, v = (np.sign(z) * np.abs(z) ** a for z in (x, model.prototypes[j][model.mask[j]]))
        return np.exp(-2 * narrowing * rho * (np.abs(u[:, None] - v) ** b).sum(-1)).mean(1)

    return np.stack([mean(k, k) - mean(k, model.reference) for k in range(5)], 1)


@pytest.mark.parametrize("narrowing", [1, 8])
def test_scores_are_equation_18_also_below_float32(model, x, narrowing):
    kernels = dataclasses.replace(model.kernels, rho=narrowing * model.kernels.rho)
    sign, size = csc_scores(x, model.prototypes, kernels, model.reference, model.mask)
    expected = equation_18(x, model, narrowing)
    assert narrowing == 1 or np.abs(expected[expected != 0]).min() < 1e-50
    np.testing.assert_allclose(
        np.asarray(sign) * np.exp(np.asarray(size, float)), expected, rtol=5e-3
    )


def test_logits_have_the_winner_of_equation_18(model, x):
    winners = equation_18(x, model).argmax(1)
    assert len(set(winners)) == 5
    np.testing.assert_array_equal(uniform_logits(model, x).argmax(1), winners)


def test_with_one_kernel_equation_18_is_equation_8(model, x):
    shared = dataclasses.replace(model, kernels=jax.tree.map(np.ones_like, model.kernels))
    csc, sgmrf = (
        jax.nn.softmax(uniform_logits(dataclasses.replace(shared, reference=reference), x))
        for reference in (model.reference, None)
    )
    np.testing.assert_allclose(csc, sgmrf, atol=1e-5)


def test_a_full_shortlist_is_the_exact_rule(model, x):
    cascade = uniform_logits(dataclasses.replace(model, shortlist=5), x)
    np.testing.assert_allclose(cascade, uniform_logits(model, x), rtol=1e-4, atol=1e-4)


def test_a_held_out_prototype_is_scored_by_the_others(model):
    logits = jax.jit(_held_out_logits)(model, np.array([13]), np.arange(5)[None])
    without = dataclasses.replace(model, mask=model.mask & (np.arange(30) != 13).reshape(5, 6))
    np.testing.assert_allclose(logits, uniform_logits(without, model.prototypes[2, 1:2]), atol=1e-4)


@pytest.mark.slow
def test_learning_ignores_padding_and_lowers_b_for_heavy_tails():
    rng = np.random.default_rng(0)
    noise = np.stack([rng.normal(size=(4, 40, 12)), 0.5 * rng.standard_cauchy((4, 40, 12))])
    rows = (0.7 * rng.normal(size=(4, 1, 12)) + noise).astype("f4")
    rows[:, :, 36:] = np.nan
    mask = np.isfinite(rows[0, ..., 0])
    key = jax.random.key(0)
    models, info = jax.vmap(lambda rows: learn_kernels(key, rows, mask, steps=30))(rows)
    assert (info.status == Status.OK).all()
    normal, heavy = models.kernels.b.mean(1)
    assert heavy < 1 < normal
    assert (models.kernels.rho.std(1) > 0).all()
