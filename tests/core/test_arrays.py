"""NumPy's side of `xp`, against JAX's."""

import chex
import jax
import numpy as np
import pytest

from fieldjax.core import _on_jax, _on_numpy
from fieldjax.core._arrays import in_numpy, numpy_if, xp

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(5, 7, 3)).astype("f4")
PLACES = RANDOM.integers(7, size=(5, 4))
POSITIVE = X[0].T @ X[0]

CALLS = {
    "softmax": lambda: xp.softmax(50 * X),
    "log_softmax": lambda: xp.log_softmax(50 * X),
    "sigmoid": lambda: xp.sigmoid(100 * X),
    "one_hot": lambda: xp.one_hot(PLACES - 1, 5, dtype="f4"),
    "segment_sum": lambda: xp.segment_sum(X, np.array([0, 2, 2, 9, 0]), 4),
    "top_k": lambda: tuple(xp.top_k(abs(X).round(), 2)),
    "eigh": lambda: xp.eigh(X.mT @ X)[0],
    "inverse_root": lambda: xp.inverse_root(POSITIVE),
    "solve_positive": lambda: xp.solve_positive(POSITIVE.copy(), abs(X[0, 0]), X[1].T),
    "own_at": lambda: xp.over_fields(xp.own_at)(X, PLACES),
    "scan": lambda: xp.scan(lambda total, x: (total + x, total), X[0], X),
}


@pytest.mark.parametrize("name", CALLS)
def test_numpy_gives_what_jax_gives(name):
    with numpy_if(True):
        found = CALLS[name]()
    assert all(type(a) is np.ndarray and a.dtype != float for a in jax.tree.leaves(found))
    chex.assert_trees_all_close(found, CALLS[name](), atol=1e-5, rtol=1e-5)


def test_each_field_of_a_batch_loops_for_as_long_as_it_needs():
    def steps_to_one(n):
        def collatz(_, state):
            n, steps = state
            return xp.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), steps + 1

        return xp.while_loop(lambda _, state: state[0] > 1, collatz, None, (n, 0 * n))[1]

    for is_small in True, False:
        with numpy_if(is_small):
            found = xp.over_fields(steps_to_one)(np.array([6, 1, 27, 2, 7]))
        np.testing.assert_array_equal(found, [8, 0, 111, 1, 16])


def test_a_bad_matrix_gives_nan_and_spoils_no_other():
    with np.errstate(invalid="ignore"):
        values, _ = _on_numpy.eigh(np.stack([POSITIVE, POSITIVE * np.inf]))
    np.testing.assert_allclose(values[0], np.linalg.eigvalsh(POSITIVE), rtol=1e-5)
    assert np.isnan(values[1]).all()
    assert np.isnan(_on_numpy.inverse_root(-POSITIVE)).all()
    assert np.isnan(_on_numpy.solve_positive(-POSITIVE, 0, POSITIVE)).all()


def test_both_sides_have_the_same_functions():
    def names(module):
        return {k for k, v in vars(module).items() if callable(v) and k[0].islower()}

    assert names(_on_jax) - names(_on_numpy) == {"partial", "one_by_one_on_cpu"}
    assert names(_on_numpy) <= names(_on_jax)


def test_a_chosen_device_is_used_for_small_jobs_too():
    with jax.default_device(jax.devices()[0]), numpy_if(True):
        assert not in_numpy()
