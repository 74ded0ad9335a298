import jax
import numpy as np
import pytest
from scipy.special import log_softmax

from fieldjax.classify._known import (
    correct_near_known,
    fit_locality,
    row_correlations,
    worth_labelling,
)

Y = np.arange(240) % 3
X = 20 * np.eye(3)[Y] + np.random.default_rng(0).normal(size=(240, 3))


def corrected(log_p, known):
    arguments = {"x": X, "known": known, "weights": np.ones(240), "locality": 0.15}
    return np.exp(jax.jit(correct_near_known)(log_p, **arguments))


def sure_of(labels):
    return log_softmax(12 * np.eye(3)[labels], 1)


@pytest.mark.parametrize("count", [6, 150])
def test_labels_overrule_a_model_that_is_sure_and_wrong(count):
    p = corrected(sure_of((Y + 1) % 3), np.where(np.arange(240) < count, Y, -1))
    assert p[np.arange(240), Y].min() > 0.8


def test_one_wrong_label_does_not_overrule_a_model_that_is_right():
    known = np.where(np.arange(240) < 12, Y, -1)
    known[0] = 1
    assert (corrected(sure_of(Y), known).argmax(1) == Y)[12:].mean() > 0.97


@pytest.mark.parametrize("shown", [[0], [0, 1]])
def test_classes_without_labels_keep_their_rows(shown):
    p = corrected(sure_of(Y), np.where(np.isin(Y, shown) & (np.arange(240) < 60), Y, -1))
    assert p[np.arange(240), Y].min() > 0.9


@pytest.mark.parametrize(("clumps", "least", "most"), [(True, 0.7, 0.9), (False, 0.0, 0.1)])
def test_locality_tells_errors_in_clumps_from_tosses(clumps, least, most):
    random, fields = np.random.default_rng(0), []
    for _ in range(10):
        clump = random.integers(8, size=100)
        z = 5 * random.normal(size=(8, 4))[clump] + 0.1 * random.normal(size=(100, 4))
        y = random.integers(2, size=8)[clump] if clumps else random.integers(2, size=100)
        fields.append((z, np.full((100, 2), np.log(0.5)), y))
    assert least <= fit_locality(fields) <= most


def test_suggestions_go_to_each_doubtful_clump_that_has_no_label():
    clump = np.repeat(np.arange(4), [20, 20, 10, 40])
    covariance = row_correlations(np.c_[30.0 * clump, np.linspace(0, 0.1, len(clump))])
    errors = np.where(clump == 3, 0.001, 0.5)
    assert sorted(clump[worth_labelling(covariance, errors, 0, 3)]) == [0, 1, 2]
    assert sorted(clump[worth_labelling(covariance, errors, 3, 2)]) == [1, 2]
