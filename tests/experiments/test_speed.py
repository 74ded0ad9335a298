import gc
import json
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest

from experiments import device
from experiments.benchmarks import _speed_cold, _speed_memory
from experiments.benchmarks._device_jobs import Job
from experiments.benchmarks._timing import Race, run_race, same_labels, with_peak


@pytest.fixture(autouse=True)
def quick_collections():
    """A race collects garbage, which takes seconds among all that the other tests have traced."""
    gc.freeze()
    yield
    gc.unfreeze()


def launch(name, folder, *flags):
    command = [sys.executable, "-m", f"experiments.{name}", "--quick", f"--out_dir={folder}"]
    subprocess.run([*command, *flags], check=True, cwd=Path(__file__).parents[2])
    return json.loads((folder / f"{name}.json").read_text())["results"]


@pytest.mark.slow
def test_quick_speed(tmp_path):
    results = launch("speed", tmp_path, "--only=growth,shapes,memory", "--estimators=StyleMixture")
    growth, extremes, sizes, memory = results["tables"].values()
    assert [row["Estimate, MB"] for row in memory] == pytest.approx([256, 141], 0.01)
    assert [row["Job"] for row in growth] == ["StyleMixture.fit", "StyleMixture.predict"]
    assert [row["Fields × rows"] for row in extremes] == ["1 × 1,000", "100 × 10"]
    assert sizes[0]["Compilations"] == 2  # it has two programs


@pytest.mark.slow
def test_quick_device(tmp_path):
    calls = launch("device", tmp_path, "--only=solve_snt")["calls"]
    assert [call["Verdict"] for call in calls] == ["ok"]
    assert 0 < float(calls[0]["Difference"]) < 1e-5  # float32 against float64


def test_a_peer_that_differs_on_a_device_is_wrong():
    labels = np.arange(100)
    job = Job("job", labels.copy, {"same": labels.copy, "other": lambda: labels.clip(1)})
    rows = device.race(job, jax.devices("cpu")[0])
    assert [row["Verdict"] for row in rows] == ["ran", "ok", "WRONG"]


def test_a_cold_job_counts_its_compilations():
    program = "import jax; f = jax.jit(lambda x: x + 1); f(1), f(2), f(1.0)"
    assert _speed_cold._cold("-c", program)[2] == 2


def test_a_race_fails_where_the_outputs_differ():
    with pytest.raises(RuntimeError, match=r"agree to 0\.5"):
        run_race(Race("job", lambda: [0, 1], "peer", lambda: [0, 0], same_labels))


def test_peak_memory_is_that_of_the_call_alone():
    np.ones(200 * 10**6, np.uint8)
    peak, _ = with_peak(lambda: np.ones(80 * 10**6, np.uint8).sum())
    if peak is None:
        pytest.skip("needs Linux with glibc")
    assert 70 < peak < 120


@pytest.mark.skipif(sys.platform != "linux", reason="needs glibc")
def test_an_estimate_of_memory_must_be_within_a_factor_of_two():
    def call():
        return np.ones(20 * 10**6, np.float32).sum()

    assert _speed_memory.held("job", call, 20 * 10**6)["Estimate, MB"] == 80
    for numbers in 5 * 10**6, 80 * 10**6:
        with pytest.raises(RuntimeError, match="job: the estimate is"):
            _speed_memory.held("job", call, numbers)


def test_a_race_times_our_side():
    race = Race("job", lambda: time.sleep(0.1), "peer", list, lambda *_: 1.0, flops=1e9, repeats=1)
    result = run_race(race)
    assert result["speedup"] == result["peer_s"] / result["warm_s"]
    assert result["gflops"] == pytest.approx(1 / result["warm_s"])
    assert min(result["cold_s"], result["warm_s"]) >= 0.1
