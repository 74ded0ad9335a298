import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest


def test_quick_mode_resumes(tmp_path):
    def launch(*flags):
        command = [sys.executable, "-m", "experiments.suite", "--quick", f"--out_dir={tmp_path}"]
        subprocess.run([*command, *flags], check=True, cwd=Path(__file__).parents[2])
        return json.loads((tmp_path / "suite.json").read_text())["quick"]

    first, figures = launch("--parts=peers"), launch("--parts=default,known,transform,peers")
    assert figures["peers/seconds"] == first["peers/seconds"]
    assert figures["default/whole"] < figures["default/single rows"]
    assert figures["transform/cleaned"] < figures["transform/raw"]
    assert sum(key.startswith("peers/whole/") for key in figures) == 12
    wrong = np.load(tmp_path / "suite" / "seed0" / "quick.default.npz")["whole"]
    assert figures["default/whole"] == pytest.approx(100 * wrong.sum() / 132)
