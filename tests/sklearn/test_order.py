"""Rows in time order, on simulated recordings whose labels come in runs."""

import numpy as np
import pandas as pd
import pytest

import fieldjax
from fieldjax.core._batches import Fields
from fieldjax.sklearn import FieldClassifier
from fieldjax.sources._tables import NewTable, split_table

pytestmark = pytest.mark.usefixtures("light_fits")

ROWS = 120


def recordings(seed, fields, run=15):
    random = np.random.default_rng(seed)
    y = random.integers(3, size=fields * ROWS // run).repeat(run)
    field = np.arange(fields).repeat(ROWS)
    x = 1.4 * np.eye(3)[y] + 0.4 * random.normal(size=(fields, 3))[field]
    table = pd.DataFrame(x + random.normal(size=x.shape), columns=list("abc"))
    return table.assign(t=np.arange(len(y), dtype=float)), y, field


(X, Y, FIELD), (NEW, TRUTH, IDS) = recordings(0, 8), recordings(1, 8)


@pytest.fixture(scope="module")
def model():
    return FieldClassifier(time_column="t").fit(X, Y, FIELD)


@pytest.fixture(scope="module")
def unordered():
    with pytest.warns(UserWarning, match="ordered=True") as told:
        fitted = FieldClassifier().fit(X.drop(columns="t"), Y, FIELD)
    assert sum("ordered=True" in str(warning.message) for warning in told) == 1
    return lambda table, y: np.mean(fitted.predict(table.drop(columns="t"), IDS[: len(y)]) != y)


def test_order_halves_the_error(model, unordered):
    assert np.mean(model.predict(NEW, IDS) != TRUTH) < unordered(NEW, TRUTH) / 2


@pytest.mark.parametrize("run", [25_000, 391])  # the second is the length of a stretch
def test_each_part_of_a_long_recording_shows_all_classes_and_links_only_neighbours(model, run):
    field = np.repeat([0, 1], [50, 100_000])
    y, unknown = (np.arange(len(field)) - 50) // run % 4, np.full(len(field), -1)
    new = NewTable(
        np.zeros((len(field), model.model_.embedding.width)), Fields.numbered(field), unknown
    )
    (found,) = split_table(model.model_, new)
    np.testing.assert_array_equal(np.sort(found.positions), np.arange(len(field)))
    short, *parts = found.fields.rows()
    assert found.positions[short].tolist() == list(range(50))
    assert found.rows.links[short].sum() == 49
    assert len(parts) == 4
    for part in parts:
        rows = found.positions[part]
        assert len(rows) <= 2**15 and np.bincount(y[rows], minlength=4).min() > len(rows) / 8
        np.testing.assert_array_equal(found.rows.links[part], np.diff(rows, prepend=-9) == 1)


def test_times_sort_the_rows_and_the_flag_takes_them_as_they_come(model):
    expected, order = model.predict(NEW, IDS), np.random.default_rng(0).permutation(len(NEW))
    np.testing.assert_array_equal(model.predict(NEW.iloc[order], IDS[order]), expected[order])
    flagged = FieldClassifier(ordered=True).fit(X.drop(columns="t"), Y, FIELD)
    woven = np.argsort(np.arange(len(NEW)) % ROWS, kind="stable")
    found = flagged.predict(NEW.drop(columns="t").iloc[woven], IDS[woven])
    np.testing.assert_array_equal(found, expected[woven])


def test_rows_that_have_no_order_lose_nothing(model, unordered):
    random = np.random.default_rng(0)
    error = np.mean(model.predict(NEW.assign(t=random.permutation(NEW.t)), IDS) != TRUTH)
    assert error < unordered(NEW, TRUTH) + 0.01
    shuffled = FieldClassifier(time_column="t").fit(X.assign(t=random.permutation(X.t)), Y, FIELD)
    assert np.mean(shuffled.predict(NEW, IDS) != TRUTH) < unordered(NEW, TRUTH) + 0.01


@pytest.mark.parametrize("run", [1, 2])
def test_a_training_file_sorted_by_label_does_not_wreck_short_runs(unordered, run):
    fitted = FieldClassifier(time_column="t").fit(X.assign(t=Y), Y, FIELD)
    table, y, _ = recordings(2, 8, run)
    assert np.mean(fitted.predict(table, IDS) != y) < unordered(table, y) + 0.02


def test_a_known_label_reaches_its_neighbours_but_not_across_a_gap(model):
    table, y = NEW[:ROWS], TRUTH[:ROWS]
    known = np.where(np.arange(ROWS) == 52, (y[52] + 1) % 3, np.nan)
    apart = table.assign(t=table.t + 1000 * (table.t > 52))
    near, far = (model.predict_proba(t, 0, known)[53, int(known[52])] for t in (table, apart))
    assert near > 2 * far


@pytest.mark.slow
def test_a_stream_filters_forward_and_gains_from_a_lag(model, unordered, tmp_path):
    def streamed(rows, lag):
        stream = model.stream(lag=lag)
        pieces = [stream.predict(rows[:2])]
        fieldjax.save(stream, tmp_path / "stream")
        stream = fieldjax.load(tmp_path / "stream")
        pieces += [stream.predict(rows[k : k + 6]) for k in range(2, ROWS, 6)]
        assert list(map(len, pieces[:3])) == ([2, 6, 6] if lag == 0 else [0, 3, 6])
        return np.concatenate([*pieces, stream.flush()])

    def error(lag):
        return np.mean(np.concatenate([streamed(NEW[k == IDS], lag) for k in range(3)]) != truth)

    truth = TRUTH[IDS < 3]
    assert error(5) < error(0) < unordered(NEW[IDS < 3], truth)
    with pytest.raises(ValueError, match="Row 1 is earlier"):
        model.stream().predict(NEW[:2][::-1])


def test_the_other_outputs_and_the_core_work_with_order(model):
    sets = model.predict_set(NEW, IDS)
    assert sets[np.arange(len(NEW)), TRUTH].mean() > 0.87
    assert model.transform(NEW, IDS).shape == (len(NEW), 3)
    assert model.diagnose(NEW, IDS).changed.min() > 0
    found, _ = fieldjax.classify_field(model.model_, NEW[:ROWS].drop(columns="t"))
    assert np.mean(found.argmax(1) == model.predict(NEW[:ROWS], 0)) > 0.98
