"""XLA's optimiser is off in these tests and on for users, so some oracles are run again with it."""

import os
import subprocess
import sys
from pathlib import Path

AGAIN = [
    "field/test_shortlist.py::test_all_ways_to_score_mqdf_agree_with_numpy_on_many_rows",
    "field/test_shortlist.py::test_the_likeliest_classes_are_the_nearest[1031-1031]",
    "kernel/test_kernel.py::test_matches_float64[False-0.5-1.3-2]",
    "kernel/test_kernel.py::test_a_common_offset_does_not_cancel_in_the_matrix_product",
    "classify/test_inference.py::test_a_row_without_a_label_gets_the_exact_density_in_every_class",
    "sklearn/test_paper.py::test_vowel_counts[tbr-0.03-5-143]",
]


def test_oracles_hold_with_the_optimiser_on():
    tests = Path(__file__).parent
    command = [sys.executable, "-m", "pytest", "-q", *(str(tests / name) for name in AGAIN)]
    done = subprocess.run(
        command, env=os.environ | {"XLA_FLAGS": ""}, capture_output=True, text=True
    )
    assert done.returncode == 0 and f"{len(AGAIN)} passed" in done.stdout, done.stdout
