"""`FieldClassifier.fit` on one device, on four virtual ones, and on two hosts of this machine."""

import json
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

import fieldjax
from experiments.benchmarks._speed_growth import simulated
from experiments.benchmarks._timing import Figures, timed, with_peak
from fieldjax.sklearn import FieldClassifier

_LAYOUTS = {"One device": (1, 1), "Four devices": (1, 4), "Two hosts": (2, 1)}
_TESTED = 100  # fields


def on_one_host(host: int, hosts: int, port: int, fields: int, rows: int, seed: int) -> dict:
    if hosts > 1:
        address = f"127.0.0.1:{port}"
        alone: dict[str, Any] = {"cluster_detection_method": "deactivate"}
        jax.distributed.initialize(address, hosts, host, coordinator_bind_address=address, **alone)
    table = simulated(fields + _TESTED, rows, seed)
    own = [a[(table[2] < fields) & (table[2] % hosts == host)] for a in table]
    x, y, groups = (a[table[2] >= fields] for a in table)
    del table
    with fieldjax.use_devices():
        model = FieldClassifier().fit(*own)  # so that the next is without the compiler's memory
        peak, (seconds, _) = with_peak(lambda: timed(lambda: model.fit(*own)))
        error = 100 * np.mean(model.predict(x, groups) != y)
    return {"Rows on a host": len(own[0]), "Warm, s": seconds, "Peak, MB": peak, "Error, %": error}


def _fit_on(hosts: int, devices: int, *job: int) -> dict[str, Any]:
    """The largest figures of any host."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", __name__, *map(str, (host, hosts, port, *job))],
            stdout=subprocess.PIPE,
            cwd=Path(__file__).parents[2],
            env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)},
        )
        for host in range(hosts)
    ]
    outputs = [process.communicate()[0] for process in processes]
    if any(process.returncode for process in processes):
        raise RuntimeError(f"The fit on {hosts} hosts of {devices} devices failed.")
    found = [json.loads(output.splitlines()[-1]) for output in outputs]
    return {name: max(each[name] or 0 for each in found) for name in found[0]}


def races(quick: bool, seed: int) -> Iterator[Figures]:
    job = (8, 40, seed) if quick else (1000, 1000, seed)
    lines = [{"Layout": name} | _fit_on(*layout, *job) for name, layout in _LAYOUTS.items()]
    yield Figures("Training across devices and hosts", lines)


if __name__ == "__main__":
    print(json.dumps(on_one_host(*map(int, sys.argv[1:]))))
