import atexit
import gc
import os
import tempfile
from importlib import metadata, resources
from pathlib import Path
from types import SimpleNamespace

import hypothesis
import pandas as pd
import pytest

# The tests' arrays are small, so nearly all their time is compilation. These flags cut it sixfold.
# test_optimised.py runs without them.
_FLAGS = ["--xla_backend_optimization_level=0", "--xla_cpu_parallel_codegen_split_count=1"]
_OLD_EMITTERS = "--xla_cpu_use_fusion_emitters=false"
if metadata.version("jaxlib").startswith("0.10."):
    _FLAGS.append(_OLD_EMITTERS)
os.environ.setdefault("XLA_FLAGS", " ".join(_FLAGS))
for _name in "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "LOKY_MAX_CPU_COUNT":
    os.environ.setdefault(_name, "1")  # their idle threads would slow other workers
# One run's workers, and the programs that they start, share what they compile.
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    _CACHE = tempfile.TemporaryDirectory()
    atexit.register(_CACHE.cleanup)
    os.environ["JAX_COMPILATION_CACHE_DIR"] = _CACHE.name
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.3"

gc.set_threshold(50_000)  # tracing makes many objects, and the default would keep searching them

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=15, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def costs_without_the_optimiser():
    """Running is dearer than for users, and compiling cheaper. None of this changes an answer."""
    from fieldjax.classify import _blend_fit, _pool_fit  # after the flags above
    from fieldjax.core import _batches, _process

    # These two have one shape for all tables and run in every fit, so optimising them pays.
    for program in _blend_fit.fit_blend, _pool_fit._fit_log_weights:
        program._quick = program._jit(compiler_options={"xla_backend_optimization_level": 1})
    _batches._WORTH_A_PROGRAM = 2**11  # a dozen small fields get a shape of their own
    if _OLD_EMITTERS in os.environ["XLA_FLAGS"]:  # whose programs hold few memory maps
        _process._MOST_PROGRAMS = 2000


@pytest.fixture(scope="module", autouse=True)
def room_to_compile():
    """Each compiled program holds memory maps, and Linux lets a process have 65,530."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 25_000:
        import jax  # after the flags above

        jax.clear_caches()


@pytest.fixture(scope="session")
def vowel():
    """The shipped table with the paper's split."""
    with (resources.files("fieldjax") / "data" / "vowel.csv").open() as file:
        table = pd.read_csv(file)

    def part(rows):
        x = rows.filter(regex=r"f\d").to_numpy()
        return SimpleNamespace(table=rows, x=x, y=rows.vowel.to_numpy(), g=rows.speaker.to_numpy())

    return SimpleNamespace(
        train=part(table[table.speaker < 8]), test=part(table[table.speaker >= 8])
    )


def _fitting(light):
    from tests.light import fitting  # after the flags above

    return fitting(light)


def _vowel_classifier(vowel, light):
    from fieldjax.sklearn import FieldClassifier  # after the flags above

    with _fitting(light):
        return FieldClassifier().fit(vowel.train.x, vowel.train.y, vowel.train.g)


@pytest.fixture(scope="session")
def vowel_classifier(vowel):
    """Shared, so leave it as it is."""
    return _vowel_classifier(vowel, light=False)


@pytest.fixture(scope="session")
def light_classifier(vowel):
    """The same from a light fit, to compare other light fits with."""
    return _vowel_classifier(vowel, light=True)


@pytest.fixture(scope="module")
def light_fits():
    """For a module that is not about accuracy."""
    with _fitting(light=True):
        yield


@pytest.fixture
def light_fit():
    """For one such test."""
    with _fitting(light=True):
        yield
