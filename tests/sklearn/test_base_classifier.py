"""What a `base` is handed and gives back. `test_classifier.py` shows that it is adapted."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier

import fieldjax
from fieldjax.learners._forest import Forest
from fieldjax.sklearn import _base_classifier
from fieldjax.sklearn._base_classifier import base_evidence, fit_base_classifier
from tests.sklearn.test_inputs import Spy

NAMES = np.array(["ant", "bee", "cat"])
Y, GROUPS = np.arange(120) % 3, np.arange(120) // 20
NUMBERS = pd.DataFrame(
    np.eye(3)[Y] + np.random.default_rng(0).normal(size=(120, 3)), columns=[*"abc"]
)
FOREST = RandomForestClassifier(5, random_state=0)


def fitted(base, X=NUMBERS, y=Y, groups=GROUPS, weights=None):
    """The fitted base, its held-out evidence, and its probabilities for new rows."""
    reader = Spy().fit(X, NAMES[y], groups, weights)
    found, evidence = fit_base_classifier(base, reader.rows_, y, NAMES, seed=0, check_leakage=True)
    return found, evidence, lambda new: np.exp(base_evidence(found, reader._read(new, 0, False), 3))


def test_xgboost_takes_text_labels_and_a_fold_that_lacks_a_class():
    y, base = np.where((Y == 1) & (GROUPS > 0), 2, Y), XGBClassifier(n_estimators=3, n_jobs=1)
    _, evidence, predict = fitted(base, y=y)
    expected = clone(base).fit(NUMBERS, y).predict_proba(NUMBERS)
    np.testing.assert_allclose(predict(NUMBERS), expected, atol=1e-6)
    assert np.isneginf(evidence[:20, 1]).all() and np.isfinite(evidence[:, [0, 2]]).all()


@pytest.mark.parametrize(
    "base",
    [
        LogisticRegression(class_weight={"cat": 9}),
        make_pipeline(StandardScaler(), LogisticRegression(class_weight={"bee": 2, "cat": 9})),
        GridSearchCV(LogisticRegression(), {"class_weight": [{"cat": 9}]}, cv=2),
        FrozenEstimator(GaussianNB().fit(NUMBERS, NAMES[2 - Y])),
    ],
)
def test_a_base_may_name_the_users_labels(base):
    y = np.where((Y == 1) & (GROUPS > 0), 2, Y)
    expected = clone(base).fit(NUMBERS, NAMES[y]).predict_proba(NUMBERS)
    np.testing.assert_allclose(fitted(base, y=y)[2](NUMBERS), expected, atol=1e-5)


def test_a_weight_for_no_class_is_refused():
    with pytest.raises(ValueError, match="class_weight names 'dog'"):
        fitted(LogisticRegression(class_weight={"dog": 2}))


@pytest.mark.filterwarnings("ignore:.*cells are missing")
def test_a_nullable_frame_is_as_float64():
    gappy = NUMBERS.mask(NUMBERS > 2)
    found, _, predict = fitted(FOREST, gappy.astype("Float64"))
    assert isinstance(found["classifier"], Forest)
    expected = clone(FOREST).fit(gappy, Y).predict_proba(gappy)
    np.testing.assert_allclose(predict(gappy.astype("Float64")), expected, atol=1e-3)


@pytest.mark.parametrize("base", [FOREST, LogisticRegression(), make_pipeline(GaussianNB())])
def test_a_base_that_takes_no_text_gets_indicators(base, tmp_path):
    table = NUMBERS.assign(tone=np.resize([*"uvwuvwuuu"], 120))
    found, _, predict = fitted(base, table)
    encoded = pd.get_dummies(table).to_numpy(float)
    expected = clone(base).fit(encoded, Y).predict_proba(encoded)
    np.testing.assert_allclose(predict(table), expected, atol=1e-3)
    with pytest.warns(UserWarning, match="never saw"):
        np.testing.assert_allclose(predict(table.assign(tone="x")).sum(1), 1, atol=1e-3)
    if not hasattr(base, "steps"):
        fieldjax.save(found, tmp_path / "base")
        assert fieldjax.load(tmp_path / "base")["encoded"]


def test_a_pipeline_that_takes_text_gets_the_users_columns():
    table = NUMBERS.assign(tone=np.resize([*"uvwuvwuuu"], 120))
    base = make_pipeline(make_column_transformer((OneHotEncoder(), ["tone"])), LogisticRegression())
    expected = clone(base).fit(table, Y).predict_proba(table)
    np.testing.assert_allclose(fitted(base, table)[2](table), expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*cells are missing")
@pytest.mark.parametrize("in_training", [False, True])
def test_a_base_that_takes_no_gaps_gets_the_training_means(in_training):
    gappy = NUMBERS.mask(NUMBERS > 2)
    train = gappy if in_training else NUMBERS
    model = LogisticRegression().fit(train.fillna(train.mean()), Y)
    found = fitted(LogisticRegression(), train)[2](gappy)
    np.testing.assert_allclose(found, model.predict_proba(gappy.fillna(train.mean())), atol=1e-5)


@pytest.mark.parametrize("routing", [False, True])
def test_weights_reach_the_last_step_of_a_pipeline(routing):
    base, weights = make_pipeline(StandardScaler(), make_pipeline(GaussianNB())), 1.0 + Y
    x = StandardScaler().fit_transform(NUMBERS)
    with sklearn.config_context(enable_metadata_routing=routing):
        found = fitted(base, weights=weights)[2](NUMBERS)
    np.testing.assert_allclose(found, GaussianNB().fit(x, Y, weights).predict_proba(x), atol=1e-5)


def test_the_folds_do_not_depend_on_the_ids():
    one, other = (fitted(GaussianNB(), groups=groups)[1] for groups in (GROUPS, 4 * GROUPS % 7))
    np.testing.assert_array_equal(one, other)


def test_a_conversion_that_changes_the_probabilities_is_not_used(monkeypatch):
    as_forest = _base_classifier.as_forest

    def wrongly(*args, **kwargs):
        forest = as_forest(*args, **kwargs)
        return dataclasses.replace(forest, thresholds=forest.thresholds + 1)

    monkeypatch.setattr(_base_classifier, "as_forest", wrongly)
    expected = clone(FOREST).fit(NUMBERS, Y).predict_proba(NUMBERS)
    np.testing.assert_allclose(fitted(FOREST)[2](NUMBERS), expected, atol=1e-6)


@pytest.mark.skipif(
    "categorical_features" not in FOREST.get_params(), reason="needs scikit-learn 1.10"
)
def test_a_forest_with_categorical_splits_gives_its_own_probabilities():
    table, y = np.c_[NUMBERS, np.arange(120) % 12], np.arange(120) % 2
    base = clone(FOREST).set_params(categorical_features=[3])
    rows = Spy().fit(table, y, GROUPS).rows_
    found = np.exp(
        base_evidence(
            fit_base_classifier(base, rows, y, NAMES[:2], seed=0, check_leakage=True)[0], rows, 2
        )
    )
    np.testing.assert_allclose(found, clone(base).fit(table, y).predict_proba(table), atol=1e-6)


def sources(seed, fields=8):
    random, g = np.random.default_rng(seed), np.arange(fields).repeat(45)
    y = np.arange(len(g)) % 3
    x = (
        1.5 * np.eye(3)[y]
        + 0.7 * random.normal(size=(fields, 3))[g]
        + random.normal(size=(len(g), 3))
    )
    return pd.DataFrame(x, columns=[*"abc"]), y, g


PLACES = {
    "alone": lambda frozen: frozen,
    "in a pipeline": lambda frozen: make_pipeline("passthrough", frozen),
    "calibrated": CalibratedClassifierCV,
}


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
@pytest.mark.parametrize("labels", [np.array([-1, 1]), np.array([1, 2, 3])])
def test_a_frozen_model_keeps_its_own_classes_wherever_it_sits(place, labels):
    (old, y_old, _), (x, y, g) = sources(0), sources(1)
    trained = GaussianNB().fit(old, labels[y_old % len(labels)])
    y = y % len(labels)
    rows = Spy().fit(x, labels[y], g).rows_
    found, evidence = fit_base_classifier(
        place(FrozenEstimator(trained)), rows, y, labels, seed=0, check_leakage=True
    )
    for log_p in evidence, base_evidence(found, rows, len(labels)):
        assert np.mean(labels[log_p.argmax(1)] == trained.predict(x)) > 0.9


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
@pytest.mark.parametrize("kind", [RandomForestClassifier(30, random_state=1), LogisticRegression()])
def test_a_frozen_model_that_has_seen_the_rows_is_refused(place, kind):
    (x, y, g), (other, y_other, _) = sources(0), sources(1, fields=100)
    seen = place(FrozenEstimator(clone(kind).fit(x, NAMES[y])))
    with pytest.raises(ValueError, match=r"has seen these rows.*check_leakage=False"):
        fitted(seen, x, y, g)
    rows = Spy().fit(x, NAMES[y], g).rows_
    fit_base_classifier(seen, rows, y, NAMES, seed=0, check_leakage=False)
    fitted(place(FrozenEstimator(clone(kind).fit(other, NAMES[y_other]))), x, y, g)


def test_a_frozen_model_that_has_seen_some_of_the_fields_is_refused():
    x, y, g = sources(0)
    trees = ExtraTreesClassifier(20, random_state=1).fit(x[g < 4], NAMES[y[g < 4]])
    with pytest.raises(ValueError, match="has seen these rows"):
        fitted(FrozenEstimator(trees), x, y, g)


@pytest.mark.parametrize(
    "place", [lambda search: search, lambda s: make_pipeline(StandardScaler(), s)]
)
def test_a_search_that_splits_by_groups_gets_them(place):
    search = GridSearchCV(LogisticRegression(), {"tol": [1e3, 1e-4]}, cv=GroupKFold(6))
    expected = place(clone(search).set_params(cv=list(GroupKFold(6).split(Y, Y, GROUPS))))
    found = fitted(place(search))[2](NUMBERS)
    np.testing.assert_allclose(found, expected.fit(NUMBERS, Y).predict_proba(NUMBERS), atol=1e-5)
