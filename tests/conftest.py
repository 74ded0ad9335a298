import os
from importlib import metadata, resources
from types import SimpleNamespace

import hypothesis
import pandas as pd
import pytest

# The tests' arrays are small, so nearly all their time is compilation. These flags cut it sixfold.
_FLAGS = ["--xla_backend_optimization_level=0"]
if metadata.version("jaxlib").startswith("0.10."):
    _FLAGS.append("--xla_cpu_use_fusion_emitters=false")
os.environ.setdefault("XLA_FLAGS", " ".join(_FLAGS))

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=15, database=None
)
hypothesis.settings.load_profile("seeded")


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
