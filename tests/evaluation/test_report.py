import dataclasses

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from scipy import stats

from fieldjax.evaluation import _charts
from fieldjax.evaluation._report import _projected, page
from fieldjax.evaluation._scores import intervals, summarise
from fieldjax.evaluation._study import ADAPTED, PLAIN, UNORDERED, Z_SCORED, Sets, Study, Units
from fieldjax.evaluation._tables import as_text
from fieldjax.evaluation._verdict import answer, verdict

ODD = ["<b>", "</svg><script>alert(1)</script>", "$x^$", "007", "NA", "_坝\x01", "a&b"]


def study(classes, fields, features=3, errors=(0.1, 0.4, 0.3)):
    """Predictions that are wrong at the given rates."""
    rng, rows = np.random.default_rng(0), np.arange(1200)
    y, x = rows // len(fields) % len(classes), pd.DataFrame(rng.normal(size=(len(rows), features)))
    predictions = {
        name: (y + (rng.random(len(y)) < error)) % len(classes)
        for name, error in zip((ADAPTED, PLAIN, Z_SCORED), errors, strict=True)
    }
    field = rows % len(fields)
    units = Units(field, "fields")
    return Study("Model", 5, x, classes, y, fields, field, predictions, units, 0, x / 2)


def parsed(study):
    return BeautifulSoup(page(study, summarise(study), "<i>.csv"), "html.parser")


def test_labels_stay_text_and_nothing_is_fetched():
    soup = parsed(study(ODD, ODD))
    assert not soup.find_all(["b", "i", "script", "link", "img"])
    assert set(ODD) <= {cell.text for cell in soup.select("tbody th")}
    assert {"<b>", "$x^$", "007"} <= {text.text for text in soup.select("svg text")}
    assert len(soup.select("figure > svg")) == 7
    links = [v for tag in soup.find_all() for k, v in tag.attrs.items() if k.endswith("href")]
    assert all(link.startswith(("#", "data:")) for link in links)
    assert "http://" not in str(soup)


def test_many_fields_and_classes_of_one_constant_feature():
    wide = study(list(map(str, range(30))), list(map(str, range(40))))
    ids, x = list(map(str, range(1200))), pd.DataFrame(np.ones((1200, 1)))
    text = parsed(dataclasses.replace(wide, ids=ids, field=np.arange(1200), x=x, cleaned=x)).text
    assert "200 more are left out" in text
    assert "the 24 classes most often confused" in text


@pytest.mark.parametrize(
    ("errors", "effect", "rank"),
    [
        ((0.1, 0.4, 0.3), "helps", "worse than"),
        ((0.4, 0.1, 0.1), "does harm", "better than"),
        ((0, 0, 0), "makes no clear difference", "not clearly different from"),
    ],
)
def test_the_answer(errors, effect, rank):
    words = answer(summarise(study([*"ab"], [*"pqrstu"], errors=errors)))
    assert words.startswith(f"Adapting {effect}:")
    assert words.endswith(f"{rank} adapting.")


def test_intervals_resample_fields_and_not_rows():
    rng, field = np.random.default_rng(0), np.repeat(np.arange(20), 200)
    wrong = pd.DataFrame({"error": rng.random(4000) < rng.uniform(0, 0.6, 20)[field]})
    rates = wrong.error.groupby(field).mean()
    expected = stats.ttest_1samp(rates, 0).confidence_interval()
    assert intervals(wrong, field)["error"] == pytest.approx(expected, abs=0.008)


def test_the_verdict_tells_what_the_error_hides():
    """Adapting mends some rows of the large class, and loses half of the rare one in field q."""
    y, field = np.tile([0] * 18 + [1] * 2, 4), np.repeat(np.arange(4), 20)
    plain, adapted = y.copy(), y.copy()
    plain[[0, 40, 60, 61]], adapted[[38, 39, 59]] = 1, 0
    sets = Sets(0.9, np.arange(80) >= 5, np.where(field == 0, 3, 1))
    predictions = {ADAPTED: adapted, PLAIN: plain}
    x, units = pd.DataFrame({"a": y}), Units(field, "fields", joined=[["r", "s"]], shared_rows=8)
    one = Study("Model", 2, x, ["large", "rare"], y, [*"pqrs"], field, predictions, units)
    figures = summarise(one := dataclasses.replace(one, sets=sets, unfamiliar=["q"]))
    assert figures["harmed"] == {"classes": ["rare"], "fields": ["q"], "classes_in_fields": []}
    assert figures["sets"] == {
        "target": 0.9,
        "coverage": 75 / 80,
        "size": 1.5,
        "least_coverage": 0.75,
    }
    for text in " ".join(as_text(figures).split()), parsed(one).text:
        assert "but lowers balanced accuracy" in text
        assert f"from {(68 / 72 + 1) / 2:.1%} to {(1 + 5 / 8) / 2:.1%}" in text
        assert "1 of the 2 classes: 'rare' from 100.0% to 62.5%" in text
        assert "1 of the 4 groups: 'q' from 0.0% to 10.0%" in text
        assert "1.50 classes" in text
        assert "share rows stayed in one fold: 'r' with 's'" in text
        assert (
            "predict would refuse 1 of the 4 groups as far outside those of training: 'q'" in text
        )


def test_the_timeline_is_in_time_order(monkeypatch):
    drawn, draw = [], _charts.timeline
    monkeypatch.setattr(_charts, "timeline", lambda *given: drawn.append(given[0]) or draw(*given))
    plain = study([*"abc"], ["<b>", "q"])
    predictions = plain.predictions | {UNORDERED: plain.predictions[PLAIN]}
    ordered = dataclasses.replace(plain, predictions=predictions, time=-np.arange(1200))
    soup = parsed(ordered)
    assert "Along time" in soup.text
    assert not soup.find_all("b")
    assert "Without the rows' order" in verdict(summarise(ordered))[0]
    assert [list(labels) for labels in drawn] == [["true", "with order", "without order"]] * 2
    np.testing.assert_array_equal(drawn[0].true, plain.y[::-2])


@pytest.mark.parametrize("classes", [2, 3])
def test_the_picture_separates_classes_that_differ_along_a_quiet_column(classes):
    rng, y = np.random.default_rng(0), np.arange(600) % classes
    x = pd.DataFrame(rng.normal(size=(600, 1)) + 0.05 * rng.normal(size=(600, 4)))
    x[1] += 0.5 * y
    (points,) = _projected([x.mask(np.eye(600, 4, dtype=bool))], y)
    assert abs(np.corrcoef(points[:, 0], y)[0, 1]) > 0.9
    assert points[:, 1].std() > 0.01
