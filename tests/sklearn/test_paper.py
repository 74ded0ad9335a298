import numpy as np
import pytest

from fieldjax.sklearn import FieldNCM, FieldQDF
from tests import oracle


def wrong(model, vowel):
    model.fit(vowel.train.x, vowel.train.y, vowel.train.g)
    return (model.predict(vowel.test.x, vowel.test.g) != vowel.test.y).sum()


@pytest.mark.parametrize(
    ("rule", "beta", "rounds", "count"),
    [
        ("bdr", 1.0, 0, 228),  # the paper's 49.35%
        ("bdr", 0.003, 3, 182),  # the paper's 39.39%
        ("bdr", 0.03, 5, 203),
        ("vdr", 0.03, 5, 191),
        ("tbr", 0.03, 5, 143),
    ],
)
def test_vowel_counts(vowel, rule, beta, rounds, count):
    assert abs(wrong(FieldNCM(beta, 0.0, rounds, rule), vowel) - count) <= 1


def test_defaults_on_vowels(vowel):
    model = FieldNCM()
    assert wrong(model, vowel) / 462 <= 0.37
    assert wrong(FieldNCM(model.beta_, model.gamma_, model.max_iter_), vowel) == wrong(model, vowel)
    assert model.beta is None


@pytest.mark.slow
def test_field_qdf_beats_plain_mqdf_on_styled_fields():
    x, y = oracle.styled(1, fields=24, rows=60, spread=2.0)
    old, new = ((a.reshape(-1, 5), b.ravel()) for a, b in ((x[:8], y[:8]), (x[8:], y[8:])))
    model = FieldQDF().fit(*old, np.arange(480) // 60)
    plain = FieldQDF(rule="bdr", max_iter=0, n_axes=model.n_axes_).fit(*old)
    assert 1 - model.score(*new, groups=np.arange(960) // 60) < 0.7 * (1 - plain.score(*new))


def test_given_settings_stay_while_others_are_chosen(vowel):
    model = FieldNCM(beta=0.07, rule="bdr").fit(vowel.train.x, vowel.train.y, vowel.train.g)
    assert model.beta_ == 0.07
    assert model.max_iter_ == model.n_iter_ - 1 > 0


@pytest.mark.parametrize("rule", ["fdr", "fdr+tbr"])
def test_fdr_uses_the_style_of_the_training_field_with_that_id(vowel, rule):
    x, y, g = vowel.train.x, vowel.train.y, np.array(list("hgfedcba"))[vowel.train.g]
    model = FieldNCM(0.03, 0.0, 1, rule).fit(x, y, g)
    raw, means = (oracle.fbm(x, y, g, 0.03, 0.0, rounds) for rounds in (0, 1))
    found = model.predict(x[::2], g[::2])
    for name in set(g):
        matrix, shift, _ = oracle.snt(x[g == name], raw[y[g == name]], 0.03, 0.0)
        z = x[::2][g[::2] == name] @ matrix + shift
        labels = oracle.nearest(z, means) if rule == "fdr" else oracle.tbr(z, means, 0.03, 0.0)
        np.testing.assert_array_equal(found[g[::2] == name], labels)
    with pytest.warns(UserWarning, match="'new'.* not in training"):
        model.predict(x[:5], "new")


def test_ragged_fields_match_the_oracle():
    sizes = [1, 2, 4, 100, 9, 33, 5000]
    x, y = oracle.styled(0, fields=7, rows=5000, spread=1.5)
    keep = np.arange(5000) < np.array(sizes)[:, None]
    x, y, g = x[keep], y[keep], np.repeat(np.arange(7), sizes)
    model, means = FieldNCM(0.1, 0.2, 2).fit(x, y, g), oracle.fbm(x, y, g, 0.1, 0.2, 2)
    np.testing.assert_allclose(model.model_.means, means, atol=1e-3)
    expected = np.concatenate([oracle.tbr(x[g == f], means, 0.1, 0.2) for f in range(7)])
    assert (model.predict(x, g) != expected).sum() <= 2


def test_a_singular_field_warns(vowel):
    model = FieldNCM(0.0, 0.0, 1).fit(vowel.train.x, vowel.train.y, vowel.train.g)
    with pytest.warns(UserWarning, match="'tiny'.*Raise beta"):
        assert np.isfinite(model.predict_proba(vowel.test.x[:3], "tiny")).all()


@pytest.mark.parametrize(
    "bad", [{"rule": "TBR"}, {"beta": -1}, {"gamma": np.nan}, {"max_iter": 1.5}, {"n_axes": -1}]
)
def test_bad_settings_are_named(vowel, bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        FieldQDF(**bad).fit(vowel.train.x, vowel.train.y, vowel.train.g)
