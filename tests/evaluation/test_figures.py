"""The figures against scikit-learn's own, and the findings against tables whose truth is known."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression, Ridge

from fieldjax.evaluation import evaluate, score
from fieldjax.evaluation._metrics import auc
from fieldjax.evaluation._scores import intervals, summarise
from fieldjax.evaluation._study import ADAPTED, PLAIN, Study, Units
from fieldjax.evaluation._verdict import verdict
from fieldjax.sklearn import FieldClassifier, FieldNCM

pytestmark = pytest.mark.usefixtures("light_fits")


def table(classes=2, groups=8, rows=80, columns=20, seed=0):
    """Columns c0 to c2 are shifted. c0 and c5 show the class, whose mix differs between groups."""
    random, group = np.random.default_rng(seed), np.arange(groups).repeat(rows)
    y = np.concatenate(
        [random.choice(classes, rows, p=random.dirichlet([2] * classes)) for _ in range(groups)]
    )
    x = random.normal(size=(len(y), columns))
    x[:, [0, 5]] += y[:, None] * [1.5, 2.0]
    x[:, :3] += 0.7 * random.normal(size=(groups, 3))[group]
    return pd.DataFrame(x).add_prefix("c"), np.array(["no", "yes", "zed"])[y], group


@pytest.mark.parametrize(("classes", "positive"), [(2, None), (2, "no"), (3, None)])
def test_every_figure_is_scikit_learns(classes, positive):
    x, y, group = table(classes)
    model = FieldNCM(beta=0.3, gamma=0.0, max_iter=1)
    result = evaluate(model, x, y, group, folds=2, positive=positive)
    figures, positive = result.figures, positive or "yes"
    json.dumps(figures, allow_nan=False)
    assert list(result.probabilities) == list(figures["auc"]) == list(figures["error"])
    assert figures["error"]["commonest_class"] == pytest.approx(
        1 - pd.Series(y).value_counts(normalize=True).max()
    )
    for method, p in result.probabilities.items():
        labels = result.predictions[method]
        expected = {
            "error": metrics.zero_one_loss(y, labels),
            "balanced_accuracy": metrics.balanced_accuracy_score(y, labels),
            "log_loss": metrics.log_loss(y, p),
        }
        if classes == 2:
            outcome, stated, said = y == positive, p[positive], labels == positive
            expected["auc"] = metrics.roc_auc_score(outcome, stated)
            precision, recall, *_ = metrics.precision_recall_fscore_support(
                outcome, said, zero_division=np.nan, average=None
            )
            expected |= dict(zip(["specificity", "sensitivity"], recall, strict=True))
            expected |= dict(
                zip(
                    ["negative_predictive_value", "positive_predictive_value"],
                    precision,
                    strict=True,
                )
            )
            own = metrics.roc_auc_score(outcome[group == 1], stated[group == 1])
            assert figures["fields"][1]["auc"][method] == pytest.approx(own)
        else:
            outcome, stated = y == p.idxmax(axis=1), p.max(axis=1)
            expected["auc"] = metrics.roc_auc_score(y, p, multi_class="ovr")
        sizes = np.histogram(stated, np.linspace(0, 1, 11))[0]
        gaps = np.subtract(*calibration_curve(outcome, stated, n_bins=10, strategy="uniform"))
        expected["calibration_error"] = np.average(abs(gaps), weights=sizes[sizes > 0])
        for name, value in expected.items():
            low, high = figures[f"{name}_interval"][method]
            if np.isnan(value):
                assert figures[name][method] is low is None
            else:
                assert figures[name][method] == pytest.approx(value, abs=1e-9), (name, method)
                assert low - 1e-9 <= value <= high + 1e-9


def test_the_interval_of_the_auc_is_that_of_resampling_it():
    random, group = np.random.default_rng(0), np.arange(40).repeat(20)
    y = random.integers(2, size=800)
    p = 1 / (1 + np.exp(random.normal(size=800) - y * random.uniform(0, 2, 40)[group]))
    drawn = (20 * random.integers(40, size=(400, 40, 1)) + np.arange(20)).reshape(400, -1)
    expected = np.quantile([metrics.roc_auc_score(y[k], p[k]) for k in drawn], [0.025, 0.975])
    found = intervals(pd.DataFrame({"auc": auc(np.c_[1 - p, p], y, 1)}), group)["auc"]
    assert found == pytest.approx(expected, abs=0.008)


@pytest.mark.parametrize("seed", range(3))
def test_the_shifted_columns_rank_first_and_one_is_relied_on(seed):
    figures = evaluate(LogisticRegression(), *table(seed=seed)).figures
    shift, importance = (pd.Series(figures[f"column_{n}"]) for n in ("shift", "importance"))
    assert set(shift.nlargest(3).index) == {"c0", "c1", "c2"}
    assert shift["c5"] < 0.15  # its mean differs too, but only with the class mix
    assert set(importance.nlargest(2).index) == {"c0", "c5"}
    assert figures["shifted_and_relied_on"][0] == "c0"
    assert "The model relies on 'c0'" in figures["verdict"]


def test_a_number_gets_the_same_columns_and_the_training_mean():
    x, _, group = table()
    y = x.c5 + x.c7
    result = evaluate(Ridge(), x, y, group, folds=8)
    means = [y[group != k].mean() for k in group]
    assert result.figures["error"]["training_mean"] == pytest.approx(abs(y - means).mean())
    assert set(pd.Series(result.figures["column_importance"]).nlargest(2).index) == {"c5", "c7"}
    assert "Each column" in result.to_html()


def test_a_gain_from_the_class_mix_is_told_from_a_real_one():
    """In 'steep', adapting only says yes more often. In 'even', it tells rows apart better."""
    y, group = np.r_[[0] * 20, [1] * 180, [0, 1] * 100], np.repeat([0, 1], 200)
    noise = np.random.default_rng(0).normal(size=400)
    logits = {
        ADAPTED: 2 * y - 1 + np.where(group, 0.3 * noise, noise + 2.5),
        PLAIN: 2 * y - 1 + noise,
    }
    p = {method: 1 / (1 + np.exp(np.c_[z, -z])) for method, z in logits.items()}
    study = Study(
        model="Model",
        folds=2,
        x=pd.DataFrame({"a": noise}),
        classes=["no", "yes"],
        y=y,
        ids=["steep", "even"],
        field=group,
        predictions={method: each.argmax(1) for method, each in p.items()},
        probabilities=p,
        units=Units(group, "fields"),
    )
    figures = summarise(study)
    assert figures["gains_from_class_mix"] == ["steep"]
    (fall,) = figures["harmed"]["classes_in_fields"]
    assert (fall["field"], fall["class"]) == ("steep", "no")
    text = " ".join(verdict(figures))
    assert "In group 'steep', the gain comes from following the group's class mix" in text
    assert "beyond chance for class 'no' in group 'steep'" in text
    assert "field" not in text


@pytest.fixture(scope="module")
def model(light_fits):
    return FieldClassifier().fit(*table(columns=10))


def test_diagnose_finds_a_new_groups_shifts_without_labels(model):
    x, _, group = table(columns=10, groups=2, rows=200, seed=1)
    x.loc[group == 1, "c8"], x.loc[group == 1, "c9"] = x.c8 - 3, 0.5
    with warnings.catch_warnings(action="ignore"):  # that c9 is stuck
        lines = model.diagnose(x, group)
    assert lines.most_shifted[1] == "c8"
    assert lines.shift_c8.tolist() == pytest.approx([0, -3], abs=0.3)
    assert lines.shift_c9[1] == pytest.approx(0.5, abs=0.15)
    assert lines.constant_columns.tolist() == ["", "c9"]
    assert (lines.status == "OK").all()
    assert abs(lines.shift_c5).max() < 0.3


def test_the_curves_and_the_report_of_a_fitted_model(model):
    x, y, group = table(columns=10, groups=4, rows=160, seed=2)
    result = score(model, x, y, group, thorough=True)
    by_rows, by_known = (result.figures[f"error_by_{name}"] for name in ("rows", "known"))
    assert [point["rows"] for point in by_rows] == [1, 4, 16, 64]
    assert [point["known"] for point in by_known] == [0, 4, 16, 64]
    assert by_rows[0]["error"] == result.figures["error"][PLAIN]
    assert by_known[0]["error"] == result.figures["error"][ADAPTED]
    soup = BeautifulSoup(result._repr_html_(), "html.parser")
    assert not soup.find_all(["html", "title", "script"])
    assert {"How much to collect", "The probabilities"} <= {h.text for h in soup.select("h2")}
    assert "field" not in soup.select_one("div").text.lower().replace("fieldjax", "").replace(
        "fieldclassifier", ""
    )
    assert f"{result.figures['auc'][ADAPTED]:.3f}" in str(result)


def test_score_takes_profiles(model):
    x, y, _ = table(columns=10, groups=1, rows=160, seed=3)
    profiles = {"new": model.profile(x[:120], known=y[:120])}
    result = score(model, x[120:], y[120:], "new", profiles=profiles)
    expected = model.predict_proba(x[120:], "new", profiles=profiles)
    np.testing.assert_allclose(result.probabilities[ADAPTED], expected, atol=1e-6)
    assert abs(expected - model.predict_proba(x[120:], "new")).max() > 0.01


def test_positive_must_be_one_of_two_classes():
    with pytest.raises(ValueError, match="The classes are 'no' and 'yes'"):
        evaluate(LogisticRegression(), *table(), positive="maybe")
    with pytest.raises(ValueError, match="exactly two"):
        evaluate(LogisticRegression(), *table(3), positive="no")
