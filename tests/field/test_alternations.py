from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fieldjax import NearestMean, Status, bdr, fit_fbm, tbr, vdr
from tests import oracle

seeds = st.integers(0, 2**31)


def plain(x, y):
    return NearestMean.fit(x.reshape(-1, x.shape[-1]), y.ravel(), 3)


class Variants(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_fbm_matches_the_oracle(self):
        x, y = oracle.styled(0)
        (model, styles), info = self.variant(fit_fbm)(
            plain(x, y), x, y, beta=0.05, gamma=0.3, max_iter=3
        )
        flat = x.reshape(-1, 5), y.ravel(), np.repeat(np.arange(4), 30)
        np.testing.assert_allclose(model.means, oracle.fbm(*flat, 0.05, 0.3, 3), atol=1e-4)
        before = oracle.fbm(*flat, 0.05, 0.3, 2)
        matrices, _, losses = zip(
            *(oracle.snt(x[f], before[y[f]], 0.05, 0.3) for f in range(4)), strict=True
        )
        np.testing.assert_allclose(styles.matrix, matrices, atol=1e-4)
        np.testing.assert_allclose(info.objective, sum(losses), rtol=1e-4)
        assert (info.steps, info.status) == (3, Status.OK)


@given(seeds, st.sampled_from([4, 30]), st.sampled_from([0.0, 0.5]))
def test_tbr_matches_the_oracle_under_vmap(seed, rows, gamma):
    x, y = oracle.styled(seed, rows=rows, spread=1.0)
    model = plain(x, y)
    found, info = jax.vmap(lambda x: tbr(model, x, beta=0.1, gamma=gamma))(x)
    for f in range(4):
        labels = oracle.tbr(x[f], np.asarray(model.means), 0.1, gamma)
        matrix, shift, loss = oracle.snt(x[f], model.means[labels], 0.1, gamma)
        np.testing.assert_array_equal(found.labels[f], labels)
        np.testing.assert_allclose(found.rows[f], x[f] @ matrix + shift, atol=1e-3)
        np.testing.assert_allclose(found.style.shift[f], shift, atol=1e-3)
        np.testing.assert_allclose(info.objective[f], loss, rtol=1e-3)


@given(seeds)
def test_objectives_never_rise(seed):
    x, y = oracle.styled(seed, spread=1.0)
    model = plain(x, y)
    training = [fit_fbm(model, x, y, beta=0.05, max_iter=k)[1].objective for k in range(6)]
    transfer = [tbr(model, x[0], beta=0.05, max_steps=k)[1].objective for k in range(1, 6)]
    for objectives in (training, transfer):
        assert (np.diff(objectives) <= 1e-5 * objectives[0]).all()
    assert training[-1] < training[0]


@given(seeds)
def test_buckets_padding_and_row_order_change_nothing(seed):
    x, y = oracle.styled(seed)
    model, order = plain(x, y), np.random.default_rng(seed).permutation(40)
    px = np.pad(x[2:], [(0, 0), (0, 10), (0, 0)], constant_values=np.nan)[:, order]
    py, weights = np.pad(y[2:], [(0, 0), (0, 10)])[:, order], np.tile(order < 30, (2, 1))
    whole = fit_fbm(model, x, y, beta=0.1, max_iter=2)
    split = fit_fbm(
        model, [x[:2], px], [y[:2], py], [np.ones((2, 30)), weights], beta=0.1, max_iter=2
    )
    chex.assert_trees_all_close(whole, split, atol=1e-4, rtol=1e-4)
    padded = tbr(model, px[0], weights[0], beta=0.1)[0].labels[np.argsort(order)][:30]
    np.testing.assert_array_equal(padded, tbr(model, x[2], beta=0.1)[0].labels)


def test_statuses():
    x, y = oracle.styled(1, spread=0.7)
    model = plain(x, y)
    assert tbr(model, x[0], beta=0.01)[1].steps > 1
    assert tbr(model, x[0], beta=0.01, max_steps=1)[1].status == Status.STEP_LIMIT
    found, info = tbr(model, x[0, :3], beta=0.0)
    assert info.status == Status.SINGULAR
    np.testing.assert_array_equal(found.labels, bdr(model, x[0, :3]))
    assert fit_fbm(model, x[:, :3], y[:, :3], beta=0.0, max_iter=1)[1].status == Status.SINGULAR
    x[0, 0, 0] = np.nan
    assert tbr(model, x[0], beta=0.1)[1].status == Status.NOT_FINITE
    assert fit_fbm(model, x, y, beta=0.1, max_iter=1)[1].status == Status.NOT_FINITE


def test_vdr_sums_densities_that_underflow():
    x, y = oracle.styled(2, spread=1.0)
    x *= 30
    (model, styles), _ = fit_fbm(plain(x, y), x, y, beta=0.1, max_iter=1)
    z = x[0].astype(float) @ np.asarray(styles.matrix) + np.asarray(styles.shift)[:, None]
    log_p = -((z[:, :, None] - np.asarray(model.means)) ** 2).sum(3) / 2
    np.testing.assert_array_equal(vdr(model, styles, x[0]), np.logaddexp.reduce(log_p).argmax(1))


class OnAxes(NamedTuple):
    """A user's class model: class k lies at an unknown distance along axis k."""

    lengths: jax.Array

    def log_density(self, z):
        return z * self.lengths - self.lengths**2 / 2

    def targets(self, x, y):
        return jnp.diag(self.lengths)[y]

    def sums(self, z, y, weights):
        members = jax.nn.one_hot(y, 3) * weights[:, None]
        return (members * z).sum(0), members.sum(0)

    def refit(self, sums):
        return OnAxes(sums[0] / sums[1])


def test_a_third_class_model_plugs_in():
    random, y = np.random.default_rng(0), np.tile(np.arange(60) % 3, (5, 1))
    x = 4 * np.eye(3)[y] + 0.3 * random.normal(size=(5, 60, 3))
    (model, _), _ = fit_fbm(OnAxes(jnp.full(3, 3.0)), x, y, beta=1e3, gamma=1e3, max_iter=2)
    assert model.lengths == pytest.approx(4, abs=0.1)
    shifted = x[0] + [3.7, 0, 0]
    assert (bdr(model, shifted) != y[0]).any()
    np.testing.assert_array_equal(tbr(model, shifted, beta=1.0)[0].labels, y[0])


def test_new_penalties_need_no_new_trace():
    x, y = oracle.styled(3)
    chex.clear_trace_counter()
    run = jax.jit(chex.assert_max_traces(lambda b: tbr(plain(x, y), x[0], beta=b)[1], n=1))
    assert run(0.01).objective < run(1.0).objective
