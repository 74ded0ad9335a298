import numpy as np
import pytest
from scipy.stats import multivariate_normal

from fieldjax import Mqdf, NearestMean, bdr

random = np.random.default_rng(0)
y = random.permutation(np.repeat([0, 1, 2], [400, 60, 25]))
x = np.einsum("nd,nde->ne", random.normal(size=(485, 6)), random.normal(size=(3, 6, 6))[y])
x += 100 + random.normal(size=(3, 6))[y]
means = [x[y == c].mean(0) for c in range(3)]
spectra = [np.linalg.eigh(np.cov(x[y == c].T, bias=True)) for c in range(3)]


def test_log_density_is_a_gaussian_with_the_minor_variances_replaced():
    counts = np.bincount(y)
    off_axes = sum(n * values[:4].sum() for n, (values, _) in zip(counts, spectra, strict=True))
    minor = off_axes / (4 * (counts - 3).sum())
    expected = []
    for mean, (values, vectors) in zip(means, spectra, strict=True):
        covariance = vectors * np.append([minor] * 4, values[4:]) @ vectors.T
        expected.append(multivariate_normal(mean, covariance).logpdf(x) + 3 * np.log(2 * np.pi))
    found = Mqdf.fit(x, y, 3, n_axes=2).log_density(x)
    np.testing.assert_allclose(found, np.transpose(expected), rtol=3e-3)


@pytest.mark.parametrize("delta", [0.0, 0.5, 100.0])
def test_targets_are_the_clipped_projection(delta):
    found = Mqdf.fit(x, y, 3, n_axes=2, delta=delta).targets(x, y)
    for c, (values, vectors) in enumerate(spectra):
        reach, axes = delta * np.sqrt(values[4:]), vectors[:, 4:]
        expected = means[c] + np.clip((x[y == c] - means[c]) @ axes, -reach, reach) @ axes.T
        np.testing.assert_allclose(found[y == c], expected, atol=1e-3)


@pytest.mark.parametrize("n_axes", [0, 2, 9])
def test_degenerate_classes_are_finite_and_absent_ones_never_win(n_axes):
    rows = np.array([[0, 0, 0], [1, 1, 1], [2, 2, 2], [9, 0, 0]], float)
    model = Mqdf.fit(rows, np.array([0, 0, 0, 2]), 3, n_axes)
    assert np.isfinite(model.log_density(rows)[:, [0, 2]]).all()
    assert bdr(model, rows).tolist() == [0, 0, 0, 2]


@pytest.mark.parametrize("stray", [-1, 2])
def test_a_class_model_refuses_labels_outside_its_classes(stray):
    x, y = np.eye(3), np.array([0, 1, stray])
    with pytest.raises(ValueError, match=f"from 0 to 1, and has {stray}"):
        NearestMean.fit(x, y, 2)
    with pytest.raises(ValueError, match="from 0 to 1"):
        Mqdf.fit(x, y, 2, 1)
    assert NearestMean.fit(x, y, 2, np.array([1, 1, 0])).counts.tolist() == [1, 1]
