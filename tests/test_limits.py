"""Past a limit comes a refusal that says what to change, before any large array is made."""

import numpy as np
import pytest

import fieldjax
from fieldjax.core import _limits
from fieldjax.sklearn import FieldNCM, FieldQDF, KernelCSC
from fieldjax.tables._table import read_table


def zeros(*shape):
    """An array of any size that takes no memory."""
    return np.broadcast_to(np.float32(0), shape)


@pytest.mark.parametrize("estimator", [FieldNCM(rule="bdr", max_iter=0), KernelCSC()])
def test_too_many_rows_features_or_classes(estimator):
    with pytest.raises(ValueError, match=r"65,537 features, and the limit is 65,536\. Reduce"):
        estimator.fit(zeros(10**6, 2**16 + 1), zeros(10**6))
    with pytest.raises(ValueError, match=r"1,073,741,825 rows.*Split"):
        estimator.fit(zeros(2**30 + 1, 100), zeros(2**30 + 1))
    with pytest.raises(ValueError, match=r"70,000 classes.*ids"):
        estimator.fit(zeros(70_000, 2), np.arange(70_000))


def test_the_most_features_and_the_most_classes_work():
    random, y = np.random.default_rng(0), np.arange(16) % 2
    x = random.standard_normal((16, _limits.MOST_FEATURES), np.float32) + y[:, None]
    groups = np.arange(16) // 8
    np.testing.assert_array_equal(FieldNCM(1.0, 0.0, 1).fit(x, y, groups).predict(x, groups), y)

    x = random.standard_normal((_limits.MOST_CLASSES, 8), np.float32)
    model = FieldNCM(rule="bdr", max_iter=0).fit(x, np.arange(len(x)))
    np.testing.assert_array_equal(model.predict(x[-8:]), np.arange(len(x))[-8:])


@pytest.mark.parametrize("estimator", [FieldQDF(), FieldNCM(rule="fdr")])
def test_a_fit_that_no_machine_holds(estimator):
    ids = np.arange(1000)
    with pytest.raises(MemoryError, match=r"60,000 features.* needs about [\d,.]+ GB.*fit_pca"):
        estimator.fit(zeros(1000, 60_000), ids, ids)
    assert not hasattr(estimator, "classes_")


def test_predictions_that_this_machine_cannot_hold(vowel, monkeypatch):
    model = FieldNCM(0.03, 0.0, 2).fit(vowel.train.x, vowel.train.y, vowel.train.g)
    monkeypatch.setattr(_limits, "host_memory", lambda: 50_000)
    monkeypatch.setattr(_limits, "device_memory", lambda: 0)
    with pytest.raises(MemoryError, match=r"462 rows and 11 classes.*Use predict"):
        model.predict_proba(vowel.test.x, vowel.test.g)
    with pytest.raises(MemoryError, match=r"a field of 462 rows.*Split"):
        model.predict(vowel.test.x, groups=0)
    assert len(model.predict(vowel.test.x, vowel.test.g)) == 462


@pytest.mark.parametrize("read", [read_table, fieldjax.read_pot])
def test_files_that_are_too_large(read, tmp_path, monkeypatch):
    path = tmp_path / "large"
    with path.open("wb") as file:
        file.truncate(_limits.LARGEST_FILE + 1)  # sparse, so it takes no room
        with pytest.raises(ValueError, match="large is over the limit of 4 GiB"):
            read(path)
        file.truncate(10**9)
    monkeypatch.setattr(_limits, "host_memory", lambda: 2e9)
    with pytest.raises(MemoryError, match=r"this machine has 2\.0 GB"):
        read(path)


def test_a_table_with_too_many_columns(tmp_path):
    path = tmp_path / "wide.csv"
    path.write_text(",".join(f"f{k}" for k in range(70_000)) + "\n" + "1," * 69_999 + "1\n")
    with pytest.raises(ValueError, match=r"70,000 columns in .*transposed"):
        read_table(path)
