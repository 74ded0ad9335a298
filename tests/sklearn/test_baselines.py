import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline

import fieldjax
from fieldjax.sklearn import BilinearModel, Fisherface, StyleMixture


def test_fisherface_matches_scikit_learn(vowel):
    peer = make_pipeline(PCA(8), LinearDiscriminantAnalysis(n_components=3), NearestCentroid())
    labels = [
        model.fit(vowel.train.x, vowel.train.y).predict(vowel.test.x)
        for model in (Fisherface(3, 8), peer)
    ]
    assert np.not_equal(*labels).sum() <= 1


@pytest.mark.parametrize("model", [StyleMixture(), BilinearModel(), Fisherface(3, 8)])
def test_a_saved_baseline_labels_shuffled_rows_alike(model, vowel, tmp_path):
    x, g, order = vowel.test.x, vowel.test.g, np.random.default_rng(0).permutation(462)
    labels = model.fit(vowel.train.x, vowel.train.y + 7, vowel.train.g).predict(x, g)
    assert np.mean(labels == vowel.test.y + 7) > 0.4
    fieldjax.save(model, tmp_path / "model")
    probabilities = fieldjax.load(tmp_path / "model").predict_proba(x[order], g[order])
    np.testing.assert_array_equal(probabilities.argmax(1) + 7, labels[order])


@pytest.mark.parametrize("model", [StyleMixture(), BilinearModel()])
def test_transform_brings_shifted_fields_together(model, vowel):
    x, y, g = vowel.train.x + (vowel.train.g[:, None] % 2) / 2, vowel.train.y, vowel.train.g
    z = model.fit_transform(x, y, g)
    assert abs(z[g % 2 == 0].mean() - z[g % 2 == 1].mean()) < 0.25


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (StyleMixture(n_styles=0), "n_styles"),
        (StyleMixture(rule="tbr"), "rule"),
        (BilinearModel(variance=0), "variance"),
        (Fisherface(n_components=11), "n_components"),
    ],
)
def test_bad_settings_are_named(model, cause, vowel):
    with pytest.raises(ValueError, match=cause):
        model.fit(vowel.train.x, vowel.train.y, vowel.train.g)
