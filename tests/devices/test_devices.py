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
from fieldjax.sklearn._hosts import drawn
from fieldjax.sklearn._reading import Inputs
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


def test_two_hosts_that_hold_different_fields_and_classes(alone, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    hosts = run_together(tmp_path, *(["one_of_two_hosts", host, port] for host in (0, 1)))
    for results in hosts:
        assert_same_models(results, alone)
        assert "does not train across hosts" in results["unpooled"]
        assert "share a field id" in results["shared ids"]
        assert "share a field id" in results["flagship's ids"]
        np.testing.assert_equal(results["flagship"], jobs.flagship_input(*jobs.table()))
        assert "equally many" in results["uneven"]
    np.testing.assert_equal(*(results["chosen"] for results in hosts))


@pytest.mark.parametrize("ordered", [False, True])
def test_a_hosts_sample_thins_long_fields_and_keeps_short_ones_and_rare_classes(ordered):
    field = np.repeat(np.arange(2001), [100_000] + [50] * 2000)
    rows = Inputs(np.random.default_rng(0).normal(size=(len(field), 2)), Fields.numbered(field))
    labels = (np.arange(len(field)) % 20_000 == 0).astype(int)
    kept = drawn(rows, labels, 0.1, ordered)
    shares = np.bincount(field, kept & (labels == 0)) / np.bincount(field, labels == 0)
    assert set(shares[1:]) == {0, 1} and kept[labels == 1].all()
    np.testing.assert_allclose([shares[0], shares[1:].mean()], 0.1, atol=0.03)
    assert (np.mean(kept[1:100_000][kept[:99_999]]) > 0.9) == ordered


@pytest.mark.parametrize("devices", [[], jax.devices()[:1] * 2, ["cpu"]])
def test_devices_must_be_distinct_devices(devices):
    with pytest.raises(ValueError, match="distinct"), fieldjax.use_devices(devices):
        pass
