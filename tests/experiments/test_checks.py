import json
import subprocess
import sys
from pathlib import Path


def test_quick_mode(tmp_path):
    command = [sys.executable, "-m", "experiments.checks", "--quick", f"--out_dir={tmp_path}"]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])
    figures = json.loads((tmp_path / "checks.json").read_text())["quick"]
    assert figures["whole: warned"] == 0
    assert figures["x / 1000"] == figures["stuck at 0"] == figures["one -999"] == 100
