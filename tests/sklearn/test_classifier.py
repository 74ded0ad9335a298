import jax
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fieldjax
from fieldjax.core import _limits
from fieldjax.core._batches import Fields
from fieldjax.sklearn import FieldClassifier
from fieldjax.sources import _tables
from fieldjax.sources._tables import NewTable, split_table
from tests import oracle

FAULTS = pytest.mark.filterwarnings("ignore:.*unlike the training fields")


@pytest.fixture(scope="module")
def model(vowel_classifier):
    return vowel_classifier


def single_rows(model, x):
    with pytest.warns(UserWarning, match="no groups"):
        return model.predict(x)


def calibration_error(p, y):
    gaps = p.max(1) - (p.argmax(1) == y)
    return np.abs(np.bincount((p.max(1) * 9.999).astype(int), gaps)).sum() / len(y)


def test_the_vowel_error_is_at_most_8_percent(model, vowel):
    declared = FieldClassifier("as_trained").fit(vowel.train.x, vowel.train.y, vowel.train.g)
    for fitted in (model, declared):
        assert 1 - fitted.score(vowel.test.x, vowel.test.y, groups=vowel.test.g) <= 0.08


@FAULTS
@pytest.mark.parametrize(
    "cut",
    [
        pytest.param(lambda y, g: 11 * g + y, id="one class"),
        pytest.param(lambda y, g: 4 * g + y // 3, id="three classes"),
        pytest.param(lambda y, g: 0, id="all speakers"),
        pytest.param(lambda y, g: y, id="one class of all speakers"),
    ],
)
def test_fields_that_lack_classes_or_pool_sources_come_to_no_harm(model, vowel, cut):
    x, y, g = vowel.test.x, vowel.test.y, vowel.test.g
    plain = (single_rows(model, x) != y).mean()
    assert (model.predict(x, cut(y, g)) != y).mean() <= plain + 0.03


def test_diagnostics(model, vowel, monkeypatch):
    monkeypatch.setattr(model, "_training_range", None)  # or the far field would be moved back
    x, g = (
        np.vstack([vowel.test.x, vowel.test.x[:66] + 3]),
        np.append(vowel.test.g, [99] * 66),
    )
    about = model.diagnose(x, g)
    changed = model.predict(x, g) != single_rows(model, x)
    assert about.changed.tolist() == [changed[g == field].sum() for field in about.index]
    assert (about.rows == 66).all()
    assert about.style_size.drop(99).between(0.4, 2).all()
    assert about.style_size[99] > 2.5


@FAULTS
def test_a_field_whose_opinions_cannot_fit_is_refused(model, monkeypatch):
    monkeypatch.setattr(_limits, "host_memory", lambda: 10**8)  # its rows alone would fit
    monkeypatch.setattr(_limits, "device_memory", lambda: 0)
    for method in model.predict, model.diagnose:
        with pytest.raises(MemoryError, match=r"100,000 rows needs about 0\.1 GB.*Split"):
            method(np.zeros((100_000, 10)), groups=0)


@pytest.mark.usefixtures("light_fit")
def test_units_offsets_and_useless_columns_cost_nothing(light_classifier, vowel):
    def spoil(x):
        return np.column_stack([x * 10.0 ** np.arange(-5, 5) + 1e6, np.full(len(x), 0.1), -x[:, 0]])

    fitted = FieldClassifier().fit(spoil(vowel.train.x), vowel.train.y, vowel.train.g)
    clean = light_classifier.score(vowel.test.x, vowel.test.y, groups=vowel.test.g)
    assert fitted.score(spoil(vowel.test.x), vowel.test.y, groups=vowel.test.g) > clean - 0.06
    assert (fitted.transform(spoil(vowel.test.x), vowel.test.g)[:, 10] == 0.1).all()


@FAULTS
@pytest.mark.filterwarnings("ignore:Training labels come in runs")
@pytest.mark.usefixtures("light_fit")
@pytest.mark.slow
def test_repeated_rows_stay_safe_and_calibrated(vowel):
    random = np.random.default_rng(0)

    def repeated(part, times=10):
        once = np.arange(len(part.y)) % 66 < 22  # two of a speaker's six takes
        x, y, g = (np.repeat(a[once], times, axis=0) for a in (part.x, part.y, part.g))
        return x + 0.01 * random.normal(size=x.shape), y, g

    fitted, (x, y, g) = FieldClassifier().fit(*repeated(vowel.train)), repeated(vowel.test)
    plain = (single_rows(fitted, x) != y).mean()
    tiny = np.repeat(random.permutation(154) % 5, 10) + 5 * g
    for groups in (11 * g + y, tiny):
        assert (fitted.predict(x, groups) != y).mean() <= plain + 0.03

    def miscalibration(times):  # one fit to so few distinct rows varies by 0.05 with its seed
        (x, y, g), train = repeated(vowel.test, times), repeated(vowel.train, times)
        fits = (FieldClassifier(random_state=seed).fit(*train) for seed in range(4))
        return np.mean([calibration_error(each.predict_proba(x, g), y) for each in fits])

    assert miscalibration(times=10) < miscalibration(times=1) + 0.05
    assert fitted.score(x, y, groups=g) > 1 - 0.7 * plain


def without_styles():
    random = np.random.default_rng(0)
    y = random.choice(3, 1200, p=[0.8, 0.1, 0.1])
    return 1.5 * np.eye(3)[y] + random.normal(size=(1200, 3)), y, np.arange(1200) % 8


@pytest.mark.slow
def test_without_styles_it_falls_back_and_says_so():
    x, y, g = without_styles()
    with pytest.warns(UserWarning, match="did not help"):
        plain = FieldClassifier().fit(x, y, g)
    assert not plain.adapts_
    np.testing.assert_array_equal(plain.predict(x, g), single_rows(plain, x))


@pytest.mark.usefixtures("light_fit")
@pytest.mark.filterwarnings("ignore:Adapting did not help")
def test_balanced_class_weights_favour_a_rare_class():
    table = without_styles()
    rare = 1.5 * np.eye(3)[1] + np.random.default_rng(1).normal(size=(300, 3))
    fits = (FieldClassifier(class_weight=w).fit(*table) for w in (None, "balanced"))
    plain, balanced = (np.mean(single_rows(fitted, rare) == 1) for fitted in fits)
    assert balanced > plain + 0.15


@FAULTS
@pytest.mark.usefixtures("light_fit")
def test_given_proportions_are_kept(vowel):
    mix = {0: 2, 1: 1, 2: 1}
    fitted = FieldClassifier(mix).fit(vowel.train.x, vowel.train.y, vowel.train.g)
    y = vowel.test.y
    rows = (y == 0) | ((y < 3) & (np.arange(462) % 66 < 33))
    labels = fitted.predict(vowel.test.x[rows], vowel.test.g[rows])
    np.testing.assert_allclose(np.bincount(labels) / len(labels), [0.5, 0.25, 0.25], atol=0.1)


@pytest.mark.parametrize(
    "bad",
    [
        {"class_mix": "even"},
        {"class_mix": [1, 2]},
        {"class_mix": {"x": 1}},
        {"class_weight": {0: -1}},
        {"base": StandardScaler()},
    ],
)
def test_bad_settings_are_named(vowel, bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        FieldClassifier(**bad).fit(vowel.train.x, vowel.train.y, vowel.train.g)


@pytest.mark.slow
def test_many_classes_and_wide_tables():
    x, y = oracle.styled(0, fields=6, rows=260, features=6, classes=260, spread=4.0)
    x = x.reshape(-1, 6) @ np.random.default_rng(0).normal(size=(6, 170))
    y, g = y.ravel(), np.arange(6 * 260) // 260
    fitted = FieldClassifier("as_trained").fit(x[g < 5], y[g < 5], g[g < 5])
    plain = (single_rows(fitted, x[g == 5]) != y[g == 5]).mean()
    assert 1 - fitted.score(x[g == 5], y[g == 5], groups=5) < 0.6 * plain


@pytest.mark.usefixtures("light_fit")
def test_a_row_of_weight_0_is_absent(light_classifier, vowel):
    x, y, g = (np.concatenate([a, a[:66]]) for a in (vowel.train.x, vowel.train.y, vowel.train.g))
    y[528:], weights = 0, np.arange(594) < 528
    same = FieldClassifier().fit(x, y, g, sample_weight=weights).predict(vowel.test.x, vowel.test.g)
    np.testing.assert_array_equal(same, light_classifier.predict(vowel.test.x, vowel.test.g))


@pytest.mark.slow
def test_a_class_of_heavy_rows_is_predicted_more(model, vowel):
    train = vowel.train
    heavy = FieldClassifier().fit(train.x, train.y, train.g, 1 + 9 * (train.y == 3))
    after, before = (np.mean(single_rows(m, vowel.test.x) == 3) for m in (heavy, model))
    assert after > 1.3 * before


@FAULTS
def test_gaps_are_unknown_and_no_value(model, vowel):
    x, y, g = vowel.test.x, vowel.test.y, vowel.test.g
    gaps = np.random.default_rng(0).random(x.shape) < 0.1
    filled = np.where(gaps, vowel.train.x.mean(0), x)
    assert model.score(np.where(gaps, np.nan, x), y, groups=g) > model.score(filled, y, groups=g)
    assert np.isnan(model.transform(np.where(gaps, np.nan, x), g)).sum() == gaps.sum()


@FAULTS
def test_a_column_that_a_field_lacks_is_left_out(model, vowel):
    x, y, g = vowel.test.x.copy(), vowel.test.y, vowel.test.g
    whole = model.predict(x, g)
    x[g > 8, 0] = np.nan
    labels = model.predict(x, g)
    np.testing.assert_array_equal(labels[g == 8], whole[g == 8])
    assert np.mean(labels != y) < 0.28  # without its best column, and still far below single rows


def test_a_field_of_thousands_of_rows_is_labelled_as_well_as_a_short_one(model, vowel):
    x, y = np.tile(vowel.test.x[:66], (120, 1)), np.tile(vowel.test.y[:66], 120)
    p = model.predict_proba(x + 0.05 * np.random.default_rng(0).normal(size=x.shape), 0)
    assert np.mean(p.argmax(1) != y) <= np.mean(model.predict(x[:66], 0) != y[:66]) + 0.05


def test_a_long_field_goes_in_parts_that_share_its_known_labels(model, vowel, monkeypatch):
    monkeypatch.setattr(_tables, "LONGEST_FIELD", 100)
    x, y = np.tile(vowel.test.x[:66], (3, 1)), np.tile(vowel.test.y[:66], 3)
    x += 0.05 * np.random.default_rng(0).normal(size=x.shape)
    known = np.where(np.arange(198) < 3, y, -1)
    new = NewTable(x, Fields(np.zeros(1), np.zeros(198, int)), known)
    (found,) = split_table(model.model_, new)
    rows, part = found.positions, found.fields.of_row
    assert sorted(rows[:198]) == list(range(198)) and np.bincount(part[:198]).tolist() == [99, 99]
    assert np.bincount(part[rows < 3]).tolist() == [3, 3]
    assert np.mean(model.predict(x, 0, np.where(known < 0, np.nan, known)) != y) < 0.25


@pytest.mark.usefixtures("light_fit")
@pytest.mark.slow
def test_a_base_classifier_is_adapted_and_saved_as_arrays(vowel, tmp_path):
    x, y, g, train = vowel.test.x, vowel.test.y, vowel.test.g, vowel.train
    trees = ExtraTreesClassifier(40, random_state=0)
    fitted = FieldClassifier(base=trees).fit(train.x, train.y, train.g)
    alone = 1 - clone(trees).fit(train.x, train.y).score(x, y)
    assert 1 - fitted.score(x, y, groups=g) < 0.6 * alone
    fieldjax.save(fitted, tmp_path / "model")
    loaded = fieldjax.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(x, g), fitted.predict(x, g))
    assert loaded.base.get_params() == trees.get_params()
    assert np.mean(loaded.stream().predict(x[:66]) == fitted.predict(x[:66], 0)) > 0.9


@pytest.fixture(scope="module")
def on_ridge(vowel):
    """A model with a weak base, and its accuracy."""
    base, names = make_pipeline(StandardScaler(), RidgeClassifier()), np.array(list("kjihgfedcba"))
    fitted = FieldClassifier(base=base).fit(vowel.train.x, names[vowel.train.y], vowel.train.g)
    return fitted, fitted.score(vowel.test.x, names[vowel.test.y], groups=vowel.test.g)


@pytest.mark.slow
def test_a_weak_base_gains_as_much_as_it_did(on_ridge):
    assert on_ridge[1] > 0.65


@pytest.mark.slow
def test_a_pipeline_as_the_base_works_but_is_not_saved(on_ridge, vowel, tmp_path):
    fitted, accuracy = on_ridge
    alone = clone(fitted.base).fit(vowel.train.x, vowel.train.y).score(vowel.test.x, vowel.test.y)
    assert accuracy > alone + 0.2
    with pytest.raises(TypeError, match=r"Pipeline.*pickle"):
        fieldjax.save(fitted, tmp_path / "model")
    assert not list(tmp_path.iterdir())


def feed(stream, x):
    return np.concatenate([stream.predict(x[k : k + 8]) for k in range(0, len(x), 8)])


def test_a_stream_gains_and_resumes(model, vowel, tmp_path):
    order = np.random.default_rng(0).permutation(66)
    fields = vowel.test.x.reshape(7, 66, 10)[:, order]
    y = vowel.test.y.reshape(7, 66)[:, order]
    live = np.stack([feed(model.stream(), x) for x in fields])
    plain = single_rows(model, fields.reshape(-1, 10)).reshape(7, 66)
    assert (live != y)[:, 33:].sum() < 0.75 * (plain != y)[:, 33:].sum()

    stream = model.stream()
    feed(stream, fields[0, :32])
    fieldjax.save(stream, tmp_path / "stream")
    resumed = fieldjax.load(tmp_path / "stream")
    with pytest.raises(ValueError, match="infinity"):
        resumed.predict(np.full((1, 10), np.inf))
    np.testing.assert_array_equal(feed(resumed, fields[0, 32:]), live[0, 32:])
    assert resumed.rows_seen == 66
    assert resumed.predict(fields[0, :2], known=[7, None])[0] == 7


@FAULTS
@pytest.mark.usefixtures("light_fit")
@pytest.mark.slow
def test_a_stream_forgets_an_old_style_in_constant_memory():
    # The vowels' shapes, which are compiled already.
    x, y = oracle.styled(3, fields=13, rows=800, features=10, classes=11, spread=1.0)
    fitted = FieldClassifier().fit(
        x[:8, :66].reshape(-1, 10), y[:8, :66].ravel(), np.arange(528) // 66
    )
    drifting, errors = np.vstack([x[12] + 1, x[12, :304] - 1]), []
    for forget in (0.0, 0.02):
        stream = fitted.stream(forget)
        shapes = jax.tree.map(np.shape, stream._state)
        stream.predict(drifting[:960])
        errors.append((feed(stream, drifting[960:]) != y[12, 160:304]).mean())
        assert jax.tree.map(np.shape, stream._state) == shapes
    assert errors[1] < errors[0]


def test_the_stream_step_scans(model, vowel):
    x, core = vowel.test.x[:64], model.model_
    pieces = x.reshape(8, 8, -1)
    state = fieldjax.open_stream(core)
    _, labels = jax.lax.scan(lambda s, rows: fieldjax.stream_step(core, s, rows), state, pieces)
    np.testing.assert_array_equal(labels.ravel(), feed(model.stream(), x))


@pytest.mark.usefixtures("light_fit")
def test_other_ids_for_the_training_fields_change_no_label(light_classifier, vowel):
    ids = np.array([*"hbfadgce"])[vowel.train.g]
    fitted = FieldClassifier().fit(vowel.train.x, vowel.train.y, ids)
    x, g = vowel.test.x, vowel.test.g
    np.testing.assert_array_equal(fitted.predict(x, g), light_classifier.predict(x, g))
