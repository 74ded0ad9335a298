import numpy as np
import pytest

from fieldjax.core._batches import Fields
from fieldjax.field import _predictor, _training
from fieldjax.field._labelled import Labelled
from fieldjax.field._local_search import coordinate_search, hold_out
from fieldjax.sklearn import FieldNCM, FieldQDF
from tests import oracle


def test_the_search_follows_a_valley_and_tries_no_point_twice():
    tried = []

    def errors(a, b, fixed):
        tried.append((a, b, fixed))
        return (a - 6) ** 2 + (a - b - 5) ** 2

    grids = {"a": range(9), "b": (4, 0, 1, 3, 2)}
    for b, fixed, a in (0, 1, 5), (1, 2, 6):
        found = coordinate_search(errors, {"a": 2, "b": b, "fixed": fixed}, grids)
        assert found == {"a": a, "b": b, "fixed": fixed}
    assert len(set(tried)) == len(tried) < 25


@pytest.mark.parametrize("known_fields", [False, True])
@pytest.mark.parametrize("sizes", [[900] * 200, [100_000, 50_000], [3, 4]])
def test_held_out_rows_are_apart_and_bounded(sizes, known_fields):
    of_row = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    rows = np.arange(len(of_row))
    data = Labelled(rows, rows % 300, Fields(np.arange(len(sizes)), of_row))
    train, test = hold_out(data, known_fields)
    assert 0 < len(test.x) < 30_000 and 0 < len(train.x) < 60_000
    assert not set(train.x) & set(test.x)
    np.testing.assert_array_equal(test.fields.ids[test.fields.of_row], of_row[test.x])
    shared = np.isin(test.fields.ids, train.fields.ids)
    assert shared.all() if known_fields else not shared.any()


@pytest.fixture
def few_are_many(monkeypatch):
    monkeypatch.setattr(_predictor, "SHORTLIST_FROM", 100)
    monkeypatch.setattr(_training, "_MOST_GRID_CLASSES", 100)


@pytest.mark.slow
def test_defaults_adapt_with_many_classes(few_are_many):
    x, y = oracle.styled(0, fields=9, rows=128, features=5, classes=128, spread=3.0)
    train = x[:8].reshape(-1, 5), y[:8].ravel(), np.arange(8).repeat(128)
    model = FieldQDF().fit(*train)
    labels = model.predict(x[8], "new")
    plain = oracle.nearest(x[8], oracle.fbm(*train, 1, 0, 0))
    assert model.shortlist_ and np.mean(labels != y[8]) < 0.75 * np.mean(plain != y[8])
    probabilities = model.predict_proba(x[8], "new")
    np.testing.assert_array_equal(probabilities.argmax(1), labels)


def test_local_search_under_fdr_finds_each_fields_own_style(vowel, monkeypatch):
    monkeypatch.setattr(_training, "_MOST_GRID_CLASSES", 0)
    x, y, g = vowel.train.x, vowel.train.y, vowel.train.g
    model = FieldNCM(rule="fdr").fit(x, y, g)
    plain = oracle.nearest(x, oracle.fbm(x, y, g, 1, 0, 0))
    assert model.beta_ < 0.3 and 1 - model.score(x, y, groups=g) < 0.25 * np.mean(plain != y)


def test_no_shortlist_where_near_means_say_nothing(few_are_many):
    random, y = np.random.default_rng(0), np.arange(256).repeat(4)
    lines = random.normal(size=(256, 8))[y] * np.tile([9, -9], 512)[:, None]  # all through 0
    x = lines + 0.1 * random.normal(size=lines.shape)
    model = FieldQDF(rule="bdr", max_iter=0, n_axes=1, smoothing=1.0).fit(x, y)
    assert not model.shortlist_
    assert model.score(x, y) > 0.99
