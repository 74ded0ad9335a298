"""The field paper's launchers in their quick modes, on files that the tests make."""

import json
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image


def launch(name, folder, *flags):
    command = [sys.executable, "-m", f"experiments.{name}", "--quick", *flags]
    command += [f"--data_dir={folder}", f"--out_dir={folder}/out"]
    root = Path(__file__).parents[2]
    return subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)


def results_of(name, folder, *flags):
    done = launch(name, folder, *flags)
    assert done.returncode == 0, done.stderr
    assert (folder / "out" / f"{name}.md").read_text() in done.stdout
    return json.loads((folder / "out" / f"{name}.json").read_text())["results"]


@pytest.mark.slow
def test_vowel(tmp_path):
    results = results_of("vowel", tmp_path)
    assert len(results["paper"].keys() - results["ours"].keys()) == 1  # DANN is quoted
    assert results["ours"]["NCM"]["wrong"] == 228
    assert results["ours"]["1-nearest neighbour"]["error"] == pytest.approx(44, abs=0.5)


@pytest.mark.slow
def test_faces(tmp_path):
    random = np.random.default_rng(0)
    for person in range(1, 16):
        folder = tmp_path / "pointing04" / f"Person{person:02}"
        folder.mkdir(parents=True)
        face = random.integers(200, size=(12, 16))
        for shot, pan in enumerate(range(-90, 91, 15), 40):
            path = folder / f"person{person:02}1{shot}+0{pan:+}.jpg"
            Image.fromarray(np.uint8(face + random.integers(30, size=face.shape))).save(path)
            path.with_suffix(".txt").write_text(f"{path.name}\n\nFace\n12\n6\n10\n8\n")
    results = results_of("faces", tmp_path)
    for crop in "Whole frame", "Face box":
        assert results["paper"].keys() <= results["ours"][crop].keys()
        assert results["ours"][crop]["field-NCM, TBR"]["error"] < 5


@pytest.mark.slow
def test_handwriting_resumes(tmp_path):
    random = np.random.default_rng(0)
    shapes = random.integers(100, 1000, size=(12, 6, 2))
    (tmp_path / "casia").mkdir()
    for writer in (*range(1101, 1107), 1201, 1202):
        records = []
        for label in random.permutation(192) % 12:
            points = shapes[label] + random.integers(40, size=(6, 2))
            body = np.vstack([points, (-1, 0), (-1, -1)]).astype("<i2").tobytes()
            records.append(struct.pack("<HIH", 8 + len(body), 0xB0A1 + label, 1) + body)
        (tmp_path / "casia" / f"{writer}-c.pot").write_bytes(b"".join(records))

    first = results_of("handwriting", tmp_path, "--steps=^new NCM")["ours"]
    assert first["known"] == {} and list(first["new"]["NCM"]["by_field"]) == ["1201", "1202"]
    results = results_of("handwriting", tmp_path, "--steps=known")
    assert results["ours"]["new"] == first["new"]  # its time too: it did not run again
    assert results["paper"].keys() <= results["ours"]["known"].keys()
    assert all(result["error"] < 20 for result in results["ours"]["known"].values())
    with Image.open(tmp_path / "out" / "handwriting.png") as figure:
        assert figure.width > 500


def test_missing_data_says_what_to_get(tmp_path):
    done = launch("handwriting", tmp_path)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert str(tmp_path / "casia") in done.stderr and "OLHWDB1.1trn_pot.zip" in done.stderr
