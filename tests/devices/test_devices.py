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
        assert "equally many" in results["uneven"]
    np.testing.assert_equal(*(results["chosen"] for results in hosts))


@pytest.mark.parametrize("devices", [[], jax.devices()[:1] * 2, ["cpu"]])
def test_devices_must_be_distinct_devices(devices):
    with pytest.raises(ValueError, match="distinct"), fieldjax.use_devices(devices):
        pass
