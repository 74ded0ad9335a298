"""Known labels, profiles and levels of groups."""

import datetime
import pickle

import jax
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import fieldjax
from fieldjax.classify._pipeline import FieldModel
from fieldjax.cli._main import run
from fieldjax.sklearn import FieldClassifier
from fieldjax.sources._fields import embed_field


@pytest.fixture(scope="module")
def visits(vowel, vowel_classifier):
    """Each new speaker's profile from half of their rows, and the other half in fives."""
    test, later = vowel.test, np.arange(len(vowel.test.y)) % 66 >= 33
    profiles = {g: vowel_classifier.profile(test.x[~later & (test.g == g)]) for g in range(8, 15)}
    rows = np.random.default_rng(0).permutation(np.flatnonzero(later))
    rows = rows[np.argsort(test.g[rows], kind="stable")]
    ids = 100 * test.g[rows] + np.arange(len(rows)) % 33 // 5
    return test.x[rows], test.y[rows], ids, profiles


def test_a_profile_closes_most_of_the_gap_to_the_whole_field(vowel, vowel_classifier, visits):
    x, y, ids, profiles = visits
    alone = np.mean(vowel_classifier.predict(x, ids) != y)
    whole = np.mean(vowel_classifier.predict(vowel.test.x, vowel.test.g) != vowel.test.y)
    by_visit = {id_: profiles[id_ // 100] for id_ in ids}
    remembered = np.mean(vowel_classifier.predict(x, ids, profiles=by_visit) != y)
    assert alone - remembered > 0.7 * (alone - whole) > 0.1
    assert np.mean(vowel_classifier.predict(x, ids) != y) == alone  # nothing is kept


def test_a_profile_that_the_rows_belie_is_let_go(vowel, vowel_classifier):
    """Each speaker comes with the profile of another, as after a large drift."""
    x, y, g = vowel.test.x, vowel.test.y, vowel.test.g
    others = {k: vowel_classifier.profile(x[g == 8 + (k - 7) % 7]) for k in range(8, 15)}
    usual = np.mean(vowel_classifier.predict(x, g) != y)
    assert np.mean(vowel_classifier.predict(x, g, profiles=others) != y) < usual + 0.04
    streamed = [vowel_classifier.stream(profile=p).predict(x[g == k]) for k, p in others.items()]
    assert np.mean(np.concatenate(streamed) != y) < usual + 0.04


def test_a_field_without_a_profile_is_as_before(vowel_classifier, visits):
    x, _, ids, profiles = visits
    some = vowel_classifier.predict_proba(x, ids, profiles={ids[0]: profiles[8]})
    none = vowel_classifier.predict_proba(x, ids)
    np.testing.assert_allclose(some[ids != ids[0]], none[ids != ids[0]], atol=1e-3)
    assert abs(some - none)[ids == ids[0]].max() > 0.1


def test_a_profile_is_small_and_saves_like_a_model(vowel, vowel_classifier, visits, tmp_path):
    x, _, ids, profiles = visits
    fieldjax.save(profiles[8], tmp_path / "ann")
    both = profiles[8], fieldjax.load(tmp_path / "ann")
    answers = [vowel_classifier.predict_proba(x, ids, profiles={ids[0]: p}) for p in both]
    np.testing.assert_array_equal(*answers)
    longer = vowel_classifier.profile(vowel.test.x[:66])
    assert len(pickle.dumps(longer)) == len(pickle.dumps(profiles[8])) < 4000


def test_a_profile_serves_only_its_own_model(vowel, visits, light_fit):
    x, _, ids, profiles = visits
    other = FieldClassifier().fit(vowel.train.x[66:], vowel.train.y[66:], vowel.train.g[66:])
    with pytest.raises(ValueError, match="another model"):
        other.predict(x, ids, profiles={ids[0]: profiles[8]})
    with pytest.raises(ValueError, match="another model"):
        other.stream(profile=profiles[8])


def test_profiles_that_match_nothing_are_named(vowel_classifier, visits):
    x, _, ids, profiles = visits
    with pytest.warns(UserWarning, match="No field has a profile.*'ann'"):
        vowel_classifier.predict(x, ids, profiles={"ann": profiles[8]})
    with pytest.raises(TypeError, match="must be a dict"):
        vowel_classifier.predict(x, ids, profiles=profiles[8])


def test_training_sources_have_profiles_of_their_own_rows(vowel, vowel_classifier):
    profiles, own = vowel_classifier.profiles_, vowel.train.g == 3
    assert list(profiles) == list(range(8))
    made = vowel_classifier.profile(vowel.train.x[own], known=vowel.train.y[own])
    np.testing.assert_allclose(profiles[3].stats.sums, made.stats.sums, atol=1e-3)
    model = vowel_classifier.model_
    for stats in profiles[3].stats, made.stats:  # each holds for its own rows, until they move
        same, moved = (
            jax.jit(FieldModel.discount)(model, stats, embed_field(model.embedding, x, None)).size
            for x in (vowel.train.x[own], vowel.train.x[own] + 0.3)
        )
        assert same > 0.9 * stats.size and moved < 0.5 * stats.size


def test_a_stream_starts_from_a_profile_and_hands_one_back(vowel_classifier, visits):
    x, y, ids, profiles = visits
    wrong = np.zeros(2)
    for speaker, profile in profiles.items():
        first = np.flatnonzero(ids // 100 == speaker)[:6]
        for k, stream in enumerate(
            [vowel_classifier.stream(), vowel_classifier.stream(profile=profile)]
        ):
            wrong[k] += sum(stream.predict(x[[row]])[0] != y[row] for row in first)
    assert wrong[1] < 0.6 * wrong[0]
    assert 0 < stream.profile().stats.size <= profile.stats.size + 6
    assert stream.predict_set().shape == (1, 11)
    assert 0 <= stream.novelty()[0] <= 1


def test_the_commands_make_and_use_profiles(vowel, light_fit, tmp_path, capsys):
    later = np.arange(462) % 66 >= 33
    tables = vowel.train.table, vowel.test.table[~later], vowel.test.table[later][::8]
    train, today, tomorrow, model, saved, out = (
        str(tmp_path / name) for name in ("a.csv", "b.csv", "c.csv", "model", "profiles", "d.csv")
    )
    for table, path in zip(tables, (train, today, tomorrow), strict=True):
        table.to_csv(path, index=False)
    assert run(["fit", train, "--label=vowel", "--field=speaker", f"--out={model}"]) == 0
    assert run(["profile", model, today, "--known=vowel", f"--out={saved}"]) == 0

    def errors(*flags):
        assert run(["predict", model, tomorrow, "--keep=vowel", f"--out={out}", *flags]) == 0
        return pd.read_csv(out).eval("vowel != prediction").sum()

    assert errors() > errors(f"--profiles={saved}")
    fitted, (_, first, second) = fieldjax.load(model), tables
    profiles = {
        speaker: fitted.profile(rows.filter(regex=r"f\d"), rows.vowel)
        for speaker, rows in first.groupby("speaker")
    }
    expected = fitted.predict(second.filter(regex=r"f\d"), second.speaker, profiles=profiles)
    np.testing.assert_array_equal(pd.read_csv(out).prediction.astype(str), expected)
    assert run(["predict", model, tomorrow, f"--profiles={model}"]) == 1
    assert "holds no profiles" in capsys.readouterr().err


@pytest.mark.slow
def test_short_sessions_of_one_person_inform_each_other(vowel, light_fit):
    def levels(part):
        return pd.DataFrame(
            {"person": part.g, "session": part.g * 100 + np.arange(len(part.g)) % 66 // 11}
        )

    model = FieldClassifier().fit(vowel.train.x, vowel.train.y, levels(vowel.train))
    test = levels(vowel.test).assign(session=vowel.test.g * 100 + np.arange(462) % 66 // 5)
    strangers = test.assign(person=test.session)
    nested, flat = (
        np.mean(model.predict(vowel.test.x, g) != vowel.test.y) for g in (test, strangers)
    )
    assert nested < 0.6 * flat
    person, session = model.style_sizes_["nested"]
    assert session < person / 3


@pytest.mark.usefixtures("light_fit")
def test_levels_are_matched_by_name(vowel, tmp_path):
    old, new = (
        pd.DataFrame({"person": part.g, "visit": np.arange(len(part.g)) % 66 // 33})
        for part in (vowel.train, vowel.test)
    )
    fieldjax.save(FieldClassifier().fit(vowel.train.x, vowel.train.y, old), tmp_path / "model")
    model, x = fieldjax.load(tmp_path / "model"), vowel.test.x
    expected = model.predict(x, new)
    turned = new[["visit", "person"]]
    for same in turned, pa.table(turned), pd.MultiIndex.from_frame(turned), new.to_numpy():
        np.testing.assert_array_equal(model.predict(x, same), expected)
    for other in (
        new.visit,
        new[["person"]],
        new.assign(day=1),
        new.rename(columns={"visit": "day"}),
    ):
        with pytest.raises(ValueError, match=r"levels that training had: \['person', 'visit'\]"):
            model.predict(x, other)
    assert len(model.predict(x[:66], "ann")) == 66


@pytest.mark.parametrize("key", [pd.Timestamp, np.datetime64, datetime.datetime.fromisoformat])
def test_profiles_are_matched_to_ids_that_are_times(vowel, vowel_classifier, key):
    model, x = vowel_classifier, vowel.test.x
    profile, ids = model.profile(x[:55]), np.full(5, "2024-03-01", "datetime64[ns]")
    found = model.predict_proba(x[55:60], ids, profiles={key("2024-03-01T00:00"): profile})
    np.testing.assert_array_equal(found, model.predict_proba(x[55:60], 0, profiles={0: profile}))


@pytest.mark.parametrize("lag", [0, 3])
def test_labels_that_arrive_late_teach_a_stream_as_much(vowel, vowel_classifier, lag):
    x, y = vowel.test.x[66:132], vowel.test.y[66:132]
    prompt, late = vowel_classifier.stream(lag=lag), vowel_classifier.stream(lag=lag)
    expected = prompt.predict(x[:11], y[:11])
    assert (late.predict(x[:11]) != expected).any()
    np.testing.assert_array_equal(late.predict(known=y[:11]), expected)
    found, expected = (stream.predict_proba(x[11:22]) for stream in (late, prompt))
    np.testing.assert_allclose(found, expected, atol=1e-3)
    with pytest.raises(ValueError, match="has 66, and this stream has been fed 22"):
        late.predict(known=y)
    late.predict(np.tile(x, (5, 1)))
    with pytest.raises(ValueError, match="330 rows ago"):
        late.predict(known=np.tile(y, 5))
