"""`fit_field_model` and `classify_field`, on the vowel data."""

import functools
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fieldjax
from experiments.benchmarks._timing import float64
from fieldjax import FieldConfig, classify_field, fit_field_model
from fieldjax.cli._main import run


@pytest.fixture(scope="module")
def model(vowel_classifier):
    return vowel_classifier.model_


def labels(model, vowel):
    return np.concatenate(
        [classify_field(model, x)[0].argmax(1) for x in np.split(vowel.test.x, 7)]
    )


@pytest.mark.usefixtures("light_fit")
def test_the_core_the_estimator_and_the_command_give_the_same_labels(
    vowel, light_classifier, tmp_path, monkeypatch
):
    """As text, which the command reads, 10 sorts before 2."""
    expected = labels(fit_field_model(vowel.train.x, vowel.train.y, vowel.train.g), vowel)
    np.testing.assert_array_equal(light_classifier.predict(vowel.test.x, vowel.test.g), expected)
    monkeypatch.chdir(tmp_path)
    vowel.train.table.to_csv("train.csv", index=False)
    vowel.test.table.to_csv("test.csv", index=False)
    assert run(["fit", "train.csv", "--label=vowel", "--field=speaker", "--out=model"]) == 0
    assert run(["predict", "model", "test.csv", "--out=labels.csv"]) == 0
    np.testing.assert_array_equal(pd.read_csv("labels.csv").prediction, expected)


@pytest.mark.usefixtures("light_fit")
def test_a_fit_ignores_the_order_of_rows_classes_and_fields(light_classifier, vowel):
    random, train = np.random.default_rng(0), vowel.train
    rows, classes, fields = (random.permutation(n) for n in (528, 11, 8))
    fitted = fit_field_model(train.x[rows], classes[train.y[rows]], fields[train.g[rows]])
    np.testing.assert_array_equal(
        labels(fitted, vowel), classes[labels(light_classifier.model_, vowel)]
    )


@pytest.mark.parametrize(
    ("rows", "seed", "points"),
    [(slice(None), 1, 0.01), (slice(1, None), 0, 0.03)],
    ids=["seed", "row"],
)
@pytest.mark.slow
def test_another_seed_or_one_row_fewer_changes_little(model, vowel, rows, seed, points):
    train = vowel.train
    fitted = fit_field_model(train.x[rows], train.y[rows], train.g[rows], seed=seed)
    usual, found = (np.mean(labels(m, vowel) != vowel.test.y) for m in (model, fitted))
    assert found == pytest.approx(usual, abs=points)


@given(seed=st.integers(0, 2**32 - 1), size=st.integers(1, 66))
def test_the_order_of_new_rows_and_their_padding_play_no_part(model, vowel, seed, size):
    random, real = np.random.default_rng(seed), np.arange(66) < size
    x, order = random.permutation(vowel.test.x[:66]), random.permutation(66)
    known = np.where(random.random(66) < 0.05, random.integers(11, size=66), -1)
    junk = np.where(real[:, None], x, random.choice([np.nan, 1e6, 0]))
    expected = classify_field(model, x, np.float32(real), np.where(real, known, -1))[0]
    found = classify_field(model, junk[order], np.float32(real[order]), known[order])[0]
    np.testing.assert_allclose(
        np.exp(found)[np.argsort(order)][real], np.exp(expected)[real], atol=5e-3
    )


@pytest.mark.parametrize("labelled", [0, 5])
def test_the_estimator_the_core_and_a_stream_give_the_same_probabilities(
    vowel_classifier, model, vowel, labelled
):
    x, known = vowel.test.x[:66], np.where(np.arange(66) < labelled, vowel.test.y[:66], -1)
    expected = vowel_classifier.predict_proba(x, "new", known)
    core = np.exp(classify_field(model, x, np.ones(66, "f4"), known)[0])
    np.testing.assert_allclose(core, expected, atol=1e-3)
    stream = vowel_classifier.stream()
    stream.predict(x[:30], known[:30])
    np.testing.assert_allclose(stream.predict_proba(x[30:]), expected[30:], atol=1e-3)


def test_other_threads_get_the_same_answers(vowel_classifier, vowel):
    fields = np.split(vowel.test.x, 7)
    predict = functools.partial(vowel_classifier.predict_proba, groups="new")
    with ThreadPoolExecutor(3) as threads:
        np.testing.assert_array_equal(
            list(threads.map(predict, fields)), list(map(predict, fields))
        )


def test_float64_gives_the_same_answers(model, vowel):
    x = vowel.test.x[:66]
    with float64():
        found = classify_field(model, jnp.asarray(x))[0]
    assert found.dtype == np.float64
    np.testing.assert_allclose(np.exp(found), np.exp(classify_field(model, x)[0]), atol=2e-3)


def test_it_works_inside_a_callers_jit_and_map(model, vowel):
    """The model is a constant of the caller's program, and so are the rows of the first call."""
    x = np.float32(vowel.test.x[:132]).reshape(2, 66, 10)
    expected = np.exp([classify_field(model, rows)[0] for rows in x])
    scaled = jax.jit(lambda s: s * classify_field(model, x[0])[0])(1.0)
    np.testing.assert_allclose(np.exp(scaled), expected[0], atol=2e-3)
    mapped = jax.lax.map(lambda rows: classify_field(model, rows)[0], x)
    np.testing.assert_allclose(np.exp(mapped), expected, atol=2e-3)


def test_known_labels_are_held(model, vowel):
    known = np.where(np.arange(66) < 5, (vowel.test.y[:66] + 1) % 11, -1)
    found, info = classify_field(model, vowel.test.x[:66], np.ones(66, "f4"), known)
    np.testing.assert_array_equal(found[:5].argmax(1), known[:5])
    assert info.status == fieldjax.Status.OK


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


def test_the_plan_is_described(model, vowel_classifier):
    assert model.describe().startswith("528 rows, 10 features and 8 fields.")
    assert vowel_classifier.describe() == model.describe()
