"""One file, so that one worker fits the shared models and compiles their programs once."""

import copy
import functools
import io
import json
import pickle
import warnings
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression

import fieldjax
from fieldjax.checks import UnfamiliarFieldError
from fieldjax.cli._main import run
from fieldjax.evaluation import evaluate
from fieldjax.sklearn import FieldRegressor

ROWS = 40
RELEASED = Path(__file__).parent / "released"
pytestmark = pytest.mark.filterwarnings("ignore:FieldRegressor got no groups")


def as_table(x, y):
    g = np.arange(len(y)) // ROWS
    known = np.where(np.arange(len(y)) % ROWS < 5, y, np.nan)
    return SimpleNamespace(x=x, y=y, g=g, known=known, rest=np.isnan(known))


def sensors(seed, fields=12):
    """Each has its own gain and offset in four channels, and a smaller offset in the target."""
    random = np.random.default_rng(seed)
    level = random.uniform(-2, 2, (fields, ROWS, 1))
    response = np.tanh(level * [0.3, 0.5, -0.4, 0.6]) + random.normal(0, 0.05, (fields, ROWS, 4))
    x = response * random.lognormal(0, 0.2, (fields, 1, 4)) + random.normal(0, 0.5, (fields, 1, 4))
    y = 50 + 10 * level[..., 0] + random.normal(0, 2, (fields, 1))
    return as_table(x.reshape(-1, 4), y.ravel())


def mixed(seed, fields=12):
    """A linear mixed model with a random intercept."""
    random = np.random.default_rng(seed)
    x, offsets = random.normal(size=(fields * ROWS, 4)), random.normal(0, 1, fields).repeat(ROWS)
    return as_table(x, x @ [2, -1, 0.5, 0] + offsets + random.normal(0, 0.5, len(x)))


OLD, NEW = sensors(0), sensors(1)


@pytest.fixture(scope="module")
def model():
    return FieldRegressor().fit(OLD.x, OLD.y, OLD.g)


def linear(**settings):
    """A base spares the fit of the built-in learners."""
    return FieldRegressor(base=LinearRegression(), **settings)


def error(found, rows=slice(None), table=NEW):
    return abs(found - table.y)[rows].mean()


def test_unlabelled_rows_and_then_known_targets_lower_the_error(model):
    single, adapted = model.predict(NEW.x), model.predict(NEW.x, NEW.g)
    informed = model.predict(NEW.x, NEW.g, NEW.known)
    assert error(adapted) < 0.75 * error(single)
    assert error(informed, NEW.rest) < 0.7 * error(adapted, NEW.rest)
    np.testing.assert_array_equal(informed[~NEW.rest], NEW.y[~NEW.rest])
    assert model.validation_["whole"]["adapted"] < model.validation_["whole"]["single rows"]
    order = np.random.default_rng(0).permutation(len(NEW.y))
    np.testing.assert_allclose(model.predict(NEW.x[order], -NEW.g[order]), adapted[order], 1e-5)


def test_a_narrow_field_is_recognised_and_not_harmed(model):
    low = NEW.y < np.quantile(NEW.y, 1 / 3)
    x, y, g = NEW.x[low], NEW.y[low], NEW.g[low]
    assert abs(model.predict(x, g) - y).mean() < 1.05 * abs(model.predict(x) - y).mean()
    assert (
        model.diagnose(x, g).narrow.mean() > 0.5 > 0.2 > model.diagnose(NEW.x, NEW.g).narrow.mean()
    )


def test_a_narrow_field_is_recognised_with_confidence(model):
    low = NEW.y < np.quantile(NEW.y, 1 / 3)
    assert model.diagnose(NEW.x[low], NEW.g[low]).narrow.mean() > 0.7
    assert abs(model.transform(NEW.x[low], NEW.g[low]) - NEW.x[low]).mean() < 0.1


def test_intervals_cover_and_narrow_with_known_targets(model):
    widths = []
    for known in None, NEW.known:
        low, high = model.predict_interval(NEW.x, NEW.g, known)[NEW.rest].T
        assert ((low <= NEW.y[NEW.rest]) & (NEW.y[NEW.rest] <= high)).mean() > 0.85
        widths.append(high - low)
    assert (widths[1] < widths[0]).all()
    assert (
        np.diff(model.predict_interval(NEW.x, NEW.g, coverage=0.5))[NEW.rest, 0] < widths[0]
    ).all()


def test_transform_diagnose_and_suggest(model):
    def apart(x):
        return pd.DataFrame(x).groupby(NEW.g).mean().std().mean()

    assert apart(model.transform(NEW.x, NEW.g)) < 0.5 * apart(NEW.x)
    lines = model.diagnose(NEW.x, NEW.g, NEW.known + 5 * (NEW.g == 3))
    assert lines.offset.idxmax() == 3 and (lines.known == 5).all()
    chosen = model.suggest(NEW.x, NEW.g, NEW.known, n=2)
    assert NEW.g[chosen].tolist() == np.arange(12).repeat(2).tolist()
    assert NEW.rest[chosen].all() and len(set(chosen)) == 24


def test_the_core_agrees_with_the_estimator_in_jit_vmap_and_grad(model):
    x, known = (jnp.asarray(a.reshape(12, ROWS, -1)[:2]) for a in (NEW.x, NEW.known))
    x, weights = (
        jnp.pad(x, [(0, 0), (0, 8), (0, 0)], constant_values=jnp.nan),
        jnp.arange(48) < ROWS,
    )

    def last(rows, known):
        answer, info = fieldjax.regress_field(model.model_, rows, weights, known)
        return answer.mean[ROWS - 1], (answer, info)

    both = jax.jit(jax.vmap(jax.grad(last, (0, 1), has_aux=True)))
    (by_x, by_known), (answer, info) = both(x, jnp.pad(known[..., 0], [(0, 0), (0, 8)]))
    expected = model.predict(NEW.x, NEW.g, NEW.known)
    np.testing.assert_allclose(answer.mean[:, :ROWS].ravel(), expected[: 2 * ROWS], atol=0.01)
    assert (info.status == fieldjax.Status.OK).all() and (answer.variance[:, 5:ROWS] > 0).all()
    assert np.isfinite(by_x).all() and by_x[:, :ROWS].any()
    raised = model.predict(NEW.x, NEW.g, NEW.known + 1) - expected
    np.testing.assert_allclose(np.nansum(by_known, 1), raised[ROWS - 1 :: ROWS][:2], atol=0.01)


def test_a_profile_brings_earlier_rows_and_targets(model):
    first, later = np.arange(len(NEW.y)) % ROWS < 37, np.arange(len(NEW.y)) % ROWS >= 37
    profiles = model._profile_each(NEW.x[first], NEW.g[first], NEW.known[first])
    alone, informed = (
        model.predict(NEW.x[later], NEW.g[later], profiles=p) for p in (None, profiles)
    )
    assert abs(informed - NEW.y[later]).mean() < 0.5 * abs(alone - NEW.y[later]).mean()
    assert list(model.profiles_) == list(range(12))


def test_a_profile_of_another_source_does_little_harm(model):
    own = model._profile_each(NEW.x, NEW.g, NEW.y)
    wrong = {field: own[(field + 1) % 12] for field in own}
    streamed = [model.stream(profile=wrong[k]).predict(NEW.x[NEW.g == k]) for k in range(12)]
    alone = abs(model.predict(NEW.x, NEW.g) - NEW.y).mean()
    for found in model.predict(NEW.x, NEW.g, profiles=wrong), np.concatenate(streamed):
        assert abs(found - NEW.y).mean() < 1.1 * alone


@pytest.mark.parametrize("junk", [np.full(4, np.nan), NEW.x[0]], ids=["blank", "stuck"])
def test_rows_without_information_change_nothing(model, junk):
    x = NEW.x[:ROWS]
    padded, clean = np.vstack([x, np.tile(junk, (ROWS, 1))]), model.predict(x, 0)
    for found in model.predict(padded, 0), model.stream().predict(padded):
        assert abs(found[:ROWS] - clean).mean() < 0.01 * NEW.y.std()


def test_few_sources_that_differ_in_level_do_no_harm():
    """A held-out source's level is opposite to the others' mean, which must teach nothing."""
    old, new = mixed(2, fields=4), mixed(3)
    model = linear().fit(old.x, old.y + 3 * (old.g == 0), old.g)
    narrow = new.y > pd.Series(new.y).groupby(new.g).transform("median")
    for rows in narrow, ~narrow:
        adapted, plain = (model.predict(new.x[rows], g) for g in (new.g[rows], None))
        assert abs(adapted - new.y[rows]).mean() < 1.1 * abs(plain - new.y[rows]).mean()


@pytest.mark.parametrize("spoil", [lambda y: y + 25, lambda y: 10 * y, lambda y: y / 10])
def test_one_mistyped_known_target_costs_little_or_is_refused(model, spoil):
    clean = abs(model.predict(NEW.x, NEW.g, NEW.known) - NEW.y)[NEW.rest].mean()
    known = np.where(np.arange(len(NEW.y)) % ROWS == 2, spoil(NEW.known), NEW.known)
    lenient = copy.copy(model).set_params(on_unfamiliar="predict")
    with warnings.catch_warnings(action="ignore"):
        assert abs(lenient.predict(NEW.x, NEW.g, known) - NEW.y)[NEW.rest].mean() < 1.2 * clean


@pytest.mark.parametrize(
    ("known", "cause"),
    [
        (
            np.where(np.arange(480) == 43, -999, NEW.known),
            "-999 in row 43, which looks like a code",
        ),
        (np.nan_to_num(NEW.known, nan=-1), "-1 in row 5, which looks like a code"),
        (1000 * NEW.known, "other units.* known targets run from .* training from"),
        (NEW.known / 1000, "other units"),
    ],
)
def test_known_targets_that_are_no_measurements_are_refused(model, known, cause):
    for ask in model.predict, model.predict_interval, model.suggest:
        with pytest.raises(UnfamiliarFieldError, match=cause):
            ask(NEW.x, NEW.g, known)
    for ask in model.profile, model.stream().predict:
        with pytest.raises(UnfamiliarFieldError, match="known has"):
            ask(NEW.x[:80], known[:80])
    with pytest.warns(UserWarning, match="used as given"):
        copy.copy(model).set_params(on_unfamiliar="predict").predict(NEW.x, NEW.g, known)


def test_a_source_with_a_large_true_offset_is_served(model):
    found = model.predict(NEW.x, NEW.g, NEW.known + 60)
    assert abs(found - NEW.y - 60)[NEW.rest].mean() < 0.25 * 60


@pytest.mark.parametrize(
    ("rows", "value", "cause"),
    [
        (slice(3, None, 5), -200, "-200 in row 3, which looks like a code"),
        (slice(7, 8), 50_000, "50000 in row 7, which seems to be in other units, or mistyped"),
        (slice(40, 80), 1000 * OLD.y[40:80], "row 40, which seems to be in other units"),
    ],
)
def test_training_targets_that_are_no_measurements_are_refused(rows, value, cause):
    y = OLD.y.copy()
    y[rows] = value
    for job in FieldRegressor().fit, functools.partial(evaluate, FieldRegressor()):
        with pytest.raises(ValueError, match=cause):
            job(OLD.x, y, OLD.g)


def test_targets_that_arrive_late_teach_a_stream_as_much(model):
    x, known = NEW.x[:ROWS], NEW.known[:ROWS] + 5
    prompt, late = model.stream(), model.stream()
    expected = prompt.predict(x[:20], known[:20])
    late.predict(x[:20])
    np.testing.assert_allclose(late.predict(known=known[:20]), expected, atol=1e-3)
    np.testing.assert_allclose(late.predict(x[20:]), prompt.predict(x[20:]), atol=1e-3)


def test_a_frozen_base_that_has_seen_the_rows_is_refused():
    trees = FrozenEstimator(ExtraTreesRegressor(20, random_state=0).fit(OLD.x, OLD.y))
    with pytest.raises(ValueError, match="has seen these rows"):
        FieldRegressor(base=trees).fit(OLD.x, OLD.y, OLD.g)
    assert FieldRegressor(base=trees).fit(NEW.x, NEW.y, NEW.g).adapts_


def test_a_stream_answers_as_a_batch_and_resumes_from_a_file(model, tmp_path):
    x, known = NEW.x[:ROWS], NEW.known[:ROWS]
    stream = model.stream(lag=3)
    assert len(stream.predict(x[:10], known[:10])) == 7
    fieldjax.save(stream, tmp_path / "stream")
    for resumed in fieldjax.load(tmp_path / "stream"), pickle.loads(pickle.dumps(stream)):
        found = np.append(resumed.predict(x[10:]), resumed.flush())
        np.testing.assert_allclose(found, model.predict(x, 0, known)[7:], atol=0.01)


def test_a_long_stream_keeps_its_known_targets_unless_it_forgets():
    old, new = mixed(0), mixed(1)
    model = linear().fit(old.x, old.y, old.g)
    x, plain = new.x[:ROWS], model.predict(new.x[:ROWS])
    for forget, expected in (0, 3), (0.2, 0):
        stream = model.stream(forget)
        stream.predict(x, plain + 3)
        for _ in range(5):
            found = stream.predict(x)
        assert (found - plain).mean() == pytest.approx(expected, abs=0.2)
        again = model.predict(x, "a", profiles={"a": stream.profile()})
        assert (again - plain).mean() == pytest.approx(expected, abs=0.4)


def test_known_targets_act_as_in_a_linear_mixed_model():
    api, old, new = pytest.importorskip("statsmodels.api"), mixed(0), mixed(1)
    fitted = api.MixedLM(old.y, api.add_constant(old.x), old.g).fit()
    fixed, variance = api.add_constant(new.x) @ fitted.fe_params, np.asarray(fitted.cov_re).item()
    misses = np.nansum((new.known - fixed).reshape(-1, ROWS), 1)
    expected = fixed + (misses * variance / (5 * variance + fitted.scale))[new.g]
    found = FieldRegressor().fit(old.x, old.y, old.g).predict(new.x, new.g, new.known)
    assert abs(found - expected)[new.rest].mean() < 0.1  # a fifth of the noise
    assert error(found, new.rest, new) < 1.04 * error(expected, new.rest, new)


def test_sessions_learn_from_the_known_targets_of_their_siblings():
    old, new, session = mixed(0), mixed(1), np.arange(12 * ROWS) % ROWS // 20
    model = linear().fit(old.x, old.y, np.c_[old.g, session])
    nested = model.predict(new.x, np.c_[new.g, session], new.known)
    flat = (
        linear()
        .fit(old.x, old.y, 2 * old.g + session)
        .predict(new.x, 2 * new.g + session, new.known)
    )
    assert error(nested, session == 1, new) < 0.7 * error(flat, session == 1, new)


def test_time_order_smooths_noisy_readings():
    def drifting(seed):
        random = np.random.default_rng(seed)
        y = np.sin(np.arange(12 * ROWS) / 5 + random.uniform(0, 6, 12).repeat(ROWS))
        return as_table(y[:, None] + random.normal(size=(len(y), 4)), y)

    old, new = drifting(0), drifting(1)
    plain, ordered = (
        linear(ordered=flag).fit(old.x, old.y, old.g).predict(new.x, new.g)
        for flag in (False, True)
    )
    assert error(ordered, table=new) < 0.8 * error(plain, table=new)


def test_constant_vast_and_heavy_tailed_targets():
    old, new = mixed(0), mixed(1)

    def through(function):
        model = linear().fit(old.x, function(old.y), old.g)
        return model.predict(new.x, new.g), model.predict_interval(new.x, new.g)

    assert all((found == 7).all() for found in through(lambda y: 0 * y + 7))
    vast = through(lambda y: 1e12 + 1e6 * y)[0]
    np.testing.assert_allclose((vast - 1e12) / 1e6, through(lambda y: y)[0], atol=0.02)
    trees = FieldRegressor(base=ExtraTreesRegressor(8)).fit(old.x, np.exp(old.y), old.g)
    found, (low, high) = (
        trees.predict(new.x, new.g, np.exp(new.known)),
        trees.predict_interval(new.x, new.g).T,
    )
    assert np.median(abs(np.log(found.clip(1e-3)) - new.y)[new.rest]) < 1
    assert ((low <= np.exp(new.y)) & (np.exp(new.y) <= high)).mean() > 0.8


@pytest.mark.parametrize(
    ("bad", "message"),
    [(np.nan, "missing"), (None, "missing"), (np.inf, "infinity"), ("high", "'high'")],
)
def test_a_bad_target_names_its_row(model, bad, message):
    y = OLD.y.astype(object)
    y[17] = bad
    with pytest.raises(ValueError, match=f"y .*{message}.* row 17"):
        (unfitted := FieldRegressor()).fit(OLD.x, y, OLD.g)
    assert not hasattr(unfitted, "target_range_")
    if message != "missing":
        with pytest.raises(ValueError, match=f"known .*{message}.* row 17"):
            model.predict(OLD.x, OLD.g, y)


def test_a_raw_table_with_a_base_goes_through_a_file(tmp_path):
    table = mixed(0)
    x = pd.DataFrame(table.x[:, :2], columns=["a", "b"]).mask(table.x[:, 2:] > 2)
    x = x.assign(kind=np.where(table.x[:, 2] > 0, "wet", "dry"), who=table.g)
    with pytest.warns(UserWarning, match="missing"):
        model = linear(field_column="who").fit(x, table.y)
    fieldjax.save(model, tmp_path / "model")
    loaded = fieldjax.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(x), model.predict(x))
    assert loaded.score(x, table.y) > 0.7 and type(clone(loaded).base) is LinearRegression
    assert loaded.transform(x).kind.tolist() == x.kind.tolist()
    with pytest.raises(ValueError, match="base must be a scikit-learn regressor"):
        FieldRegressor(base=LogisticRegression()).fit(table.x, table.y, table.g)


@pytest.mark.parametrize("version", [3, 5])
def test_released_files_still_open(version):
    """Each was trained on `OLD`. Never regenerate one: add another."""
    model = fieldjax.load(RELEASED / f"v{version}.fieldjax")
    found = np.c_[model.predict(NEW.x, NEW.g), model.predict_interval(NEW.x, NEW.g, NEW.known)]
    np.testing.assert_allclose(found, np.load(RELEASED / f"v{version}.npy"), atol=0.1)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    # Fits of the built-in learners are tested above.
    monkeypatch.setitem(FieldRegressor.__init__.__kwdefaults__, "base", LinearRegression())
    for name, table in ("old", mixed(0)), ("new", mixed(1)):
        frame = pd.DataFrame(table.x, columns=[*"abcd"]).assign(unit=table.g, ppm=table.y)
        frame = frame.assign(checked=table.known) if name == "new" else frame
        frame.to_csv(f"{name}.csv", index=False)

    def command(line, code=0):
        assert run(line.split()) == code
        return capsys.readouterr()[bool(code)]

    return command


def test_the_commands_fit_predict_profile_and_score(command):
    command("fit old.csv --target=ppm --field=unit --out=model")
    new, model = pd.read_csv("new.csv"), fieldjax.load("model")
    found = pd.read_csv(
        io.StringIO(command("predict model new.csv --known=checked --coverage=0.8"))
    )
    assert list(found) == ["unit", "prediction", "low", "high"]
    expected = model.predict_interval(new[[*"abcd"]], new.unit, new.checked, 0.8)
    np.testing.assert_allclose(found[["low", "high"]], expected, atol=1e-4)
    command("profile model new.csv --known=checked --out=profiles")
    informed = pd.read_csv(io.StringIO(command("predict model new.csv --profiles=profiles")))
    figures = json.loads(command("score model new.csv --json"))
    assert abs(informed.prediction - new.ppm).mean() < 0.7 * figures["error"]["with_adaptation"]
    assert "needs a model of classes" in command("predict model new.csv --proba", 1)
    assert "use --target" in command("score model new.csv --label=ppm", 1)


def test_evaluate_reports_each_fields_error_and_bias(command):
    text = command("evaluate old.csv --target=ppm --field=unit --folds=2 --report=page.html")
    assert "bias by group" in text and "Intervals for 90% coverage" in text
    page = BeautifulSoup(Path("page.html").read_text("utf-8"), "html.parser")
    titles = [
        "Each method",
        "Each group",
        "Each column",
        "How much to collect",
        "Predicted against true",
    ]
    assert [h.text for h in page("h2")] == titles and len(page("svg")) == 9


def test_the_commands_refuse_a_wrong_column(command):
    assert "give --target" in command("fit old.csv --label=ppm --field=unit --out=model", 1)
    assert "not both" in command("fit old.csv --label=ppm --target=ppm --out=model", 2)
    assert "row 7, column 'checked' is empty" in command("fit new.csv --target=checked --out=m", 1)
    pd.read_csv("old.csv").assign(ppm="high").to_csv("text.csv", index=False)
    assert "train with --label" in command("fit text.csv --target=ppm --out=model", 1)


def test_one_wild_training_source_leaves_the_intervals_of_calibrated_fields_their_coverage():
    old, new = mixed(0, fields=48), mixed(1, fields=48)
    model = linear().fit(old.x, old.y + 12 * (old.g == 0), old.g)
    low, high = model.predict_interval(new.x, new.g, new.known).T
    assert ((low <= new.y) & (new.y <= high))[new.rest].mean() > 0.85
