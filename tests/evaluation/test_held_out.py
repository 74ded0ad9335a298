import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score
from sklearn.model_selection import GroupKFold, cross_val_predict

from fieldjax.evaluation import _rivals, evaluate, score
from fieldjax.evaluation._held_out import _one_fold
from fieldjax.evaluation._rows import read_rows
from fieldjax.evaluation._study import ADAPTED, COMMONEST, PLAIN, TREES
from fieldjax.sklearn import FieldClassifier, FieldNCM

pytestmark = pytest.mark.usefixtures("light_fits")


def test_any_classifier_is_scored_on_held_out_fields(vowel):
    x, y, g, model = vowel.train.x, vowel.train.y, vowel.train.g, LogisticRegression(max_iter=300)
    result = evaluate(model, x, y, g, folds=4)
    expected = cross_val_predict(model, x, y, groups=g, cv=GroupKFold(4))
    np.testing.assert_array_equal(result.predictions[PLAIN], expected)
    assert result.figures["error"] == pytest.approx(
        {PLAIN: np.mean(expected != y), COMMONEST: 10 / 11}
    )
    assert f"The error is {np.mean(expected != y):.1%}" in str(result)


def test_a_field_column_is_as_groups(vowel):
    table, settings = vowel.train.table.set_axis(range(1000, 1528)), (0.03, 0.0, 2)
    x, y = table.drop(columns="vowel"), table.vowel.map("v{}".format)
    inside = evaluate(FieldNCM(*settings, field_column="speaker"), x, y, folds=2)
    beside = evaluate(FieldNCM(*settings), x.drop(columns="speaker"), y, x.speaker, folds=2)
    assert inside.figures == beside.figures
    assert list(inside.predictions) == [ADAPTED, PLAIN, TREES, COMMONEST]
    assert inside.predictions.ne(y, axis=0).mean().to_dict() == inside.figures["error"]
    with pytest.raises(ValueError, match="pass groups="):
        evaluate(FieldNCM(), x, y)


def test_a_fitted_model_on_rows_that_lack_a_class_and_have_a_new_one(vowel):
    model = FieldNCM(0.03, 0.0, 2).fit(vowel.train.x, vowel.train.y, vowel.train.g)
    x, y, g = vowel.test.x, np.where(vowel.test.y == 3, 77, vowel.test.y), vowel.test.g
    with pytest.warns(UserWarning, match="lacks 1 of these rows' classes, such as '77'"):
        result = score(model, x, y, g, thorough=True)
    labels = model.predict(x, g)
    np.testing.assert_array_equal(result.predictions[ADAPTED], labels)
    balanced = recall_score(y, labels, labels=np.unique(y), average="macro")
    assert result.figures["balanced_accuracy"][ADAPTED] == pytest.approx(balanced)
    assert "fitted beforehand" in result.to_html()
    alone = score(model, x[:66], vowel.test.y[:66], "one").figures
    assert alone["resampled"] == "rows"
    assert np.diff(alone["error_interval"][ADAPTED]) > 0.1


def test_z_scores_within_fields():
    x = pd.DataFrame([[1, 0.1], [10, 7], [3, 0.1], [30, 8], [5, 5]]).assign(kind=[*"abcab"])
    z = _rivals.z_scored(x, np.array([0, 1, 0, 1, 2]))
    np.testing.assert_allclose(z[[0, 1]], [[-1, 0], [-1, -1], [1, 0], [1, 1], [0, 0]])
    assert z.kind.equals(x.kind)


def test_trees_take_gaps_and_categories():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"kind": rng.choice([*"abc"], 400), "size": rng.normal(size=400)})
    y = (x.kind == "b") ^ (x["size"] > 0)
    x = x.assign(never=np.nan, sometimes=np.where(rng.random(400) < 0.5, np.nan, 1))
    new = pd.concat([x[300:], x[:1].assign(kind="unseen")])
    classes, p = _rivals.boosted_trees(x[:300], y[:300], new)
    assert (classes[p.argmax(1)][:100] == y[300:]).mean() > 0.95
    names = y[:300].map({True: "yes", False: "no"})
    classes, p = _rivals.boosted_trees(x[:300], names, new, {"yes": 1, "no": 1e-9})
    assert set(classes[p.argmax(1)]) == {"yes"}


@pytest.mark.slow
def test_the_default_model_is_compared_with_its_own_single_rows(vowel):
    train, test = vowel.train, vowel.test
    table = pd.concat([train.table, test.table])
    rows = read_rows(FieldClassifier(), table.filter(regex=r"f\d"), table.vowel, table.speaker)
    old, new = np.split(np.arange(990), [528])
    found = _one_fold(
        FieldClassifier(), rows, (old, new), coverage=0.9, thorough=False, z=None
    ).by_method
    model = FieldClassifier().fit(train.x, train.y, train.g)
    np.testing.assert_array_equal(found[ADAPTED].values, model.predict(test.x, test.g))
    with pytest.warns(UserWarning, match="got no groups"):
        np.testing.assert_array_equal(found[PLAIN].values, model.predict(test.x))
