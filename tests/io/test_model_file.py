import datetime
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError

import fieldjax
from fieldjax.sklearn import FieldClassifier, FieldNCM, FieldQDF, FieldStream

RELEASED = sorted((Path(__file__).parent / "released").glob("*.fieldjax"))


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
        found = model.predict_proba(vowel.test.x[33:66])
    else:
        found = model.predict_proba(vowel.test.x, *[vowel.test.g] * hasattr(model, "field_column"))
    if isinstance(model, FieldClassifier | FieldStream):  # another CPU may tip a few near ties
        assert np.abs(found - expected).sum(1).mean() < 0.02
    else:
        np.testing.assert_allclose(found, expected, atol=0.01)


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
    assert loaded.predict(x, g).tolist() == model.predict(x, g).tolist()
    assert type(loaded.model_.axes) is np.ndarray  # so that it moves between devices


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
