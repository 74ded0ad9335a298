"""fieldjax in a process that lives long, forks, or has compiled functions of its own."""

import subprocess
import sys

import jax
import joblib
import numpy as np
import pytest

from fieldjax.core import _process
from fieldjax.sklearn import FieldClassifier, FieldNCM

_IMPORTS_AND_FORKS = """
import os, warnings
import jax, numpy as np

traces = []
own = jax.jit(lambda x: traces.append(x) or x + 1)
own(1.0)
from fieldjax.sklearn import FieldClassifier, FieldNCM
own(1.0)
assert len(traces) == 1

x, y = np.random.default_rng(0).normal(size=(40, 2)), np.arange(40) % 2
model = FieldNCM(0.1, 0.0, 1).fit(x, y, np.arange(40) // 10)
warnings.simplefilter("ignore")
if not os.fork():
    try:
        model.predict(x, 0)
    except RuntimeError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It forks")
def test_importing_traces_nothing_again_and_a_forked_child_is_refused():
    command = [sys.executable, "-c", _IMPORTS_AND_FORKS]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    assert '"spawn"' in result.stdout


@pytest.mark.slow  # the later tests would compile their programs again
def test_programs_level_off_and_the_users_own_stay(monkeypatch):
    monkeypatch.setattr(_process, "_MOST_PROGRAMS", 12)
    monkeypatch.setattr(_process, "_PROCESS", _process._Process())
    traces, counts = [], []
    own = jax.jit(lambda x: traces.append(x) or x + 1)
    own(1.0)
    for columns in range(2, 14):
        x, g = np.random.default_rng(0).normal(size=(40, columns)), np.arange(40) // 10
        FieldNCM(0.1, 0.0, 1).fit(x, np.arange(40) % 2, g).predict(x, g)
        counts.append(_process._live_programs())
    own(1.0)
    assert len(traces) == 1
    assert max(counts[6:]) <= max(counts[:6]) + 6 and min(np.diff(counts)) < 0


@pytest.mark.usefixtures("light_fit")
def test_a_fit_works_where_joblib_prefers_processes(vowel, light_classifier):
    with joblib.parallel_config(prefer="processes"):
        model = FieldClassifier().fit(vowel.train.x, vowel.train.y, vowel.train.g)
    x, g = vowel.test.x, vowel.test.g
    np.testing.assert_array_equal(model.predict(x, g), light_classifier.predict(x, g))
