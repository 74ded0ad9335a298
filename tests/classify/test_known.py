import numpy as np
import pytest
from scipy.special import log_softmax, softmax

from fieldjax.classify import _known
from fieldjax.classify._known import (
    correct_near_known,
    fit_locality,
    row_correlations,
    worth_labelling,
)


def test_the_correction_is_the_mean_of_a_gaussian_process():
    random = np.random.default_rng(0)
    z, log_p = random.normal(size=(12, 2)), log_softmax(0.3 * random.normal(size=(12, 3)), 1)
    known = np.array([0, 1, 2, 0] + 8 * [-1])
    p = softmax(log_p / _known._TEMPERATURE, 1)
    size = np.sqrt(1 + _known._LEAST_VARIANCE - (p**2).sum(1))
    covariance = np.outer(size, size) * (0.3 * row_correlations(z) + 0.7 * np.eye(12))
    residuals = np.eye(3)[known[:4]] - p[:4]
    expected = p[4:] + covariance[4:, :4] @ np.linalg.solve(covariance[:4, :4], residuals)
    found = correct_near_known(
        np.float32(log_p),
        z=np.float32(z),
        known=known,
        weights=np.ones(12),
        locality=np.float32(0.3),
    )
    np.testing.assert_allclose(softmax(found[4:] / _known._TEMPERATURE, 1), expected, atol=1e-5)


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
