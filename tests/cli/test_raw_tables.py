"""The default model, from a table with gaps, text and dates to every command's answer."""

import contextlib
import io
import json

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

import fieldjax
from fieldjax.cli import _new_rows
from fieldjax.cli._flags import parse
from fieldjax.cli._main import run
from fieldjax.cli._training_rows import read_training

pytestmark = pytest.mark.usefixtures("light_fits")

COLUMNS = "--label=state", "--field=who", "--ignore=id", "--categorical=ward", "--missing=?"
PEOPLE, ROWS = 8, 60


def recording(seed):
    """Noisy readings of states that come in runs. Each person's are shifted."""
    rng, who = np.random.default_rng(seed), np.repeat(np.arange(PEOPLE), ROWS)
    state = np.concatenate([rng.permutation(6) % 3 for _ in range(PEOPLE)]).repeat(ROWS // 6)
    x = 1.5 * np.eye(3)[state] + rng.normal(size=(PEOPLE, 3))[who] + rng.normal(size=(len(who), 3))
    table = pd.DataFrame(x.round(3), columns=[*"abc"]).mask(rng.random(x.shape) < 0.05)
    return table.assign(
        id=[f"r{k:03}" for k in range(len(who))],
        who=who + 5,
        when=pd.date_range("2024-03-12 22:00", periods=len(who), freq="min"),
        posture=np.where((state == 0) ^ (rng.random(len(who)) < 0.3), "lying", "upright"),
        ward=rng.choice([1, 2, np.nan], len(who)),
        alone=rng.random(len(who)) < 0.5,
        state=state + 8,  # as text, 10 sorts before 8
    )


def call(*argv):
    out, err = io.TextIOWrapper(io.BytesIO()), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        assert run(argv) == 0, err.getvalue()
    out.seek(0)
    return out.read(), err.getvalue()


def frame(*argv):
    return pd.read_csv(io.StringIO(call(*argv)[0]), dtype={"set": str})


@pytest.fixture(scope="module")
def fitted(tmp_path_factory, light_fits):
    """The folder, and what `fit` said."""
    folder = tmp_path_factory.mktemp("raw")
    with contextlib.chdir(folder):
        recording(0).to_csv("train.csv", index=False, na_rep="?", date_format="%d/%m/%Y %H:%M")
        recording(1).to_csv("new.csv", index=False, na_rep="?")
        return folder, call("fit", "train.csv", *COLUMNS, "--time=when", "--out=model")[1]


@pytest.fixture(autouse=True)
def inside(fitted, monkeypatch):
    monkeypatch.chdir(fitted[0])


def test_fit_says_what_it_found(fitted):
    gaps = recording(0).isna().sum()
    assert "Used 6 feature columns" in fitted[1]
    assert "categories: 'posture', 'ward', 'alone'" in fitted[1]
    assert f"{gaps.sum()} of" in fitted[1]
    assert f"{gaps.ward} in 'ward'" in fitted[1]


def test_predict_gives_what_python_gives():
    new, model = recording(1), fieldjax.load("model")
    x, who = new[model.feature_names_in_], new.who
    table = frame("predict", "model", "new.csv", "--keep=id", "--coverage=0.8", "--novelty")
    assert list(table) == ["id", "who", "prediction", "set", "novelty"]
    assert table.id.equals(new.id)
    assert (table.prediction != new.state).mean() < 0.15
    np.testing.assert_array_equal(table.prediction.astype(str), model.predict(x, who))
    sets = ["|".join(model.classes_[row]) for row in model.predict_set(x, who, coverage=0.8)]
    assert table.set.fillna("").tolist() == sets
    np.testing.assert_allclose(table.novelty, model.novelty(x, who), atol=1e-5)

    suggested = frame("suggest", "model", "new.csv", "--n=2", "--keep=id")
    assert list(suggested) == ["row", "id", "who"]
    np.testing.assert_array_equal(suggested.row - 2, model.suggest(x, who, n=2))
    assert suggested.id.tolist() == new.id[suggested.row - 2].tolist()


def test_the_time_column_is_remembered():
    recording(1).sample(frac=1, random_state=0).to_csv("shuffled.csv", index=False)
    shuffled = frame("predict", "model", "shuffled.csv", "--keep=id").set_index("id").sort_index()
    assert shuffled.equals(frame("predict", "model", "new.csv", "--keep=id").set_index("id"))


def test_parquet_in_batches_gives_the_labels_of_the_whole(monkeypatch):
    recording(1).to_parquet("new.parquet")
    flags = "--keep=id,when", "--coverage=0.8", "--novelty"
    whole = frame("predict", "model", "new.csv", *flags)
    monkeypatch.setattr(_new_rows, "_NUMBERS_IN_A_BATCH", 3000)  # four people
    found = frame("predict", "model", "new.parquet", *flags)
    pd.testing.assert_frame_equal(found, whole, atol=1e-4)


def test_an_unseen_category_counts_as_missing():
    for name, posture in ("unseen.csv", "kneeling"), ("empty.csv", ""):
        recording(1).assign(posture=posture).to_csv(name, index=False)
    labels, said = call("predict", "model", "unseen.csv")
    assert "'kneeling'" in said
    assert labels == call("predict", "model", "empty.csv")[0]


def test_diagnose_transform_and_score():
    new = recording(1)
    lines = frame("diagnose", "model", "new.csv")
    assert dict(zip(lines.field, lines.rows, strict=True)) == dict.fromkeys(new.who, ROWS)
    cleaned = frame("transform", "model", "new.csv")
    assert cleaned.posture.equals(new.posture)
    assert cleaned.a.isna().equals(new.a.isna())
    assert cleaned.a.groupby(new.who).mean().std() < new.a.groupby(new.who).mean().std() / 2

    labels = frame("predict", "model", "new.csv", "--coverage=0.8")
    figures = json.loads(call("score", "model", "new.csv", "--json", "--coverage=0.8")[0])
    sets = labels.set.fillna("").str.split("|")
    covered = [str(state) in members for state, members in zip(new.state, sets, strict=True)]
    assert figures["sets"]["coverage"] == pytest.approx(np.mean(covered))
    assert figures["error"]["with_adaptation"] == (labels.prediction != new.state).mean()


def test_every_format_gives_the_same_training_data_and_labels():
    table, read = recording(0), {}
    table.to_parquet("train.parquet")
    table.to_excel("train.xlsx", index=False)
    table.to_csv("train.tsv.gz", sep="\t", index=False)
    parse(["fit", "x", *COLUMNS, "--time=when"])
    for name in "train.csv", "train.tsv.gz", "train.xlsx", "train.parquet":
        data = read_training(name)
        read[name] = data.x.assign(y=data.y.astype(str), who=data.groups).reset_index(drop=True)
        pd.testing.assert_frame_equal(read[name], read["train.csv"])
    call("fit", "train.parquet", *COLUMNS, "--time=when", "--out=typed")
    assert sorted(fieldjax.load("typed").classes_) == [8, 9, 10]
    typed, text = (frame("predict", model, "new.csv", "--proba") for model in ("typed", "model"))
    assert list(typed)[2:] == ["p_8", "p_9", "p_10"]
    pd.testing.assert_frame_equal(typed, text[typed.columns])


@pytest.mark.slow
def test_evaluate_hints_at_order_once_and_then_scores_it(fitted):
    flags = "train.csv", *COLUMNS, "--ignore=id,when", "--folds=2", "--json"
    printed, said = call("evaluate", *flags)
    assert (said.count("--ordered"), said.count("cells are missing")) == (1, 1)
    assert "=True" not in said
    assert "Used 6 feature columns" in said
    unordered = json.loads(printed)["error"]

    printed, said = call("evaluate", *flags, "--ordered", "--report=page.html")
    error = json.loads(printed)["error"]
    assert "--ordered" not in said
    assert error["with_adaptation"] < error["without_order"] == unordered["with_adaptation"]
    assert error["with_adaptation"] < error["boosted_trees"]
    page = BeautifulSoup((fitted[0] / "page.html").read_bytes(), "html.parser").text
    assert "Along time" in page
    assert "Those for 90% coverage hold the true class" in page
