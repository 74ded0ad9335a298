import json
import subprocess
import sys
from pathlib import Path


def test_quick_mode(tmp_path):
    command = [sys.executable, "-m", "experiments.checks", "--quick", f"--out_dir={tmp_path}"]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])
    figures = {
        line["case"]: line for line in json.loads((tmp_path / "checks.json").read_text())["results"]
    }
    assert figures["clean, whole"]["repaired"] == figures["clean, whole"]["refused"] == 0
    for case in "x / 1000", "a column stuck", "a tenth of a column -999":
        assert figures[case]["repaired"] == figures[case]["fields"] == 2
    assert figures["z-scored"]["refused"] == 2
