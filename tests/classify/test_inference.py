"""One run of inference on a tiny field, against a sum over all its labellings in float64."""

import dataclasses
import itertools
from typing import NamedTuple

import chex
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import gammaln, softmax
from scipy.stats import multivariate_normal

from experiments.benchmarks._timing import float64
from fieldjax import Field, FixedMix, StylePrior, adapt_field
from fieldjax.classify._field import AllClasses
from fieldjax.classify._inference import InferenceConfig, Problem, infer
from fieldjax.classify._style import STUDENT_DOF

ROWS, CLASSES, FEATURES = 6, 3, 2
K = 0.8 + 0.2 * np.eye(CLASSES)  # mostly a shift, and a small move of each class
PRIOR = StylePrior(
    basis=np.eye(FEATURES),
    log_det=0.0,
    means=np.array([[0.0, 0], [5, 0], [0, 5]]),
    spread=np.array([2.0, 1.0]),
    factors=np.linalg.cholesky(K),
    blend=np.array([0.8, 0, 0, 0.2]),
    mix=np.array([0.5, 0.3, 0.2]),
    concentration=3.0,
)
UNKNOWN, ONES = np.full(ROWS, -1), np.ones(ROWS)
seeds = st.integers(0, 2**32 - 1)


def draw(seed):
    """Rows from the prior, their labels, and evidence that is right more often than not."""
    random, y = np.random.default_rng(seed), np.arange(ROWS) % CLASSES
    offsets = PRIOR.factors @ random.normal(size=(CLASSES, FEATURES)) * PRIOR.spread**0.5
    x = (PRIOR.means + offsets)[y] + random.normal(size=(ROWS, FEATURES))
    return x, y, np.log(softmax(np.eye(CLASSES)[y] + random.normal(size=(ROWS, CLASSES)), 1))


def covariance(y, feature):
    """Of one feature of all rows, once the style is integrated out."""
    return PRIOR.spread[feature] * K[np.ix_(y, y)] + np.eye(len(y))


def exact_posterior(x, evidence):
    """Of each row's label, with Gaussian noise and a Dirichlet prior on the mix."""
    labellings, scores = np.array([*itertools.product(range(CLASSES), repeat=ROWS)]), []
    for y in labellings:
        style = sum(
            multivariate_normal.logpdf(x[:, d], PRIOR.means[y, d], covariance(y, d))
            for d in range(FEATURES)
        )
        mix = gammaln(np.bincount(y, minlength=CLASSES) + PRIOR.concentration * PRIOR.mix).sum()
        scores.append(style + mix + (evidence - np.log(PRIOR.mix))[np.arange(ROWS), y].sum())
    return np.tensordot(softmax(scores), np.eye(CLASSES)[labellings], 1)


def predictive(x, y, row, label):
    """The log density of one row in a class, given all others, with Student's tails."""
    others, y = np.arange(len(y)) != row, np.where(np.arange(len(y)) == row, label, y)
    squares = log_det = 0
    for d in range(FEATURES):
        joint, residuals = covariance(y, d), x[:, d] - PRIOR.means[y, d]
        gain = np.linalg.solve(joint[np.ix_(others, others)], joint[others, row])
        variance = joint[row, row] - gain @ joint[others, row]
        squares += (residuals[row] - gain @ residuals[others]) ** 2 / variance
        log_det += np.log(variance)
    return -(log_det + (STUDENT_DOF + FEATURES) * np.log1p(squares / STUDENT_DOF)) / 2


def adapted(x, evidence, weights=ONES, known=UNKNOWN, slack=np.inf, prior=PRIOR):
    found, _ = adapt_field(prior, x, weights, anchor=evidence, known=known, temper=1.0, slack=slack)
    return np.exp(found.log_posterior)


def style_fit(x, labels, votes):
    earlier = np.zeros(CLASSES), np.zeros((CLASSES, FEATURES))
    field = Field(x, labels, votes, votes, UNKNOWN, 0 * ONES, *earlier, AllClasses())
    return jax.jit(StylePrior.fit)(PRIOR, field, labels).log_likelihood


@pytest.mark.parametrize(("x64", "tolerance"), [(False, 1e-4), (True, 1e-9)])
def test_each_row_is_judged_by_the_style_that_the_others_show(x64, tolerance):
    x, y, _ = draw(0)
    with float64(x64):
        found = np.asarray(style_fit(x, np.eye(CLASSES)[y], ONES))
    expected = [predictive(x, y, row, y[row]) for row in range(ROWS)]
    np.testing.assert_allclose(found[np.arange(ROWS), y], expected, atol=tolerance)


def test_a_row_without_a_label_gets_the_exact_density_in_every_class():
    x, y, _ = draw(1)
    found = style_fit(x, np.eye(CLASSES)[y] * (np.arange(ROWS) > 0)[:, None], ONES)[0]
    np.testing.assert_allclose(found, [predictive(x, y, 0, k) for k in range(CLASSES)], atol=1e-4)


def test_the_soft_labels_are_near_the_sum_over_all_labellings():
    """Mean field inference is no exact sum, but it must close most of the gap to one."""
    fields = [draw(seed)[::2] for seed in range(10)]
    exact, found = (np.vstack([f(*field) for field in fields]) for f in (exact_posterior, adapted))
    alone = np.vstack([softmax(e + np.asarray(PRIOR.marginal(x)), 1) for x, e in fields])
    sure = exact.max(1) > 0.8
    assert sure.mean() > 0.8
    np.testing.assert_array_equal(found.argmax(1)[sure], exact.argmax(1)[sure])
    assert np.abs(found - exact).mean() < np.abs(alone - exact).mean() / 2


@pytest.mark.parametrize("slack", [0.0, np.inf])
class TestProperties:
    @given(seeds, st.permutations(range(ROWS)))
    def test_the_order_of_rows_plays_no_part(self, slack, seed, order):
        x, _, evidence = draw(seed)
        found = adapted(x[order], evidence[order], slack=slack)
        np.testing.assert_allclose(found, adapted(x, evidence, slack=slack)[order], atol=1e-3)

    @given(seeds, st.permutations(range(CLASSES)))
    def test_nor_do_the_numbers_of_the_classes(self, slack, seed, order):
        x, _, evidence = draw(seed)
        by_class = {name: getattr(PRIOR, name)[order] for name in ("means", "factors", "mix")}
        prior = dataclasses.replace(PRIOR, **by_class)
        found = adapted(x, evidence[:, order], slack=slack, prior=prior)
        np.testing.assert_allclose(found, adapted(x, evidence, slack=slack)[:, order], atol=1e-3)

    @pytest.mark.parametrize("junk", [0, 1e30, np.nan])
    @given(seeds, st.integers(-1, CLASSES - 1))
    def test_nor_does_padding(self, slack, junk, seed, label):
        x, _, evidence = draw(seed)
        rows, scores = (np.pad(a, [(0, 2), (0, 0)], constant_values=junk) for a in (x, evidence))
        weights, known = np.append(ONES, [0, 0]), np.append(UNKNOWN, [label] * 2)
        found = adapted(rows, scores, weights, known, slack)[:ROWS]
        np.testing.assert_allclose(found, adapted(x, evidence, slack=slack), atol=1e-3)


class TestVariants(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True, with_device=True, without_device=True)
    def test_the_answer_is_the_same(self):
        x, _, evidence = draw(2)

        @self.variant
        def soft_labels(prior, x, evidence):
            found, _ = adapt_field(
                prior, x, ONES, anchor=evidence, known=UNKNOWN, temper=1.0, slack=np.inf
            )
            return found.log_posterior

        found = np.exp(soft_labels(PRIOR, x, evidence))
        chex.assert_trees_all_close(found, adapted(x, evidence), atol=1e-5)


def test_float32_is_enough():
    x, _, evidence = draw(3)
    with float64():
        exact = adapted(x, evidence)
    assert exact.dtype == np.float64
    np.testing.assert_allclose(adapted(x, evidence), exact, atol=1e-4)


def test_the_new_class_has_the_density_of_a_class_whose_mean_is_unknown():
    x, strays, nothing = draw(4)[0], np.float32([1, 1, 1, 0, 0, 0]), np.zeros((ROWS, CLASSES))
    earlier = np.zeros(CLASSES), np.zeros((CLASSES, FEATURES))
    field = Field(x, nothing, ONES, ONES, UNKNOWN, 0 * ONES, *earlier, AllClasses(), strays)
    middle = PRIOR.mix @ PRIOR.means
    breadth = PRIOR.mix @ (PRIOR.means - middle) ** 2 + PRIOR.spread  # K has 1 on its diagonal

    def expected(row):
        others = x[(strays > 0) & (np.arange(ROWS) != row)]
        variance = 1 / (1 / breadth + len(others))
        centre = variance * (middle / breadth + others.sum(0))
        squares = ((x[row] - centre) ** 2 / (1 + variance)).sum()
        return (
            -(np.log1p(variance).sum() + (STUDENT_DOF + FEATURES) * np.log1p(squares / STUDENT_DOF))
            / 2
        )

    found = jax.jit(StylePrior.fit)(PRIOR, field, nothing).log_new
    np.testing.assert_allclose(found, [expected(row) for row in range(ROWS)], atol=1e-4)


@jax.jit
def inferred(x, weights, *priors):
    """With no evidence, and by default under the training mix."""
    evidence, earlier = 0 * x[:, :1] + np.log(PRIOR.mix), (0 * PRIOR.mix, 0 * PRIOR.means)
    field = Field(x, evidence, weights, weights, 0 * weights - 1, weights, *earlier, AllClasses())
    return infer(
        Problem(field, PRIOR, 1.0, priors or (FixedMix(PRIOR.mix, 0.0),), InferenceConfig())
    )


def large_field(shift):
    y = np.repeat(np.arange(CLASSES), [30, 18, 12])
    return PRIOR.means[y] + shift + np.random.default_rng(0).normal(size=(60, FEATURES)), y


def test_a_new_class_is_taken_out_of_the_style_and_the_mix():
    x, y = large_field(0.5)
    new = np.random.default_rng(1).normal([7, 7], 1, (15, FEATURES))
    found = inferred(np.vstack([x, new]), np.ones(75))
    assert np.mean((found.new_odds > 0) == (np.arange(75) >= 60)) > 0.95
    assert np.mean(found.log_posterior[:60].argmax(1) == y) > 0.95


def test_a_large_style_is_not_taken_for_a_new_class():
    x, y = large_field([7, 6])
    found = inferred(np.pad(x, [(0, 15), (0, 0)]), 1.0 * (np.arange(75) < 60))
    assert np.mean(found.new_odds[:60] > 0) < 0.05
    assert np.mean(found.log_posterior[:60].argmax(1) == y) > 0.9


class WithoutLast(NamedTuple):
    penalty: float

    def init(self, field):
        return ()

    def step(self, state, field, logits, labels):
        return state, jax.numpy.where(np.arange(CLASSES) == CLASSES - 1, self.penalty, 0)


def test_a_prior_may_rule_a_class_out_by_any_penalty():
    x = draw(6)[0]
    mild, *harsh = (inferred(x, ONES, WithoutLast(p)) for p in (-200.0, -1e9, -np.inf))
    for found in harsh:
        np.testing.assert_allclose(found.labels, mild.labels, atol=1e-5)


def test_a_small_field_takes_fewer_steps_however_it_is_padded():
    x = draw(5)[0]
    alone = inferred(x, ONES)
    padded = inferred(np.pad(x, [(0, 69), (0, 0)]), np.pad(ONES, (0, 69)))
    assert alone.steps == padded.steps < InferenceConfig().steps / 2
    np.testing.assert_allclose(padded.log_posterior[:ROWS], alone.log_posterior, atol=1e-3)
