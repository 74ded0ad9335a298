"""Stored outputs of a user's own model, in every form and through every interface."""

import json

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import special
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GroupKFold, cross_val_score

import fieldjax
from fieldjax.cli._main import run
from fieldjax.sklearn import FieldClassifier, FieldRegressor
from fieldjax.sklearn._evidence import as_log_probabilities

pytestmark = pytest.mark.usefixtures("light_fits")

X, NUMBERS, SPEAKER = fieldjax.load_vowels()
Y = np.array([f"v{k}" for k in NUMBERS])
FIRST, OLD, NEW = SPEAKER < 4, (SPEAKER >= 4) & (SPEAKER < 12), SPEAKER >= 12
BASE = LogisticRegression(max_iter=500).fit(X[FIRST], Y[FIRST])
P = pd.DataFrame(BASE.predict_proba(X), columns=BASE.classes_)
CLASSES, SMALL = np.array(["a", "ab", "c"]), np.array([[0.2, 0.5, 0.3], [0.9, 0.04, 0.06]])


@pytest.fixture(scope="module")
def model(light_fits):
    return FieldClassifier().fit(X[OLD], Y[OLD], SPEAKER[OLD], evidence=P[OLD])


def test_stored_outputs_give_what_the_frozen_model_gives(model):
    frozen = FieldClassifier(base=FrozenEstimator(BASE), check_leakage=False)
    expected = frozen.fit(X[OLD], Y[OLD], SPEAKER[OLD]).predict_proba(X[NEW], SPEAKER[NEW])
    for evidence in P[NEW].iloc[:, ::-1], BASE.decision_function(X[NEW]):
        found = model.predict_proba(X[NEW], SPEAKER[NEW], evidence=evidence)
        np.testing.assert_allclose(found, expected, atol=2e-3)
    assert model.score(X[NEW], Y[NEW], groups=SPEAKER[NEW], evidence=P[NEW]) > BASE.score(
        X[NEW], Y[NEW]
    )


def test_every_method_takes_them_after_a_round_trip(model, tmp_path):
    fieldjax.save(model, tmp_path / "model")
    model, one = fieldjax.load(tmp_path / "model"), SPEAKER == 12
    x, stored = X[one], {"evidence": P[one]}
    p = model.predict_proba(x, 0, **stored)
    np.testing.assert_allclose(np.exp(model.predict_log_proba(x, 0, **stored)), p, atol=1e-6)
    np.testing.assert_allclose(model.stream().predict_proba(x, **stored), p, atol=5e-3)
    profiles = {0: model.profile(x, **stored)}
    for name in "predict", "predict_set", "novelty", "transform", "suggest", "diagnose":
        assert len(getattr(model, name)(x, 0, profiles=profiles, **stored))
        with pytest.raises(ValueError, match="Give them with evidence="):
            getattr(model, name)(x, 0)
    assert "your own model" in model.describe()


@pytest.mark.parametrize(
    "evidence",
    [
        SMALL,
        100 * SMALL,
        np.log(SMALL),
        np.log(SMALL) + 7,
        pd.DataFrame(SMALL),
        pd.DataFrame(SMALL, columns=["a", "ab", "c"])[["c", "a", "ab"]],
        pd.DataFrame(SMALL, columns=["P(A)", "P(AB)", "P(C)"]).iloc[:, ::-1],
    ],
)
def test_every_form_is_the_same(evidence):
    np.testing.assert_allclose(as_log_probabilities(evidence, 2, CLASSES)[0], np.log(SMALL), 1e-5)


@pytest.mark.parametrize(
    "evidence",
    [
        np.array([0.2, 0.9]),
        special.logit([0.2, 0.9]),
        pd.Series([0.2, 0.9], name="risk"),
        pd.DataFrame({"p_no": [0.8, 0.1]}),
    ],
)
def test_two_classes_may_share_a_column(evidence):
    found, _ = as_log_probabilities(evidence, 2, np.array(["no", "yes"]))
    np.testing.assert_allclose(np.exp(found), [[0.8, 0.2], [0.1, 0.9]], 1e-5)


def test_one_row_of_small_logits_is_read_as_in_training():
    found, _ = as_log_probabilities([[0.1, 0.5, 0.2]], 1, CLASSES, were_logs=True)
    np.testing.assert_allclose(found[0], special.log_softmax([0.1, 0.5, 0.2]), 1e-5)


@pytest.mark.parametrize(
    ("evidence", "message"),
    [
        (SMALL / 2, "sums to 0.5"),
        (np.log(SMALL[:, :2]), "has 2 columns, and needs one for each of the 3"),
        (SMALL[:1], "has 1 rows, and X has 2"),
        (np.where(SMALL > 0.8, np.nan, SMALL), "nan in row 1"),
        (pd.DataFrame(SMALL, columns=[*"xyz"]), "named after one of the classes"),
        ([["a"] * 3] * 2, "table of numbers"),
    ],
)
def test_what_is_ambiguous_is_refused(evidence, message):
    with pytest.raises(ValueError, match=message):
        as_log_probabilities(evidence, 2, CLASSES)


def test_leaks_and_mix_ups_are_refused(light_classifier):
    def fit(model, y, evidence):
        model.fit(X[OLD], y[OLD], SPEAKER[OLD], evidence=evidence[OLD])

    leaked = RandomForestClassifier(20, random_state=0).fit(X, Y).predict_proba(X)
    with pytest.raises(ValueError, match="trained on these rows"):
        fit(FieldClassifier(), Y, leaked)
    with pytest.raises(ValueError, match="trained on these rows"):
        fit(
            FieldRegressor(),
            NUMBERS,
            RandomForestRegressor(20, random_state=0).fit(X, NUMBERS).predict(X),
        )
    with pytest.raises(ValueError, match="fit y far better"):
        fit(FieldClassifier(), Y, np.roll(leaked, 1, 1))
    with pytest.raises(ValueError, match="not both"):
        fit(FieldClassifier(base=BASE), Y, P)
    with pytest.raises(ValueError, match="fitted without evidence="):
        light_classifier.predict(X[NEW], 0, evidence=P[NEW].to_numpy())


def test_a_regressors_predictions():
    base = Ridge().fit(X[FIRST], NUMBERS[FIRST])
    stored, training = base.predict(X), (X[OLD], NUMBERS[OLD], SPEAKER[OLD])
    model = FieldRegressor().fit(*training, evidence=stored[OLD])
    frozen = FieldRegressor(base=FrozenEstimator(base), check_leakage=False).fit(*training)
    one = SPEAKER == 12
    found = model.predict_interval(X[one], 0, evidence=stored[one])
    np.testing.assert_allclose(found, frozen.predict_interval(X[one], 0), atol=1e-3)
    streamed = model.stream().predict_interval(X[one], evidence=stored[one])
    np.testing.assert_allclose(streamed, found, atol=1e-2)


def test_routing_takes_them_to_each_fold():
    with sklearn.config_context(enable_metadata_routing=True):
        params = {"groups": SPEAKER[OLD], "evidence": P[OLD]}
        scores = cross_val_score(FieldClassifier(), X[OLD], Y[OLD], cv=GroupKFold(2), params=params)
    assert scores.mean() > BASE.score(X[OLD], Y[OLD])


def test_the_commands(model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    stored = P.add_prefix("p_").iloc[:, ::-1]
    table = pd.DataFrame(X).add_prefix("f").join(stored).assign(vowel=Y, speaker=SPEAKER)
    table[OLD].to_csv("old.csv", index=False)
    table[NEW].to_csv("new.csv", index=False)
    flags = ["--label=vowel", "--field=speaker", f"--evidence={','.join(stored)}"]
    assert run(["fit", "old.csv", *flags, "--out=model"]) == 0
    assert "Used 10 feature columns" in capsys.readouterr().err
    assert run(["predict", "model", "new.csv", "--out=out.csv"]) == 0
    expected = fieldjax.load("model").predict(
        table[NEW].filter(regex="^f"), SPEAKER[NEW], evidence=P[NEW]
    )
    assert pd.read_csv("out.csv").prediction.tolist() == expected.tolist()
    assert run(["profile", "model", "new.csv", "--out=profiles"]) == 0
    for command, rows in (
        (["score", "model", "new.csv", "--profiles=profiles"], NEW),
        (["evaluate", "old.csv", *flags, "--folds=2"], OLD),
    ):
        assert run([*command, "--json"]) == 0
        error = json.loads(capsys.readouterr().out)["error"]
        assert error["stored_outputs"] == pytest.approx(1 - BASE.score(X[rows], Y[rows]))
        assert error["with_adaptation"] < error["stored_outputs"]
