"""Inputs on which such libraries tend to fail, for every field estimator."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.fixes import parse_version

from experiments.benchmarks._timing import compilations
from fieldjax.sklearn import FieldClassifier, FieldNCM, FieldQDF

pytestmark = pytest.mark.usefixtures("light_fits")

ESTIMATORS = {
    "field": FieldClassifier(),
    "ncm": FieldNCM(0.03, 0.0, 2),
    "qdf": FieldQDF(0.3, 0.0, 2, n_axes=2, delta=0.5),
}


@pytest.fixture(scope="module", params=ESTIMATORS)
def model(request, vowel):
    return clone(ESTIMATORS[request.param]).fit(vowel.train.x, vowel.train.y, vowel.train.g)


@pytest.fixture
def in_full(model, vowel_classifier):
    """For cases that are about accuracy, which a light fit lacks."""
    return vowel_classifier if isinstance(model, FieldClassifier) else model


def test_predict_keeps_no_state_and_ids_mean_only_grouping(model, vowel):
    x, fresh = vowel.test.x, pickle.loads(pickle.dumps(model))
    model.predict(x[:66], groups=3)
    np.testing.assert_array_equal(model.predict(x[66:132], 3), fresh.predict(x[66:132], "other"))


def test_shuffled_rows_get_the_same_labels(model, vowel):
    x, g, order = vowel.test.x, vowel.test.g, np.random.default_rng(0).permutation(462)
    np.testing.assert_array_equal(model.predict(x[order], g[order]), model.predict(x, g)[order])


def test_tiny_fields_stay_near_single_rows(in_full, vowel):
    model, x = in_full, vowel.test.x[np.random.default_rng(0).permutation(462)]
    with pytest.warns(UserWarning, match="no groups"):
        single = model.predict(x)
    assert (model.predict(x, np.arange(462)) == single).mean() > 0.9
    mixed = model.predict(x[:107], np.repeat([0, 1, 2, 3], [1, 2, 4, 100]))
    assert (mixed[:7] == single[:7]).sum() >= 5


def test_probabilities_agree_with_labels(model, vowel):
    x, g = np.vstack([vowel.test.x, np.full(10, 1e6)]), np.append(vowel.test.g, 14)
    with pytest.warns(UserWarning, match="Wild cells.*field 14: 10 in all"):
        p, labels = model.predict_proba(x, g), model.predict(x, g)
    np.testing.assert_allclose(p.sum(1), 1)
    np.testing.assert_array_equal(model.classes_[p.argmax(1)], labels)


def test_one_training_field_or_none(model, vowel):
    x, y = vowel.train.x, vowel.train.y
    for groups, word in ((None, "no groups"), ("me", "one field")):
        with pytest.warns(UserWarning, match=word):
            fitted = type(model)().fit(x, y, groups)
        assert fitted.score(vowel.test.x, vowel.test.y, groups=vowel.test.g) > 0.3


@pytest.mark.slow
def test_degenerate_classes_and_columns_give_finite_results(model, vowel):
    x, y, g = vowel.train.x.copy(), vowel.train.y.copy(), vowel.train.g
    x[y == 1] = np.outer(np.arange(48) / 48, np.ones(10))
    y[y == 0] = 2
    y[0] = 0
    x[:, 1], x[:, 3], x[:, 4] = 2 * x[:, 2], 1e6 * x[:, 3], x[:, 4] + 1e6
    x = np.column_stack([x, np.full(len(x), 7)])
    fitted = clone(model).fit(x, y, g)
    assert np.isfinite(fitted.predict_proba(x, g)).all()
    assert np.isfinite(fitted.transform(x, g)).all()


@pytest.mark.parametrize(
    "kind",
    [
        lambda v: np.array([f"{k:03}" for k in v]),
        lambda v: pd.Series([f"{k:03}" for k in v], dtype="category"),
        lambda v: v * 10 + 5,
        lambda v: v + 0.5,
        lambda v: [(int(k) + 10, "a") for k in v],
    ],
)
def test_labels_and_ids_come_back_as_given(vowel, kind):
    model = clone(ESTIMATORS["ncm"]).fit(
        vowel.train.x, vowel.train.y, vowel.train.g
    )  # all share this
    fitted = clone(model).fit(vowel.train.x, kind(vowel.train.y), kind(vowel.train.g))
    expected = kind(model.predict(vowel.test.x, vowel.test.g))
    assert fitted.predict(vowel.test.x, kind(vowel.test.g)).tolist() == list(expected)


def test_ids_of_mixed_types_stay_apart(model, vowel):
    x, g = vowel.test.x[:132], vowel.test.g[:132]
    np.testing.assert_array_equal(model.predict(x, [1] * 66 + ["1"] * 66), model.predict(x, g))


def test_faults_name_their_row_and_column(model, vowel):
    table = vowel.train.table.astype(float)
    for column, value, message in (
        *[("f3", np.nan, "NaN in row 17, column 'f3'")] * (not model._takes_raw_tables),
        ("f3", np.inf, "infinity in row 17, column 'f3'"),
        ("vowel", np.nan, "row 17 of column 'vowel'"),
        ("speaker", np.nan, "row 17 of column 'speaker'"),
    ):
        bad = table.copy()
        bad.loc[17, column] = value
        with pytest.raises(ValueError, match=message):
            clone(model).set_params(field_column="speaker").fit(
                bad.drop(columns="vowel"), bad.vowel
            )
    with pytest.raises(ValueError, match="Column 'note' is not numeric: row 527"):
        clone(model).fit(table.assign(note=[1] * 527 + ["hi"]), table.vowel, table.speaker)
    with pytest.raises(ValueError, match="groups has 3"):
        model.predict(vowel.test.x, [1, 2, 3])


def test_sparse_matrices_and_groups_of_two_columns(model, vowel):
    x, g = vowel.test.x, vowel.test.g
    found = model.predict(sparse.csr_array(x), np.column_stack([g // 2, g % 2]))
    np.testing.assert_array_equal(found, model.predict(x, g))


@pytest.mark.parametrize(
    ("a", "b"), [(1e-3, 0), (2, 0), (0.5, 0), (0.8, 0), (1.3, 0), (1.8, 32), (1, 5), (1, -0.5)]
)
def test_a_change_of_units_is_named_and_undone(model, vowel, a, b):
    with pytest.warns(UserWarning, match="change of units or origin") as caught:
        right = model.score(a * vowel.test.x + b, vowel.test.y, groups=vowel.test.g)
    assert "It was undone" in str(caught[0].message)
    assert right >= 0.75 or not model._takes_raw_tables
    assert right > model.score(vowel.test.x, vowel.test.y, groups=vowel.test.g) - 0.06


def test_field_column_by_name_or_position(model, vowel):
    train, test = (part.table.drop(columns="vowel") for part in (vowel.train, vowel.test))
    expected = model.predict(vowel.test.x, vowel.test.g)
    named = clone(model).set_params(field_column="speaker").fit(train, vowel.train.y)
    np.testing.assert_array_equal(named.predict(test.astype({"speaker": str})), expected)
    with pytest.raises(ValueError, match="f4"):
        named.predict(test.drop(columns="f4"))
    placed = clone(model).set_params(field_column=0).fit(train.to_numpy(), vowel.train.y)
    np.testing.assert_array_equal(placed.predict(test.to_numpy()), expected)


def test_scikit_learn_never_drops_the_fields_silently(vowel):
    """The estimators share this code, so the quickest stands for all."""
    x, y, g, cv = vowel.train.x, vowel.train.y, vowel.train.g, GroupKFold(2)
    model = clone(ESTIMATORS["ncm"]).fit(x, y, g)
    with pytest.warns(UserWarning, match="no groups"):
        cross_val_score(model, x, y, groups=g, cv=cv, params={"groups": g})
    table, carried = np.column_stack([x, g]), clone(model).set_params(field_column=-1)
    by_hand = [
        clone(model).fit(x[a], y[a], g[a]).score(x[b], y[b], groups=g[b])
        for a, b in cv.split(x, y, g)
    ]
    with sklearn.config_context(enable_metadata_routing=True):
        assert cross_val_score(model, x, y, cv=cv, params={"groups": g}).tolist() == by_hand
        piped = make_pipeline("passthrough", model)
        options = {"cv": cv, "params": {"groups": g}, "error_score": "raise"}
        if parse_version(sklearn.__version__).release >= (1, 8):
            assert cross_val_score(piped, x, y, **options).tolist() == by_hand
        else:
            with pytest.raises(ValueError, match="set field_column, or upgrade"):
                cross_val_score(piped, x, y, **options)
    assert (
        cross_val_score(carried, table, y, groups=g, cv=cv, scoring="accuracy").tolist() == by_hand
    )
    labels = cross_val_predict(carried, table, y, groups=g, cv=cv)
    assert (labels == y).mean() == pytest.approx(np.mean(by_hand))
    search = GridSearchCV(carried, {"field_column": [-1]}, cv=cv, scoring="neg_log_loss")
    np.testing.assert_array_equal(
        search.fit(table, y, groups=g).predict(table), model.predict(x, g)
    )
    assert np.isfinite(search.best_score_)


def test_known_labels_are_held_and_help(model, vowel):
    x, y, g = vowel.test.x, vowel.test.y, vowel.test.g
    given = np.arange(462) % 66 < 11
    labels = model.predict(x, g, known=np.where(given, y, np.nan))
    np.testing.assert_array_equal(labels[given], y[given])
    assert (labels != y)[~given].sum() < (model.predict(x, g) != y)[~given].sum()
    with pytest.raises(ValueError, match="'oo' in row 1"):
        model.predict(x[:2], 0, known=[None, "oo"])


def test_controls_pull_no_rows_to_their_class(in_full, vowel):
    model, x, y, g = in_full, vowel.test.x, vowel.test.y, vowel.test.g
    with_controls = model.predict(x, g, known=[4 if label == 4 else None for label in y])
    assert (with_controls[y != 4] == 4).sum() <= (model.predict(x, g)[y != 4] == 4).sum() + 8


def test_transform_in_a_pipeline(model, vowel):
    train, test = (part.table.drop(columns="vowel") for part in (vowel.train, vowel.test))
    step = clone(model).set_params(field_column="speaker").set_output(transform="pandas")
    pipeline = make_pipeline(step, LogisticRegression(max_iter=500)).fit(train, vowel.train.y)
    cleaned = step.transform(test)
    assert list(cleaned) == list(test)[1:]
    assert cleaned.index.equals(test.index)
    np.testing.assert_allclose(cleaned, model.transform(vowel.test.x, vowel.test.g), atol=1e-4)
    raw = LogisticRegression(max_iter=500).fit(vowel.train.x, vowel.train.y)
    assert pipeline.score(test, vowel.test.y) > raw.score(vowel.test.x, vowel.test.y)


def test_the_sizes_of_one_bucket_share_a_compilation(model, vowel):
    """`test_batches.py` shows that a thousand sizes fall into eight buckets."""
    x = np.tile(vowel.test.x, (3, 1))
    with compilations() as events, jax.default_device(jax.devices()[0]):  # which NumPy is not
        model.predict(x[:513], 0)
        first = len(events)
        for size in range(586, 1025, 146):
            model.predict(x[:size], 0)
    # FieldClassifier has a program for each stage, and only three buckets up to a thousand rows.
    assert 1 <= first == len(events) <= (4 if isinstance(model, FieldClassifier) else 1)


def test_a_known_rows_set_is_its_label_even_without_groups(light_classifier, vowel):
    wrong = (vowel.test.y[:20] + 5) % 11
    with pytest.warns(UserWarning, match="no groups"):
        sets = light_classifier.predict_set(vowel.test.x[:20], known=wrong)
    np.testing.assert_array_equal(sets, np.eye(11, dtype=bool)[wrong])
