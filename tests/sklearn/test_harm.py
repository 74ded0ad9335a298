"""Awkward fields, on which giving groups must not make an answer worse."""

import numpy as np
import pytest

import fieldjax
from fieldjax.evaluation import score
from fieldjax.sklearn import FieldClassifier

pytestmark = pytest.mark.filterwarnings(
    "ignore:FieldClassifier got no groups", "ignore:.*unlike the training fields"
)


def simulated(seed, counts, fields, shift):
    """Each field has these `counts` of four classes, which lie 4.2 noise units apart."""
    random = np.random.default_rng(seed)
    y = np.concatenate([random.permutation(4).repeat(counts) for _ in range(fields)])
    g = np.arange(fields).repeat(sum(counts))
    x = 3 * np.eye(4, 6)[y] + random.normal(size=(len(y), 6))
    order = random.permutation(len(y))
    return (x + shift * random.normal(size=(fields, 6))[g])[order], y[order], g[order]


@pytest.fixture(scope="module", params=[0.3, 1.5], ids=["small styles", "large styles"])
def case(request):
    x, y, g = simulated(0, [25] * 4, 16, request.param)
    return FieldClassifier().fit(x, y, g), request.param


def test_clear_rare_rows_keep_their_label_and_their_place_in_sets(case):
    model, shift = case
    x, y, g = simulated(1, [96, 2, 1, 1], 40, shift)
    is_rare = np.bincount(4 * g + y)[4 * g + y] < 3
    is_clear = is_rare & (model.predict_proba(x)[np.arange(len(y)), y] > 0.9)
    assert is_clear.sum() > 15
    assert np.mean(model.predict(x, g)[is_clear] == y[is_clear]) >= 0.95
    assert model.predict_set(x, g)[is_clear, y[is_clear]].mean() >= 0.95


@pytest.mark.parametrize("counts", [[90, 6, 3, 1], [50, 50, 0, 0]], ids=["steep", "two classes"])
def test_an_uneven_field_is_not_taken_for_a_balanced_one(case, counts):
    model, shift = case
    x, y, g = simulated(2, counts, 40, shift)
    assert model.score(x, y, groups=g) >= model.score(x, y)


@pytest.mark.parametrize("junk", ["blank", "nearly blank", "stuck"])
def test_rows_without_information_change_nothing(vowel_classifier, vowel, junk):
    model, x, y, g = vowel_classifier, vowel.test.x, vowel.test.y, vowel.test.g
    extra = {
        "blank": np.full_like(x, np.nan),
        "nearly blank": np.where(np.arange(10) == 9, x, np.nan),
        "stuck": x[::66].repeat(66, 0),
    }[junk]
    beside = model.predict(np.r_[x, extra], np.r_[g, g])[: len(x)]
    assert np.mean(beside != y) <= np.mean(model.predict(x, g) != y) + 0.01

    own, order = np.flatnonzero(g == 8), np.random.default_rng(0).permutation(66)
    first, later = own[order[:44]], own[order[44:]]
    padded = np.r_[x[first], extra[own]]
    labels = []
    for earlier in x[first], padded:
        stream, profiles = model.stream(), {8: model.profile(earlier)}
        stream.predict(earlier)
        labels.append([stream.predict(x[later]), model.predict(x[later], 8, profiles=profiles)])
    clean, found = np.mean(np.array(labels) != y[later], 2)
    assert (found <= clean + 0.05).all()  # one row of the 22


def patients(seed, count):
    """One diagnosis each, which single rows hardly show. Some patients have many more rows."""
    random = np.random.default_rng(seed)
    g = np.arange(count).repeat(np.where(np.arange(count) % 5, 12, 60))
    x = random.normal(size=(len(g), 4)) + 0.2 * random.normal(size=(count, 4))[g]
    return x + (g % 2)[:, None] * [1, 0, 0, 0], np.array(["well", "ill"])[g % 2], g


@pytest.mark.usefixtures("light_fit")
def test_fields_of_one_label_get_one_answer(tmp_path):
    model, (x, y, g) = FieldClassifier().fit(*patients(0, 40)), patients(1, 100)
    assert "one label" in model.describe()
    p, first = model.predict_proba(x, g), np.unique(g, return_index=True)[1]
    np.testing.assert_allclose(p, p[first][g], atol=1e-5)
    right = model.predict(x, g)[first] == y[first]
    assert right.mean() > model.score(x, y) + 0.1
    assert abs(p[first].max(1).mean() - right.mean()) < 0.1

    fieldjax.save(model, tmp_path / "model")
    np.testing.assert_array_equal(fieldjax.load(tmp_path / "model").predict_proba(x, g), p)
    assert (model.predict(x[:12], 7, ["ill"] + [None] * 11) == "ill").all()
    with pytest.raises(ValueError, match="both 'ill' and 'well' in field 7"):
        model.predict(x[:2], 7, ["ill", "well"])

    figures = score(model, x, y, g).figures
    assert figures["counted"] == "fields" and "count groups" in figures["verdict"]
    assert figures["error"]["with_adaptation"] == pytest.approx(1 - right.mean())
