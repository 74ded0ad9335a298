import jax
import numpy as np
import pytest

from fieldjax.core._linalg import eigh


@pytest.mark.parametrize("n", [1, 2, 7, 12])
def test_a_large_batch_of_small_matrices_has_the_eigenvalues_of_numpy(n):
    random = np.random.default_rng(n)
    roots = random.normal(size=(2, 64, n, n)) * np.exp(2 * random.normal(size=(2, 64, 1, n)))
    matrices = roots @ roots.mT
    matrices[0, :5] = (
        0 * np.eye(n),
        np.eye(n),
        np.ones((n, n)),
        *np.multiply.outer([1e-25, 1e25], matrices[1, 0]),
    )
    values, vectors = (np.asarray(a, float) for a in jax.jit(eigh)(np.float32(matrices)))
    scale = abs(matrices).max((2, 3), keepdims=True) + 1e-300
    assert (abs(np.sort(values) - np.linalg.eigvalsh(matrices)) / scale[..., 0]).max() < 1e-5 * n
    assert (abs(vectors * values[..., None, :] @ vectors.mT - matrices) / scale).max() < 1e-5
    assert abs(vectors @ vectors.mT - np.eye(n)).max() < 1e-5


def test_a_matrix_that_is_not_finite_neither_hangs_nor_spoils_its_batch():
    matrices = np.tile(np.float32([[2, 1, 0], [1, 2, 0], [0, 0, 5]]), (64, 1, 1))
    matrices[0, 0, 0], matrices[1] = np.nan, np.inf
    values = np.sort(jax.jit(eigh)(matrices)[0])
    assert not np.isfinite(values[:2]).all(1).any()
    np.testing.assert_allclose(values[2:], np.tile([1, 3, 5], (62, 1)), 1e-5)
