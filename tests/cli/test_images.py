import io
import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import fieldjax
from fieldjax.cli._main import run

CLASSES = {"007": (1, 0, 0), "=1+1": (0, 1, 0), "NA": (0, 0, 1)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Noise of three colours, in images of many sizes."""
    folder, rng = tmp_path_factory.mktemp("images"), np.random.default_rng(0)
    for part in ("train", "new/deeper"):
        for name, colour in CLASSES.items():
            (folder / part / name).mkdir(parents=True)
            for k in range(4):
                pixels = rng.integers(256, size=(*rng.integers(20, 90, 2), 1)) * colour
                Image.fromarray(pixels.astype("u1")).save(folder / part / name / f"{k}.png")
    assert run(["fit", str(folder / "train"), f"--out={folder / 'model'}"]) == 0
    return folder


@pytest.fixture(autouse=True)
def inside(folder, monkeypatch):
    monkeypatch.chdir(folder)


def test_fit_then_predict(capsys):
    assert run(["predict", "model", "new"]) == 0
    table = pd.read_csv(io.StringIO(capsys.readouterr().out), dtype=str, keep_default_na=False)
    assert list(table) == ["file", "prediction"]
    assert table.file.tolist() == [f"deeper/{name}/{k}.png" for name in CLASSES for k in range(4)]
    assert table.prediction.tolist() == ["007"] * 4 + ["'=1+1"] * 4 + ["NA"] * 4
    assert list(fieldjax.load("model").describe())[-4:] == ["dxdy1", "dxdy2", "dxdy4", "colour"]


def test_evaluate(capsys, folder):
    assert run(["evaluate", "train", "--folds=2", "--json", "--report=page.html"]) == 0
    assert list(json.loads(capsys.readouterr().out)["error"].values()) == pytest.approx([0, 2 / 3])
    page = (folder / "page.html").read_text("utf-8")
    assert page.count("<svg") == 6
    assert ">colour<" in page.partition("What each class learned")[2]


def test_score(capsys):
    assert run(["score", "model", "new/deeper", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["error"]["without_adaptation"] == 0


def test_a_model_remembers_its_cues(capsys):
    assert run(["fit", "train", "--cues=colour", "--out=colours"]) == 0
    assert fieldjax.load("colours").n_features_in_ == 216
    assert run(["predict", "colours", "new/deeper/NA/0.png"]) == 0
    assert capsys.readouterr().out == "file,prediction\n0.png,NA\n"


def test_a_kernel_model_of_a_table_needs_no_fields_later(capsys):
    table = pd.DataFrame({"size": [1, 2, 3, 7, 8, 9], "kind": [*"aaabbb"], "who": [*"pqpqpq"]})
    table.to_csv("table.csv", index=False)
    table[["size"]].to_csv("sizes.csv", index=False)
    assert run(["fit", "table.csv", "--label=kind", "--field=who", "--model=csc", "--out=m"]) == 0
    assert run(["predict", "m", "sizes.csv"]) == 0
    assert capsys.readouterr().out.split() == ["prediction", *"aaabbb"]
    assert run(["predict", "m", "new"]) == 1
    assert "not trained on one of images" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ("fit train --out=x --model=ncm", "has no fields"),
        ("fit train --out=x --label=kind", "does not apply to images"),
        ("fit train --out=x --cues=smell", "'smell'"),
        ("fit train/NA --out=x", "subfolder"),
        ("predict model nowhere", "nowhere"),
        ("transform model new", "needs a field model"),
    ],
)
def test_refusals(capsys, argv, message):
    assert run(argv.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
