import itertools
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

from experiments.benchmarks import _suite_decoders as decoders


@pytest.mark.slow
def test_quick_mode_resumes(tmp_path):
    def launch(*flags):
        command = [sys.executable, "-m", "experiments.suite", "--quick", f"--out_dir={tmp_path}"]
        subprocess.run([*command, *flags], check=True, cwd=Path(__file__).parents[2])
        return json.loads((tmp_path / "suite.json").read_text())["results"]["quick10"]

    first, figures = launch("--parts=peers"), launch("--parts=default,known,transform,peers")
    assert figures["peers/seconds"] == first["peers/seconds"]
    assert figures["default/whole"] < figures["default/single rows"]
    assert figures["transform/cleaned"] < figures["transform/raw"]
    assert sum(key.startswith("peers/whole/") for key in figures) == 120
    wrong = np.load(tmp_path / "suite" / "seed0" / "quick10.default.npz")["whole"]
    assert figures["default/whole"] == pytest.approx(100 * wrong.sum() / 132)

    def least(prefix):
        return min(error for key, error in figures.items() if key.startswith(prefix))

    assert least("peers/ordered/") < least("peers/whole/")  # the vowels come in a cycle
    plain = min(v for k, v in figures.items() if re.fullmatch("peers/whole/plain.*as given", k))
    ours, best = figures["default/whole"], least("peers/whole/")
    line = f"| whole | {ours / best:.2f} | {ours / plain:.2f} | {ours - plain:.2f} |"
    assert best < plain and line in (tmp_path / "suite.md").read_text()


def test_the_markov_peer_sums_over_all_sequences():
    random, y, field = np.random.default_rng(0), np.array([0, 2, 1, 2, 1, 0]), np.arange(6) % 2
    steps = decoders.count_transitions(y, field, 3)
    np.testing.assert_allclose(
        steps * [[1.3], [1.3], [2.3]] - 0.1, [[0, 1, 0], [0, 1, 0], [1, 0, 1]], atol=1e-9
    )
    mix, p = np.array([0.5, 0.3, 0.2]), random.dirichlet(np.ones(3), 4)
    expected, times = np.zeros((4, 3)), np.arange(4)
    for path in map(np.array, itertools.product(range(3), repeat=4)):
        prior = mix[path[0]] * steps[path[:-1], path[1:]].prod()
        expected[times, path] += prior * (p / mix)[times, path].prod() ** 0.25
    found = decoders.markov(np.log(p), None, decoders.Statistics(mix, None, None, steps), 0.25)
    np.testing.assert_allclose(softmax(found, 1), expected / expected.sum(1, keepdims=True))
