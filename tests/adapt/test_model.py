"""`fit_field_model` and `classify_field`, on the vowel data."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fieldjax.adapt._table import Labelled, training_table

import fieldjax
from fieldjax import FieldConfig, classify_field, fit_field_model


@pytest.fixture(scope="module")
def model(vowel):
    return fit_field_model(vowel.train.x, vowel.train.y, vowel.train.g)


def labels(model, vowel):
    return np.concatenate(
        [classify_field(model, x)[0].argmax(1) for x in np.split(vowel.test.x, 7)]
    )


def test_the_estimator_is_a_cover_over_it(model, vowel, vowel_classifier):
    expected = vowel_classifier.predict(vowel.test.x, vowel.test.g)
    np.testing.assert_array_equal(labels(model, vowel), expected)
    assert np.mean(expected != vowel.test.y) < 0.15


def test_the_fit_is_stable_and_ignores_the_order_of_rows(model, vowel):
    def error(rows, seed=0):
        fitted = fit_field_model(
            vowel.train.x[rows], vowel.train.y[rows], vowel.train.g[rows], seed=seed
        )
        return np.mean(labels(fitted, vowel) != vowel.test.y)

    usual = np.mean(labels(model, vowel) != vowel.test.y)
    assert error(np.random.default_rng(0).permutation(528)) == pytest.approx(usual, abs=0.005)
    assert error(slice(1, None)) == pytest.approx(usual, abs=0.03)
    assert error(slice(None), seed=1) < 0.16


def test_gradients_agree_with_central_differences(model, vowel):
    x, y = vowel.test.x[:132].reshape(2, 66, 10), vowel.test.y[:132].reshape(2, 66)
    random = np.random.default_rng(0)
    evidence = np.float32(np.eye(11)[y] + random.normal(size=(2, 66, 11)))

    def loss(x, evidence, y):
        return -classify_field(model, x, evidence=evidence)[0][jnp.arange(66), y].mean()

    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(loss, (0, 1))))(x, evidence, y)
    assert all(np.isfinite(a).all() for a in (values, *slopes))
    for field, which in [(0, 0), (1, 0), (0, 1), (1, 1)]:
        slope, ends = np.asarray(slopes[which][field]), []
        for step in (0.01, -0.01):
            moved = [x[field], evidence[field]]
            moved[which] = moved[which] + step * slope / np.linalg.norm(slope)
            ends.append(float(loss(*moved, y[field])))
        assert (ends[0] - ends[1]) / 0.02 == pytest.approx(np.linalg.norm(slope), rel=0.05)


def test_padding_and_known_labels(model, vowel):
    x, y = vowel.test.x[:66].copy(), vowel.test.y[:66]
    weights, known = np.float32(np.arange(66) < 55), np.where(np.arange(66) < 5, (y + 1) % 11, -1)
    found, info = classify_field(model, x, weights, known)
    x[55:] = 1e6
    np.testing.assert_allclose(
        classify_field(model, x, weights, known)[0][:55], found[:55], atol=1e-4
    )
    np.testing.assert_array_equal(found[:5].argmax(1), known[:5])
    assert info.status <= fieldjax.Status.STEP_LIMIT


def test_good_evidence_replaces_the_models_own(model, vowel):
    y = (vowel.test.y[:66] + 1) % 11
    found, _ = classify_field(
        model, vowel.test.x[:66], evidence=np.float32(np.where(np.eye(11)[y], 0, -np.inf))
    )
    assert np.mean(found.argmax(1) == y) > 0.95


def test_the_model_saves_and_loads(model, vowel, tmp_path):
    fieldjax.save(model, tmp_path / "model")
    np.testing.assert_array_equal(
        labels(fieldjax.load(tmp_path / "model"), vowel), labels(model, vowel)
    )


def test_a_new_kind_of_evidence(vowel):
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass(frozen=True)
    class NearestMean:
        means: jax.Array

        def __call__(self, x, context):
            return -((x.at[:].get()[:, None] - self.means) ** 2).sum(2)  # only JAX has `at`

    def learner(sample):
        return NearestMean(
            np.stack([sample.x[sample.y == k].mean(0) for k in range(sample.classes)])
        )

    fitted = fit_field_model(
        vowel.train.x, vowel.train.y, vowel.train.g, FieldConfig(learners=(learner,))
    )
    assert isinstance(fitted.evidence[0].classifiers[0], NearestMean)
    assert fitted.validation["whole"]["adapted"] < fitted.validation["whole"]["single rows"] / 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.full((4, 2), np.inf)}, "infinity"),
        ({"y": [0, 2, 0, 2]}, "every class"),
        ({"y": [0, 0.5, 1, 1]}, "whole numbers"),
        ({"field": [0, 1]}, "field must have one"),
        ({"weights": [1, -1, 1, 1]}, "weights"),
        ({"time": [0, np.nan, 1, 2]}, "time"),
        ({"evidence": np.zeros((4, 3))}, "evidence"),
        ({"config": FieldConfig(class_mix=[1, 2, 3])}, "class_mix"),
    ],
)
def test_bad_arguments_are_named(change, message):
    fit = functools.partial(fit_field_model, x=np.eye(4), y=[0, 1, 0, 1], field=[0, 0, 1, 1])
    with pytest.raises(ValueError, match=message):
        fit(**change)


def test_rows_of_another_width_are_refused(model):
    with pytest.raises(ValueError, match="11 features, and training had 10"):
        classify_field(model, np.zeros((3, 11)))


@pytest.mark.parametrize(
    ("rows", "fields_with_it", "folds"), [(60, 20, 3), (60, 12, 3), (60, 11, 5), (1200, 20, 5)]
)
def test_folds_are_few_only_in_a_small_table_without_a_rare_class(rows, fields_with_it, folds):
    field, y = np.arange(rows) * 20 // rows, np.arange(rows) % 3
    x = np.random.default_rng(0).normal(size=(rows, 2))
    data = Labelled(x, y, field, np.ones(rows)).take((y < 2) | (field < fields_with_it))
    table = training_table(data, ordered=False, seed=0)[1]
    assert table.folds == len(np.unique(table.fold)) == folds
