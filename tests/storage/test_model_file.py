import dataclasses
import datetime
import inspect
import json
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import fieldjax
from fieldjax.core._archive import Record
from fieldjax.sklearn import FieldClassifier, FieldNCM, FieldQDF, FieldStream
from fieldjax.storage import _saving
from fieldjax.storage._model_file import read_tree, write_tree

RELEASED = sorted((Path(__file__).parent / "released").glob("*.fieldjax"))
COMMAND = Path(__file__).parent / "released" / "command"


def assert_same(found, expected):
    if hasattr(expected, "__dict__"):
        assert type(found) is type(expected)
        assert_same(vars(found), vars(expected))
    elif isinstance(expected, dict):
        for key in expected:
            assert_same(found[key], expected[key])
    elif isinstance(expected, tuple | list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_array_equal(found, expected, strict=np.ndim(expected) > 0)


@pytest.fixture
def saved(vowel, tmp_path):
    model = FieldNCM(0.03, 0.0, 2).fit(vowel.train.x, vowel.train.y, vowel.train.g)
    fieldjax.save(model, tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: path.stem)
def test_files_of_released_formats_still_open(path, vowel):
    """Each was trained on the vowel training speakers. Never regenerate one: add another."""
    model, expected = fieldjax.load(path), np.load(path.with_suffix(".npy"))
    if isinstance(model, FieldStream):  # it was saved after the first 33 test rows
        found, y = model.predict_proba(vowel.test.x[33:66]), vowel.test.y[33:66]
    else:
        groups = [vowel.test.g] * hasattr(model, "field_column")
        found, y = model.predict_proba(vowel.test.x, *groups), vowel.test.y
    if isinstance(model, FieldClassifier | FieldStream) and path.stem < "v5":
        # Their blends are migrated to one of another form, so a few labels change.
        now, then = found.argmax(1), expected.argmax(1)
        assert np.mean(now != then) < 0.08 and np.mean((now != y) & (then == y)) < 0.04
        assert np.abs(found - expected).sum(1).mean() < 0.2
    elif isinstance(model, FieldClassifier | FieldStream):  # another CPU may tip a few near ties
        assert np.abs(found - expected).sum(1).mean() < 0.02
    else:
        np.testing.assert_allclose(found, expected, atol=0.01)


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_an_old_model_no_longer_erases_rare_rows(version, vowel):
    model, test = (
        fieldjax.load(RELEASED[0].with_name(f"v{version}-FieldClassifier.fieldjax")),
        vowel.test,
    )
    with pytest.warns(UserWarning, match="no groups"):
        alone = model.predict_proba(test.x)[np.arange(462), test.y]
    odd = np.argsort(-alone)[:12]  # each goes among 40 rows of one other class of its speaker
    usual = [np.flatnonzero((test.g == test.g[k]) & (test.y == (test.y[k] + 5) % 11)) for k in odd]
    x = test.x[np.c_[odd, [np.resize(rows, 40) for rows in usual]].ravel()]
    x += 0.1 * np.random.default_rng(0).normal(size=x.shape) * (np.arange(len(x)) % 41 > 0)[:, None]
    labels = model.predict(x, np.arange(len(x)) // 41)
    assert np.mean(labels[::41] == test.y[odd]) > 0.9


def test_a_version_3_stream_keeps_what_its_window_showed():
    memory = fieldjax.load(RELEASED[0].with_name("v3-FieldStream.fieldjax")).profile().stats
    np.testing.assert_allclose(memory.measures.probabilities.sum() / memory.size, 1, atol=0.02)
    np.testing.assert_allclose(memory.moments.median[:2] / memory.size, [0.5, -0.51], atol=0.02)


@pytest.mark.parametrize(
    "kind", [str, lambda k: (int(k), "=a"), lambda k: datetime.date(2020, 1, k + 1), float]
)
def test_round_trip(vowel, tmp_path, kind):
    x = vowel.train.table.filter(regex=r"f\d")
    y, g = ([kind(k) for k in values] for values in (vowel.train.y, vowel.train.g))
    model = FieldQDF(0.3, 0.0, 2, "fdr+tbr", n_axes=2, delta=0.5).fit(x, y, g)
    fieldjax.save(model, tmp_path / "model")
    loaded = fieldjax.load(tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    assert loaded.get_params() == model.get_params()
    assert_same(loaded, model)
    assert loaded.predict(x, g).tolist() == model.predict(x, g).tolist()
    assert type(loaded.model_.axes) is np.ndarray  # so that it moves between devices


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: path.stem)
def test_an_old_model_has_every_argument_and_saves_again_whole(path, tmp_path):
    model = fieldjax.load(path)
    if hasattr(model, "fit"):
        assert clone(model).get_params(deep=False).keys() == type(model)().get_params().keys()
    fieldjax.save(model, tmp_path / "model")
    version, tree, _ = read_tree(tmp_path / "model")
    assert version == 5
    assert "extras" not in tree.fields
    assert_same(fieldjax.load(tmp_path / "model"), model)


def test_the_schema_has_every_field_and_argument():
    for entry in _saving._SCHEMA.values():
        if dataclasses.is_dataclass(entry.cls):
            assert {f.name for f in dataclasses.fields(entry.cls)} == {*entry.attributes.values()}
        elif isinstance(entry.cls, type):
            assert {*entry.cls._fields} == {*entry.attributes.values()}
        elif not entry.cls.endswith("Stream"):
            arguments = inspect.signature(getattr(fieldjax.sklearn, entry.cls)).parameters
            assert arguments.keys() <= {*entry.attributes.values()}
    assert {*fieldjax.sklearn.__all__} <= {entry.cls for entry in _saving._SCHEMA.values()}


def test_the_command_lines_notes_survive(tmp_path):
    table, images = (COMMAND / f"v1-{kind}.fieldjax" for kind in ("table", "images"))
    assert _saving.load_with_source(table)[1] == {"label": "vowel", "field": ["speaker"]}
    model, cues = fieldjax.load(images), {"dxdy1": 256, "colour": 216}
    assert model.cues == cues
    assert list(model.describe())[-2:] == list(cues)
    fieldjax.save(model, tmp_path / "model")
    assert _saving.load_with_source(tmp_path / "model")[1] == {"cues": cues, "field": []}


def test_categories_output_and_a_users_attributes_are_kept(saved, tmp_path):
    model = fieldjax.load(saved).set_output(transform="pandas")
    model.note, model._categories = "mine", {1: np.array([False, True], object)}
    fieldjax.save(model, tmp_path / "again")
    assert_same(fieldjax.load(tmp_path / "again"), model)

    with zipfile.ZipFile(COMMAND / "v1-table.fieldjax") as old, zipfile.ZipFile(saved, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'"rule":', b'"note": "mine", "rule":'))
    assert fieldjax.load(saved).note == "mine"


def test_pytrees_save_and_load_without_scikit_learn(tmp_path):
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    trees = {
        "means": fieldjax.NearestMean(jax.numpy.asarray(x), x[:, 0]),
        "pair": (fieldjax.Style(x, x[0], np.int32(0)), fieldjax.Kernel(0.5, 1.0, x[0])),
        "models": [fieldjax.load(path).model_ for path in RELEASED if "Stream" not in path.stem],
    }
    fieldjax.save(trees, tmp_path / "model")
    program = (
        "import sys, fieldjax; fieldjax.save(fieldjax.load(sys.argv[1]), sys.argv[1]); "
        "assert not {'sklearn', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "model"], check=True)
    loaded = fieldjax.load(tmp_path / "model")
    assert jax.tree.structure(loaded) == jax.tree.structure(trees)
    jax.tree.map(np.testing.assert_array_equal, loaded, trees)


def test_a_users_classes_are_refused_with_a_remedy(saved):
    class Means(NamedTuple):
        means: np.ndarray

    class Mine(FieldNCM):
        pass

    for value, remedy in (Means(np.zeros(2)), "jax.tree.leaves"), (Mine(), "pickle"):
        with pytest.raises(TypeError, match=f"{type(value).__name__}.*{remedy}"):
            fieldjax.save([value], saved)


def test_names_from_a_later_schema_are_refused(saved):
    for record in Record("oracle", {}), Record("kernel", {"a": 1, "twist": 2}):
        write_tree(saved, record, {})
        with pytest.raises(ValueError, match=f"{record.name}.*from a newer fieldjax"):
            fieldjax.load(saved)


def test_cut_and_foreign_files_are_refused(saved):
    whole = saved.read_bytes()
    for data in [*(whole[:n] for n in range(0, len(whole), 97)), pickle.dumps({}), b"a,b\n1,2\n"]:
        saved.write_bytes(data)
        with pytest.raises(ValueError, match="not a fieldjax model file, or is cut"):
            fieldjax.load(saved)


def test_damage_is_refused_or_harmless(saved):
    whole, means = saved.read_bytes(), fieldjax.load(saved).model_.means
    for at in np.random.default_rng(0).integers(len(whole), size=300):
        saved.write_bytes(whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :])
        try:
            loaded = fieldjax.load(saved)
        except ValueError:
            continue
        np.testing.assert_array_equal(loaded.model_.means, means)


def test_a_newer_format_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "model", "w") as archive:
        archive.writestr("fieldjax.json", json.dumps({"format_version": 99}))
    with pytest.raises(ValueError, match="version 99, from a newer"):
        fieldjax.load(tmp_path / "model")


def test_a_failed_save_leaves_the_old_file(saved, monkeypatch):
    before, model = saved.read_bytes(), fieldjax.load(saved)
    with pytest.raises(NotFittedError):
        fieldjax.save(FieldNCM(), saved)

    def full_disk(*_, **__):
        raise OSError("No space left on device")

    monkeypatch.setattr(np, "save", full_disk)
    with pytest.raises(OSError, match="No space"):
        fieldjax.save(model, saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]
