import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fieldjax
from fieldjax.cli._commands import _restore_types
from fieldjax.cli._flags import parse
from fieldjax.cli._inputs import read_class_mix, read_training
from fieldjax.cli._main import run
from fieldjax.cli._messages import in_flags
from fieldjax.sklearn import FieldClassifier, FieldNCM

pytestmark = pytest.mark.usefixtures("few_episodes")

COLUMNS = ["--label=vowel", "--field=speaker", "--model=ncm"]


@pytest.fixture(scope="module")
def folder(vowel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    vowel.train.table.to_csv(folder / "train.csv", index=False)
    vowel.test.table.to_csv(folder / "test.csv", index=False)
    assert run(["fit", str(folder / "train.csv"), *COLUMNS, f"--out={folder / 'model'}"]) == 0
    return folder


@pytest.fixture
def output(folder, capsys, monkeypatch):
    monkeypatch.chdir(folder)

    def output(*argv):
        assert run(argv) == 0
        return capsys.readouterr().out

    return output


def frame(text):
    return pd.read_csv(io.StringIO(text))


def test_fit_then_predict(output, vowel):
    labels = frame(output("predict", "model", "test.csv", "--proba"))
    assert (labels.prediction.to_numpy() != vowel.test.y).mean() <= 0.37
    assert (labels.filter(like="p_").idxmax(axis=1) == "p_" + labels.prediction.astype(str)).all()


def test_columns_are_matched_by_name(output, vowel):
    table = vowel.test.table.iloc[:, ::-1].drop(columns="vowel").assign(note="text")
    table.rename(columns=str.upper).to_csv("other.tsv", sep="\t", decimal=",", index=False)
    table.to_parquet("other.parquet")
    expected = frame(output("predict", "model", "test.csv")).prediction
    assert frame(output("predict", "model", "other.tsv")).prediction.equals(expected)
    output("predict", "model", "other.parquet", "--out=labels.parquet")
    assert pd.read_parquet("labels.parquet").prediction.astype(int).equals(expected)


def test_fields_can_be_joined_or_declared_one(output, vowel):
    table, expected = vowel.test.table, frame(output("predict", "model", "test.csv")).prediction
    table.assign(a=table.speaker // 3, b=table.speaker % 3).to_csv("joined.csv")
    assert frame(output("predict", "model", "joined.csv", "--field=a,b")).prediction.equals(
        expected
    )
    table[:66].drop(columns="speaker").to_csv("one.csv")
    assert frame(output("predict", "model", "one.csv", "--field=")).prediction.equals(expected[:66])


def test_known_labels_and_transform(output, vowel):
    table = vowel.test.table.assign(given=vowel.test.table.vowel[::5])  # gaps make them 3.0
    table.to_csv("partly.csv", index=False)
    labels = frame(output("predict", "model", "partly.csv", "--known=given")).prediction
    np.testing.assert_array_equal(labels[::5], vowel.test.y[::5])
    cleaned = frame(output("transform", "model", "test.csv"))
    assert list(cleaned) == list(vowel.test.table)
    expected = fieldjax.load("model").transform(table.filter(regex=r"f\d"), vowel.test.g)
    np.testing.assert_allclose(cleaned.filter(regex=r"f\d"), expected, atol=1e-6)


def test_ids_are_kept_and_probabilities_have_six_digits(output, vowel):
    ids = [f"{k:04}" for k in range(462)]
    vowel.test.table.assign(id=ids, prediction="mine").to_csv("ids.csv", index=False)
    text = output("predict", "model", "ids.csv", "--keep=ID,prediction", "--proba")
    table = pd.read_csv(io.StringIO(text), dtype=str)
    assert list(table)[:5] == ["id", "input_prediction", "speaker", "prediction", "p_0"]
    assert table.id.tolist() == ids
    assert table.p_3.str.fullmatch(r"[01]\.\d{6}").all()
    assert table.prediction.astype(int).equals(
        frame(output("predict", "model", "ids.csv")).prediction
    )


def test_score(output, vowel):
    labels = frame(output("predict", "model", "test.csv")).prediction.to_numpy()
    figures = json.loads(output("score", "model", "test.csv", "--json"))
    assert figures["error"]["with_adaptation"] == pytest.approx(np.mean(labels != vowel.test.y))
    vowel.test.table.rename(columns={"vowel": "truth"}).astype(float).to_parquet("typed.parquet")
    text = output("score", "model", "typed.parquet", "--label=truth")
    assert f"{np.mean(labels != vowel.test.y):.2%}" in text


def test_lists_pass_through_transform(output, vowel):
    vowel.test.table.assign(tags=[["a", "b"]] * 462).to_parquet("lists.parquet")
    assert set(frame(output("transform", "model", "lists.parquet")).tags) == {"['a', 'b']"}


def test_every_problem_of_a_file_is_told_at_once(output, vowel, capsys):
    table = vowel.train.table.astype(object).assign(id=[f"P{k}" for k in range(528)])
    table.loc[[3, 4], "f1"], table.loc[5, "vowel"] = "?", ""
    Path("bad.csv").write_text(table.to_csv(index=False) + "1," * 20 + "1\n")
    assert run(["evaluate", "bad.csv", *COLUMNS[:2], "--ignore=note"]) == 1
    title, *problems = capsys.readouterr().err.splitlines()
    assert title == "fieldjax: bad.csv has 5 problems:"
    expected = (
        "row 530 has 21",
        "no column 'note'",
        "row 7, column 'vowel'",
        "--missing",
        "--ignore=id",
    )
    assert all(part in line for part, line in zip(expected, problems, strict=True))


def test_messages_name_flags_and_leave_the_user_s_text():
    said = "Set ordered=True or time_column. Column 'class_mix' of my/time_column.csv isn't known."
    assert in_flags(said) == said.replace("ordered=True or time_column", "--ordered or --time")


@pytest.mark.parametrize(
    "command", ["predict model test.csv", f"fit train.csv {' '.join(COLUMNS)}"]
)
def test_an_interruption_leaves_the_old_file(output, tmp_path, monkeypatch, command):
    def interrupt(_):
        raise KeyboardInterrupt

    (tmp_path / "out").write_text("old")
    monkeypatch.setattr(os, "fsync", interrupt)
    assert run([*command.split(), f"--out={tmp_path / 'out'}"]) == 130
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_model_from_python(output, vowel):
    train, test = (part.table.drop(columns="vowel") for part in (vowel.train, vowel.test))
    model = FieldNCM(0.03, 0.0, 2, field_column="speaker").fit(train, vowel.train.y)
    fieldjax.save(model, "python")
    labels = frame(output("predict", "python", "test.csv")).prediction
    np.testing.assert_array_equal(labels, model.predict(test))


def test_fit_says_which_columns_it_used(output, vowel, capsys):
    vowel.train.table.drop(columns="f9").assign(note="x").to_csv("indexed.csv")
    assert run(["fit", "indexed.csv", *COLUMNS, "--ignore=note", "--out=other"]) == 0
    said = capsys.readouterr().err
    assert "'Unnamed: 0' counts the rows" in said
    assert "Used 10 feature columns: 'Unnamed: 0', 'f0'" in said


def test_a_row_of_totals_is_pointed_out(tmp_path):
    (tmp_path / "totals.csv").write_text("kind,size\n" + "a,1\nb,2\n" * 4 + "Total,12\n")
    parse(["fit", "x", "--label=kind"])
    with pytest.warns(UserWarning, match="last row has the label 'Total'"):
        read_training(str(tmp_path / "totals.csv"))


def test_evaluate_holds_out_whole_fields(output, vowel):
    vowel.train.table[:198].to_csv("three.csv", index=False)
    figures = json.loads(output("evaluate", "three.csv", *COLUMNS, "--folds=8", "--json"))
    x, y, g = vowel.train.x[:198], vowel.train.y[:198], vowel.train.g[:198]
    plain = FieldNCM(rule="bdr", max_iter=0).fit(x[g != 2], y[g != 2])
    assert [row["field"] for row in figures["fields"]] == list("012")
    error = figures["fields"][2]["error"]["without_adaptation"]
    assert error == pytest.approx(1 - plain.score(x[g == 2], y[g == 2]))
    overall = figures["error"]["with_adaptation"]
    assert figures["balanced_accuracy"]["with_adaptation"] == pytest.approx(1 - overall)
    assert f"{overall:.2%}" in output("evaluate", "three.csv", *COLUMNS, "--folds=8")


def test_demo(output):
    single, paper, ours = output("demo").split()[-3:]
    assert (single, paper) == ("49.35", "30.95")
    assert float(ours) < 35


def test_the_default_model(output, vowel):
    output("fit", "train.csv", *COLUMNS[:2], "--out=default")
    model = fieldjax.load("default")
    assert (type(model), model.class_mix) == (FieldClassifier, "auto")
    labels = frame(output("predict", "default", "test.csv")).prediction
    assert (labels.to_numpy() != vowel.test.y).mean() < 0.35


def test_typed_labels_come_back_in_the_classes_and_their_mix():
    model, labels = FieldClassifier({"10": 0.7, "2": 0.3}), np.array([2, 10, 2])
    model.classes_ = np.array(["10", "2"], object)
    _restore_types(model, labels.astype(str).astype(object), labels)
    np.testing.assert_array_equal(model.classes_, np.array([10, 2]), strict=True)
    assert model.class_mix == {10: 0.7, 2: 0.3}


def test_shares_of_classes():
    y = np.array(["a,b", "=1+1", "007"], dtype=object)
    parse(["fit", "x", "--class_mix=a,b=0.5, =1+1=25%,007 = .25"])
    assert read_class_mix(y) == {"a,b": 0.5, "=1+1": 0.25, "007": 0.25}
    parse(["fit", "x", "--class_mix=2=1"])
    with pytest.warns(UserWarning, match="leaves out '1'"):
        assert read_class_mix(np.array([1, 2])) == {2: 1}


def test_help_is_short_and_our_own(output):
    text = output("--help")
    assert "--label" in text
    assert "absl" not in text
    assert len(text.splitlines()) < 30
    assert "--label" not in output("predict", "--help")


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ("train", "must be one of"),
        ("fit", "Usage: fieldjax fit TRAIN"),
        ("fit train.csv --lable=vowel", "lable"),
        ("fit train.csv --label=vowel", "--out"),
        ("fit train.csv --out=m", "--label"),
        ("fit train.csv --label=word --out=m", "no column 'word'"),
        ("fit train.csv --label=vowel --out=train.csv", "overwrite"),
        ("fit train.csv --label=vowel --out=no/m", "folder that exists"),
        ("fit absent.csv --label=vowel --out=m", "absent.csv"),
        ("fit noted.csv --label=vowel --out=m --model=ncm", "'note' has 'x'.*--ignore"),
        ("fit train.csv --label=vowel --out=m --class_mix=even", "auto, as_trained or LABEL"),
        ("fit train.csv --label=vowel --out=m --class_mix=0=0", "above 0"),
        ("fit train.csv --label=vowel --out=m --class_mix=11=1", "names '11'"),
        ("fit train.csv --label=vowel --out=m --class_mix=1=1,1=2", "twice"),
        ("fit train.csv --label=vowel --out=m --class_mix=auto --model=ncm", "field only"),
        ("fit train.csv --label=vowel --out=m --ordered --model=ncm", "field only"),
        ("fit train.csv --label=vowel --out=m --time=vowel", "both name 'vowel'"),
        ("fit noted.csv --label=vowel --out=m --time=note", "'note' holds 'x' in row 2"),
        ("predict model test.csv --coverage=90", "between 0 and 1"),
        ("predict model test.csv --novelty", "--novelty needs a model of --model=field"),
        ("predict model test.csv --keep=id", "no column 'id'"),
        ("predict model noted.csv", "no column 'f4'"),
        ("predict model test.csv --label=vowel", "does not apply"),
        ("predict model test.csv --known=speaker", "--known has '11' in row 200"),
        ("predict test.csv model", "not a fieldjax model"),
        ("evaluate train.csv --label=vowel", "--field"),
        ("evaluate train.csv --label=vowel --report=train.csv", "overwrite"),
    ],
)
def test_a_refusal_is_one_line(output, vowel, capsys, argv, message):
    vowel.train.table.drop(columns="f4").assign(note="x").to_csv("noted.csv", index=False)
    assert run(argv.split()) != 0
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert re.search(message, err)


def test_predict_loads_no_more_than_it_needs(folder, tmp_path, vowel, output):
    output("fit", "train.csv", *COLUMNS[:2], f"--out={tmp_path / 'model'}")
    program = (
        "import sys; from fieldjax.cli._main import run; assert run(sys.argv[1:]) == 0; "
        "assert not {'sklearn', 'scipy', 'optax'} & set(sys.modules)"
    )
    argv = "predict", tmp_path / "model", "test.csv", "--proba", "--coverage=0.9", "--novelty"
    found = frame(subprocess.check_output([sys.executable, "-c", program, *argv], text=True))
    model, x = fieldjax.load(tmp_path / "model"), vowel.test.table.filter(regex=r"f\d")
    np.testing.assert_array_equal(found.prediction.astype(str), model.predict(x, vowel.test.g))
    np.testing.assert_allclose(found.novelty, model.novelty(x, vowel.test.g), atol=1e-4)


@pytest.mark.parametrize("writable", [True, False])
def test_the_compilation_cache_is_optional(folder, tmp_path, output, writable):
    if not writable:
        (tmp_path / "cache").touch()
    argv = "predict", str(folder / "model"), str(folder / "test.csv")
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    environment = {k: v for k, v in environment.items() if not re.match("JAX_.*CACHE", k)}
    done = subprocess.run(
        [sys.executable, "-m", "fieldjax", *argv], env=environment, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr, done.stdout) == (0, "", output(*argv))
    assert any((tmp_path / "cache").glob("fieldjax/*")) == writable
