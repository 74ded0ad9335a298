"""Several devices and hosts give what one device gives."""

import os
import pickle
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import fieldjax
from fieldjax.core._batches import Fields
from fieldjax.sources._arguments import TrainingData
from fieldjax.sources._hosts import draw_shared_rows
from tests.devices import jobs


def run_together(folder, *commands):
    """The results of some jobs, each in its own process."""
    files = [folder / str(number) for number in range(len(commands))]
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", jobs.__name__, file, *map(str, command)],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"JAX_PLATFORMS": "cpu", "OPENBLAS_NUM_THREADS": "1"},
        )
        for file, command in zip(files, commands, strict=True)
    ]
    try:
        assert not any(process.wait(300) for process in processes)
    finally:
        for process in processes:
            process.kill()
            process.wait()
    return [pickle.loads(file.read_bytes()) for file in files]


@pytest.fixture(scope="module")
def alone():
    return {name: jobs.summary(model) for name, model in jobs.train(*jobs.table()).items()}


def assert_same_models(results, alone):
    for name, expected in alone.items():
        for key, value in expected.items():
            if key in ("labels", "ids"):
                np.testing.assert_array_equal(results[name][key], value)
            else:
                np.testing.assert_allclose(results[name][key], value, rtol=1e-4, atol=1e-4)


@pytest.mark.slow
def test_four_devices(alone, tmp_path):
    (results,) = run_together(tmp_path, ["four_devices"])
    assert_same_models(results, alone)
    np.testing.assert_allclose(results["kernel"], results["kernel alone"], atol=1e-5)
    assert results["compiled again"] == 0
    np.testing.assert_array_equal(results["devices of rows"], np.arange(256) // 64)
    np.testing.assert_array_equal(results["devices of fields"], np.arange(8) // 2)


def on_two_hosts(folder, job):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    return run_together(folder, *([job, host, port] for host in (0, 1)))


@pytest.mark.slow
def test_two_hosts_that_hold_different_fields_and_classes(alone, tmp_path):
    hosts = on_two_hosts(tmp_path, "one_of_two_hosts")
    rows, expected = jobs.from_sums(*jobs.table())
    for results in hosts:
        assert_same_models(results, alone)
        assert "does not train across hosts" in results["unpooled"]
        assert "runs on one host" in results["evaluate"]
        assert "base cannot be trained" in results["base"]
        assert "same columns" in results["columns"]
        assert "share a field id" in results["shared ids"]
        assert "share a field id" in results["classifier's ids"]
        assert "equally many" in results["uneven"]
    for name in "chosen", "classifier":
        np.testing.assert_equal(*(results[name] for results in hosts))

    shared, found = hosts[0]["classifier"]
    assert shared < rows / 2 and found.pop("names") == expected.pop("names")
    # The sample sets the columns' scales, and so what counts as a sphere, or as a copy.
    loose = {"style's means": 0.01, "style's size": 0.02, "profiles' means": 0.05}
    for name, value in found.items():
        tolerance = loose.get(name, 1e-4)
        np.testing.assert_allclose(value, expected[name], tolerance, tolerance, err_msg=name)


@pytest.mark.slow
def test_both_main_models_learn_on_two_hosts_as_on_one(tmp_path):
    first, second = on_two_hosts(tmp_path, "whole_fits_on_a_host")
    np.testing.assert_equal(first, second)
    (errors, _, profiles, compiled_again), (expected, _, sources) = first, jobs.whole_fits()
    assert profiles == sources == [20, 20] and not compiled_again
    assert errors[0] < expected[0] + 0.01 and errors[1] < 1.25 * expected[1]


@pytest.mark.parametrize("ordered", [False, True])
def test_a_hosts_sample_thins_long_fields_and_keeps_short_ones_whole_and_every_class(ordered):
    field, long = np.repeat(np.arange(2001), [100_000] + [50] * 2000), slice(100_000)
    x, labels = np.random.default_rng(0).normal(size=(len(field), 2)), np.arange(len(field)) % 2
    labels[777] = 2
    own = TrainingData(x, labels, field[:, None], None, np.arange(len(x)) if ordered else None)
    kept = draw_shared_rows(own, Fields.numbered(field), labels, share=0.1, enough=512)
    shares = np.bincount(field, kept) / np.bincount(field)
    assert set(shares[1:]) == {0, 1} and kept[777]
    np.testing.assert_allclose([shares[0], shares[1:].mean()], 0.1, atol=0.03)
    assert np.ptp(np.bincount(labels[long], kept[long])[:2]) <= 2  # by chance, about 100
    assert (np.mean(kept[1:100_000][kept[:99_999]]) > 0.9) == ordered


@pytest.mark.parametrize("devices", [[], jax.devices()[:1] * 2, ["cpu"]])
def test_devices_must_be_distinct_devices(devices):
    with pytest.raises(ValueError, match="distinct"), fieldjax.use_devices(devices):
        pass
