import itertools

import jax
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

from fieldjax import Field, FixedMix, FreeMix
from fieldjax.classify._field import AllClasses
from fieldjax.classify._markov import autocorrelation, comes_in_runs, fit_affinity, forward_backward
from fieldjax.sources._order import links_of


@pytest.mark.parametrize("blocks", [1, 3])
def test_forward_backward_is_the_sum_over_all_paths(blocks):
    random, links = np.random.default_rng(0), np.array([0, 1, 1, 0.4, 1, 0, 1])
    transitions, mix = random.dirichlet(np.ones(3), 3), np.array([0.5, 0.3, 0.2])
    emissions, expected = random.random((7, 3)), np.zeros((7, 3))
    for path in map(np.array, itertools.product(range(3), repeat=7)):
        steps = links * transitions[np.roll(path, 1), path] + (1 - links) * mix[path]
        expected[np.arange(7), path] += np.prod(steps * emissions[np.arange(7), path])
    edges = np.ones((2, blocks, 3), "f4")
    for _ in range(blocks):
        ratios, edges = jax.jit(forward_backward)(transitions, mix, emissions, links, edges)
    found = np.array(ratios * emissions * mix)
    np.testing.assert_allclose(
        found / found.sum(1)[:, None], expected / expected[0].sum(), atol=1e-5
    )


def test_a_long_gap_and_a_new_field_break_the_chain_but_a_tie_does_not():
    time = np.array([0, 1, 1, 2, 50, 51, 0, 100, 200, 7])
    field = np.array([0] * 6 + [1] * 3 + [2])
    assert links_of(time, field).tolist() == [0, 1, 1, 1, 0, 1, 0, 1, 1, 0]


def test_fields_with_mixes_of_their_own_are_not_mistaken_for_order():
    random, field = np.random.default_rng(0), np.arange(4).repeat(5000)
    y = np.where(random.random(20_000) < 0.8, field % 3, random.integers(3, size=20_000))
    affinity = fit_affinity(y, field, links_of(np.arange(20_000), field), 3)
    np.testing.assert_allclose(affinity, 1, atol=0.1)
    assert not comes_in_runs(y, field)


def test_a_script_leaves_every_change_possible():
    y, field = np.arange(3000) // 50 % 3, np.zeros(3000, int)
    affinity = fit_affinity(y, field, links_of(np.arange(3000), field), 3)
    assert (
        affinity[0, 0] > 50 * affinity[0, 1]
        and 5 * affinity[0, 2] > affinity[0, 1] > affinity[0, 2]
    )
    assert comes_in_runs(y, field) and not comes_in_runs(np.sort(y), field)


def test_shuffled_rows_show_no_order():
    p, ones = np.eye(3)[np.arange(900) // 30 % 3], np.ones(900)
    assert autocorrelation(p, ones, ones) > 0.85
    assert autocorrelation(np.random.default_rng(0).permutation(p), ones, ones) < 0.05


def plain_field(rows, classes):
    ones, earlier = jax.numpy.ones(rows), jax.numpy.zeros(classes)
    return Field(None, None, ones, ones, -ones, 0 * ones, earlier, None, AllClasses())


def test_the_fixed_mix_is_the_nearest_labelling_with_that_mix():
    logits, mix = np.random.default_rng(0).normal(size=(40, 3)), np.array([0.5, 0.3, 0.2])
    prior, field = FixedMix(mix, 0.0), plain_field(40, 3)
    state, _ = prior.step(prior.init(field), field, logits, None)
    _, bias = prior.step(state, field, logits, None)  # each step goes on from the last
    dual = minimize(lambda b: logsumexp(logits + b, 1).mean() - mix @ b, np.zeros(3))
    np.testing.assert_allclose(softmax(logits + bias, 1), softmax(logits + dual.x, 1), atol=1e-3)


def test_the_free_mix_is_the_dirichlet_prediction_from_the_other_rows():
    y, mix = np.array([0, 0, 0, 1, 0]), np.array([0.5, 0.3, 0.2])
    _, bias = FreeMix(mix, np.float32(2)).step((), plain_field(5, 3), None, np.eye(3)[y])
    expected = [(np.bincount(np.delete(y, i), minlength=3) + 2 * mix) / 6 for i in range(5)]
    np.testing.assert_allclose(softmax(np.log(mix) + bias, 1), expected, atol=1e-5)
