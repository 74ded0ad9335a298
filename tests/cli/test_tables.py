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
from bs4 import BeautifulSoup
from jax._src.compilation_cache import decompress_executable
from scipy import stats
from sklearn.naive_bayes import GaussianNB

import fieldjax
from fieldjax.cli._cache import cache_compilations
from fieldjax.cli._commands import _restore_types
from fieldjax.cli._flags import parse
from fieldjax.cli._main import run
from fieldjax.cli._messages import in_flags
from fieldjax.cli._training_rows import read_class_mix
from fieldjax.sklearn import FieldClassifier, FieldNCM

pytestmark = pytest.mark.usefixtures("light_fits")

COLUMNS = ["--label=vowel", "--field=speaker", "--model=ncm"]
FEATURES = ",".join(f"f{k}" for k in range(10))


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


def test_totals_and_a_row_counter_are_left_out(output, vowel, capsys):
    table = vowel.train.table.assign(note="x")
    totals = table.sum(numeric_only=True).to_frame().T.assign(speaker="Total", vowel=None)
    pd.concat([table.astype(object), totals], ignore_index=True).to_csv("indexed.csv")
    assert run(["fit", "indexed.csv", *COLUMNS, "--ignore=note", "--out=other"]) == 0
    said = capsys.readouterr().err
    assert "'Unnamed: 0' counts the rows, so it is left out" in said
    assert "Left out the totals in row 530" in said
    assert "Used 10 feature columns: 'f0'" in said
    assert Path("other").read_bytes() == Path("model").read_bytes()
    for command in "predict", "score":
        assert output(command, "model", "indexed.csv") == output(command, "model", "train.csv")


def test_our_own_labels_score_without_error(output, vowel):
    model = fieldjax.load("model")
    model.classes_ = np.array([f"+ve {label}" for label in model.classes_], object)
    fieldjax.save(model, "signed")
    output("predict", "signed", "test.csv", f"--keep={FEATURES}", "--out=ours.csv")
    assert ",'+ve" in Path("ours.csv").read_text()
    figures = json.loads(output("score", "signed", "ours.csv", "--label=prediction", "--json"))
    assert figures["error"]["with_adaptation"] == 0


@pytest.fixture
def untuned(monkeypatch):
    """For tests that are not about the search for settings, which takes most of a fit's time."""
    monkeypatch.setattr(fieldjax.sklearn, "FieldNCM", lambda: FieldNCM(0.03, 0.0, 2))


@pytest.mark.usefixtures("untuned")
def test_evaluate_holds_out_whole_fields_and_reports_what_it_prints(output, vowel):
    vowel.train.table[:198].to_csv("three.csv", index=False)
    flags = *COLUMNS, "--folds=8"
    figures = json.loads(output("evaluate", "three.csv", *flags, "--json", "--report=page.html"))
    x, y, g = vowel.train.x[:198], vowel.train.y[:198], vowel.train.g[:198]
    assert [row["field"] for row in figures["fields"]] == list("012")
    z = np.concatenate([stats.zscore(x[g == speaker]) for speaker in range(3)])
    for method, rows in ("without_adaptation", x), ("z_scored_fields", z):
        means = np.array([rows[(g != 2) & (y == k)].mean(0) for k in range(11)])
        wrong = ((rows[g == 2, None] - means) ** 2).sum(2).argmin(1) != y[g == 2]
        assert figures["fields"][2]["error"][method] == pytest.approx(wrong.mean())
    overall = figures["error"]["with_adaptation"]
    assert figures["balanced_accuracy"]["with_adaptation"] == pytest.approx(1 - overall)
    assert f"{overall:.2%}" in output("evaluate", "three.csv", *flags)
    page = BeautifulSoup(Path("page.html").read_bytes(), "html.parser")
    shown = [next(cell.strings) for cell in page.table.tbody.tr.find_all("td")]
    assert shown == [f"{error:.1%}" for error in figures["error"].values()]


@pytest.mark.parametrize(
    ("flags", "level", "folds"), [([], "speaker", 3), (["--hold_out=Day"], "day", 5)]
)
def test_evaluate_holds_out_one_level(output, vowel, monkeypatch, flags, level, folds):
    monkeypatch.setattr(fieldjax.sklearn, "KernelCSC", GaussianNB)
    vowel.train.table[:198].assign(day=np.arange(198) // 33 % 2).to_csv("days.csv", index=False)
    columns = "--label=vowel", "--field=speaker,day", "--model=csc"
    text = output("evaluate", "days.csv", *columns, *flags)
    assert f"whole values of '{level}' held out in {folds} folds" in text
    assert "\n2, 1 " in text


@pytest.mark.parametrize("command", ["predict", "transform", "score"])
def test_an_unfamiliar_field_is_refused_unless_the_flag_says_so(output, vowel, capsys, command):
    strange(vowel.test.table, 9).to_csv("strange.csv", index=False)
    assert run([command, "model", "strange.csv"]) == 1
    out, err = capsys.readouterr()
    assert not out
    assert re.search("columns 'f0'.* of field '9'.* --on_unfamiliar=predict", err)
    text = output(command, "model", "strange.csv", "--on_unfamiliar=predict")
    assert "would refuse 1 of the 7" in text if command == "score" else len(frame(text)) == 462


@pytest.mark.usefixtures("untuned")
def test_evaluate_scores_an_unfamiliar_field_and_names_it(output, vowel):
    strange(vowel.train.table[:198], 1).to_csv("strange.csv", index=False)
    figures = json.loads(output("evaluate", "strange.csv", *COLUMNS, "--json"))
    assert (figures["unfamiliar"], len(figures["fields"])) == (["1"], 3)


def test_evaluate_refuses_fields_of_one_row(output, vowel, capsys):
    vowel.train.table.to_csv("ids.csv", index_label="id")
    assert run(["evaluate", "ids.csv", "--label=vowel", "--field=id"]) == 1
    assert "Column 'id' does not group rows" in capsys.readouterr().err


def strange(table, speaker):
    """With each of this speaker's columns in other units of its own."""
    x = table.filter(regex=r"f\d")
    return table.assign(
        **x.mask(
            table.speaker == speaker,
            x * np.arange(30, 330, 30) + 50 * (-1) ** np.arange(10),
            axis=0,
        )
    )


def test_demo(output):
    single, paper, ours = output("demo").split()[-3:]
    assert (single, paper) == ("49.35", "30.95")
    assert float(ours) < 35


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
        (
            "fit train.csv --label=vowel --out=m --class_mix=even",
            "auto, as_trained, one_class or LABEL",
        ),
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
        ("evaluate train.csv --label=vowel --field=speaker --hold_out=f0", "no column of --field"),
        ("evaluate train.csv --label=vowel --report=train.csv", "overwrite"),
    ],
)
def test_a_refusal_is_one_line(output, vowel, capsys, argv, message):
    vowel.train.table.drop(columns="f4").assign(note="x").to_csv("noted.csv", index=False)
    assert run(argv.split()) != 0
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert re.search(message, err)


def test_the_default_model_loads_no_more_than_it_needs(folder, tmp_path, vowel, output):
    output("fit", "train.csv", *COLUMNS[:2], f"--out={tmp_path / 'model'}")
    program = (
        "import sys; from fieldjax.cli._main import run; assert run(sys.argv[1:]) == 0; "
        "assert not {'matplotlib', 'optax', 'sklearn.ensemble'} & set(sys.modules)"
    )
    argv = "predict", tmp_path / "model", "test.csv", "--proba", "--coverage=0.9", "--novelty"
    found = frame(subprocess.check_output([sys.executable, "-c", program, *argv], text=True))
    model, x = fieldjax.load(tmp_path / "model"), vowel.test.table.filter(regex=r"f\d")
    assert (type(model), model.class_mix) == (FieldClassifier, "auto")
    assert (found.prediction.to_numpy() != vowel.test.y).mean() < 0.35
    np.testing.assert_array_equal(found.prediction.astype(str), model.predict(x, vowel.test.g))
    np.testing.assert_allclose(found.novelty, model.novelty(x, vowel.test.g), atol=1e-4)


@pytest.mark.slow
def test_the_compilation_cache_is_filled_and_mended(folder, tmp_path, output):
    argv = "predict", str(folder / "model"), str(folder / "test.csv")
    environment = {k: v for k, v in os.environ.items() if not re.match("JAX_.*CACHE|TF_", k)}
    environment["XDG_CACHE_HOME"] = str(tmp_path)

    def entries_after_a_quiet_run():
        command = [sys.executable, "-m", "fieldjax", *argv]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert (done.returncode, done.stderr, done.stdout) == (0, "", output(*argv))
        return {path: path.read_bytes() for path in tmp_path.glob("fieldjax/*")}

    entries = entries_after_a_quiet_run()
    assert entries and entries_after_a_quiet_run() == entries
    for path, content in entries.items():
        path.write_bytes(content[: len(content) // 2])
    mended = entries_after_a_quiet_run()
    assert mended.keys() == entries.keys()
    assert all(map(decompress_executable, mended.values()))


def test_a_cache_that_cannot_be_written_is_not_used(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    cache_compilations()
    assert "JAX_COMPILATION_CACHE_DIR" not in os.environ
