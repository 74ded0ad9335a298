"""Prediction sets, novelty and suggestions."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import fieldjax
from fieldjax.classify._regimes import WHOLE_FIELDS
from fieldjax.sklearn import FieldClassifier
from fieldjax.sources._episodes import Episodes, residual_quantiles, source_weights


def test_sets_cover_and_are_smaller_for_adapting(vowel_classifier, vowel):
    x, y, g = vowel.test.x, vowel.test.y, vowel.test.g
    sets, few = (vowel_classifier.predict_set(x, g, coverage=c) for c in (0.9, 0.01))
    with pytest.warns(UserWarning, match="no groups"):
        alone = vowel_classifier.predict_set(x)
    assert min(s[np.arange(462), y].mean() for s in (sets, alone)) > 0.87
    assert sets.sum() < 0.8 * alone.sum()
    np.testing.assert_array_equal(few, np.eye(11, dtype=bool)[vowel_classifier.predict(x, g)])


def test_each_source_counts_once_in_a_quantile_and_so_does_a_worse_one():
    source = np.repeat([0, 1], [990, 10])
    episodes = Episodes(np.arange(1000), source, np.zeros(1000, int), [WHOLE_FIELDS])
    table = SimpleNamespace(weights=np.ones(1000), source=source)
    np.testing.assert_allclose(np.bincount(*source_weights(episodes, table)), 1)
    found = residual_quantiles(1.0 * source, episodes, table, [WHOLE_FIELDS])
    assert found[[0, 200, 500, 800]].tolist() == [np.inf, 2, 1, 0]


@pytest.fixture
def with_new_class(vowel):
    x, new = vowel.test.x.copy(), np.arange(462) % 66 >= 61
    x[new, 2:] = 2 * x[~new, 2:].mean(0) - x[new, 2:] + 0.8  # sounds that no vowel has
    return x, new


@pytest.mark.filterwarnings("ignore:.*unlike the training fields")
def test_rows_of_a_new_class_are_novel(vowel_classifier, vowel, with_new_class):
    (x, new), g = with_new_class, vowel.test.g
    assert vowel_classifier.novelty(vowel.test.x, g).mean() == pytest.approx(0.5, abs=0.15)
    novelty = vowel_classifier.novelty(x, g)
    assert roc_auc_score(new, novelty) > 0.95 and 0 <= novelty.min() <= novelty.max() <= 1


@pytest.mark.filterwarnings("ignore:.*unlike the training fields")
def test_they_do_the_others_little_harm(vowel_classifier, vowel, with_new_class):
    (x, new), y, g = with_new_class, vowel.test.y, vowel.test.g
    usual = np.mean(vowel_classifier.predict(x[~new], g[~new]) != y[~new])
    assert np.mean((vowel_classifier.predict(x, g) != y)[~new]) < usual + 0.03


def test_a_wrong_known_label_is_novel_and_a_right_one_is_not(vowel_classifier, vowel):
    given, slips = np.arange(462) % 5 == 0, np.arange(462) % 35 == 0
    known = np.where(given, (vowel.test.y + 5 * slips) % 11, np.nan)
    novelty = vowel_classifier.novelty(vowel.test.x, vowel.test.g, known)
    assert novelty[slips].min() > 0.8 and 0.05 < novelty[given & ~slips].mean() < 0.6


def test_suggested_labels_mend_more_than_random_ones(vowel_classifier, vowel):
    x, y, g = vowel.test.x, vowel.test.y, vowel.test.g
    before, random = vowel_classifier.predict(x, g) != y, np.random.default_rng(0)

    def mended(rows):
        known = np.where(np.isin(np.arange(462), rows), y, np.nan)
        after = vowel_classifier.predict(x, g, known) != y
        return np.delete(1 * before - after, rows).sum()

    chosen = vowel_classifier.suggest(x, g, n=5)
    assert len(set(chosen)) == 35 and (np.bincount(g[chosen])[8:] == 5).all()
    draws = random.permuted(np.tile(np.arange(462).reshape(7, 66), (4, 1, 1)), axis=2)[..., :5]
    assert mended(chosen) > np.mean([mended(rows.ravel()) for rows in draws])
    known = np.where(np.arange(66) < 64, y[:66], np.nan)
    assert sorted(vowel_classifier.suggest(x[:66], 0, known)) == [64, 65]


def test_a_version_1_model_says_to_refit(vowel):
    model = fieldjax.load(
        Path(__file__).parents[1] / "storage/released/v1-FieldClassifier.fieldjax"
    )
    for method in model.predict_set, model.novelty:
        with pytest.raises(ValueError, match="Refit"):
            method(vowel.test.x, vowel.test.g)


@pytest.mark.parametrize(
    ("method", "bad"), [("predict_set", {"coverage": 90}), ("suggest", {"n": 0})]
)
def test_bad_settings_are_named(vowel_classifier, vowel, method, bad):
    with pytest.raises(ValueError, match=f"^{next(iter(bad))} must"):
        getattr(vowel_classifier, method)(vowel.test.x, vowel.test.g, **bad)


@pytest.mark.filterwarnings("ignore:.*unlike the training fields")
@pytest.mark.usefixtures("light_fit")
def test_three_training_fields_keep_a_promise_of_99_percent(vowel):
    few, y = vowel.train.g < 3, vowel.test.y
    fitted = FieldClassifier().fit(vowel.train.x[few], vowel.train.y[few], vowel.train.g[few])
    sets = fitted.predict_set(vowel.test.x, vowel.test.g, coverage=0.99)
    assert sets[np.arange(462), y].mean() > 0.98
