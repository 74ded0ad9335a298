"""Columns that should change nothing, and tables that are mostly noise."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from fieldjax.sklearn import FieldClassifier

pytestmark = pytest.mark.usefixtures("light_fits")


def labels_with(change, vowel):
    fitted = FieldClassifier().fit(change(vowel.train.x), vowel.train.y, vowel.train.g)
    return fitted.predict(change(vowel.test.x), vowel.test.g)


def test_a_repeated_column_changes_no_label(light_classifier, vowel):
    found = labels_with(lambda x: np.c_[x, x[:, 1], x[:, 1]], vowel)
    np.testing.assert_array_equal(found, light_classifier.predict(vowel.test.x, vowel.test.g))


def test_fifty_columns_of_noise_cost_little(light_classifier, vowel):
    random = np.random.default_rng(0)
    found = labels_with(lambda x: np.c_[x, random.normal(size=(len(x), 50))], vowel)
    clean = light_classifier.predict(vowel.test.x, vowel.test.g)
    assert np.mean(found != vowel.test.y) < np.mean(clean != vowel.test.y) + 0.02


@pytest.mark.filterwarnings("ignore:Adapting did not help")
@pytest.mark.slow
def test_a_few_telling_columns_among_thousands_are_found():
    random, y, g = np.random.default_rng(0), np.arange(600) % 2, np.arange(600) // 20
    x = random.normal(size=(600, 5000))
    x[:, :20] += 1.2 * y[:, None] + 0.3 * random.normal(size=(30, 20))[g]
    old, new = g < 10, g >= 10
    peer = LogisticRegression(l1_ratio=1, solver="liblinear", random_state=0).fit(x[old], y[old])
    fitted = FieldClassifier().fit(x[old], y[old], g[old])
    assert fitted.score(x[new], y[new], groups=g[new]) > peer.score(x[new], y[new]) - 0.02
