import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from scipy import stats

from fieldjax.cli import _evaluation
from fieldjax.cli._evaluation import (
    ADAPTED,
    PLAIN,
    Z_SCORED,
    Study,
    _intervals,
    _z_scored,
    answer,
    cross_validate,
    summarise,
)
from fieldjax.cli._inputs import Labelled
from fieldjax.cli._main import run
from fieldjax.cli._report import page
from fieldjax.sklearn import FieldClassifier

ODD = ["<b>", "</svg><script>alert(1)</script>", "$x^$", "007", "NA", "_坝\x01", "a&b"]


def study(classes, fields, features=3, errors=(0.1, 0.4, 0.3)):
    """Predictions that are wrong at the given rates."""
    rng, rows = np.random.default_rng(0), np.arange(1200)
    y, x = rows // len(fields) % len(classes), rng.normal(size=(len(rows), features))
    predictions = {
        name: (y + (rng.random(len(y)) < error)) % len(classes)
        for name, error in zip((ADAPTED, PLAIN, Z_SCORED), errors, strict=True)
    }
    return Study("Model", 5, x, classes, y, fields, rows % len(fields), predictions, 0, x / 2, None)


def parsed(study):
    return BeautifulSoup(page(study, summarise(study), "<i>.csv"), "html.parser")


def test_labels_stay_text_and_nothing_is_fetched():
    soup = parsed(study(ODD, ODD))
    assert not soup.find_all(["b", "i", "script", "link", "img"])
    assert set(ODD) <= {cell.text for cell in soup.select("tbody th")}
    assert {"<b>", "$x^$", "007"} <= {text.text for text in soup.select("svg text")}
    assert len(soup.select("figure > svg")) == 5
    links = [v for tag in soup.find_all() for k, v in tag.attrs.items() if k.endswith("href")]
    assert all(link.startswith(("#", "data:")) for link in links)
    assert "http://" not in str(soup)


def test_many_fields_and_classes_of_one_constant_feature():
    wide = study(list(map(str, range(30))), list(map(str, range(40))))
    ids, x = list(map(str, range(1200))), np.ones((1200, 1))
    text = parsed(dataclasses.replace(wide, ids=ids, field=np.arange(1200), x=x, cleaned=x)).text
    assert "200 more are left out" in text
    assert "the 24 classes most often confused" in text


@pytest.mark.parametrize(
    ("errors", "verdict", "rank"),
    [
        ((0.1, 0.4, 0.3), "helps", "worse than"),
        ((0.4, 0.1, 0.1), "does harm", "better than"),
        ((0, 0, 0), "makes no clear difference", "not clearly different from"),
    ],
)
def test_the_answer(errors, verdict, rank):
    words = answer(summarise(study([*"ab"], [*"pqrstu"], errors=errors)))
    assert words.startswith(f"Adapting {verdict}:")
    assert words.endswith(f"{rank} adapting.")


def test_intervals_resample_fields_and_not_rows():
    rng, field = np.random.default_rng(0), np.repeat(np.arange(20), 200)
    wrong = pd.DataFrame({"error": rng.random(4000) < rng.uniform(0, 0.6, 20)[field]})
    rates = wrong.error.groupby(field).mean()
    expected = stats.ttest_1samp(rates, 0).confidence_interval()
    assert _intervals(wrong, field)["error"] == pytest.approx(expected, abs=0.008)


def test_z_scores_within_fields():
    x = np.array([[1, 0.1], [10, 7], [3, 0.1], [30, 8], [5, 5]])
    expected = [[-1, 0], [-1, -1], [1, 0], [1, 1], [0, 0]]
    np.testing.assert_allclose(_z_scored(x, np.array([0, 1, 0, 1, 2])), expected)


def test_the_default_model_is_compared_with_its_own_single_rows(vowel, monkeypatch):
    # One fold, with the shapes of the other tests, saves compilations.
    train, table = vowel.train, pd.concat([vowel.train.table, vowel.test.table])
    monkeypatch.setattr(_evaluation, "_splits", lambda *_: [np.split(np.arange(990), [528])])
    data = Labelled(table.filter(regex=r"f\d"), table.vowel.values, table.speaker.values, {})
    with pytest.warns(UserWarning, match="got no groups"):
        found = cross_validate(FieldClassifier(), data, folds=2).predictions
    model = FieldClassifier().fit(train.x, train.y, train.g)
    np.testing.assert_array_equal(found[ADAPTED][528:], model.predict(vowel.test.x, vowel.test.g))
    with pytest.warns(UserWarning, match="got no groups"):
        np.testing.assert_array_equal(found[PLAIN][528:], model.predict(vowel.test.x))


def test_the_command_writes_the_figures_that_it_prints(vowel, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    vowel.train.table.to_csv("train.csv", index=False)
    flags = "--label=vowel --field=speaker --model=ncm --folds=8 --json --report=page.html"
    assert run(["evaluate", "train.csv", *flags.split()]) == 0
    figures = json.loads(capsys.readouterr().out)
    soup = BeautifulSoup((tmp_path / "page.html").read_bytes(), "html.parser")
    shown = [row.td.text for row in soup.table.tbody.find_all("tr")]
    assert shown == [f"{figures['error'][name]:.1%}" for name in (ADAPTED, PLAIN, Z_SCORED)]

    x, y, g = vowel.train.x, vowel.train.y, vowel.train.g
    z = np.concatenate([stats.zscore(x[g == speaker]) for speaker in range(8)])
    means = np.array([z[(g != 2) & (y == k)].mean(0) for k in range(11)])
    nearest = ((z[g == 2, None] - means) ** 2).sum(2).argmin(1)
    assert figures["fields"][2]["error"][Z_SCORED] == pytest.approx(np.mean(nearest != y[g == 2]))
