import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

DATA = Path(os.environ.get("FIELDJAX_DATA", "FIELDJAX_DATA"))


@pytest.mark.skipif(
    not all((DATA / name).exists() for name in ("coil-100", "eth-80")),
    reason="needs coil-100 and eth-80 in $FIELDJAX_DATA",
)
def test_quick_mode(tmp_path):
    command = [sys.executable, "-m", "experiments.objects", "--quick", f"--out_dir={tmp_path}"]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])
    table = json.loads((tmp_path / "objects.json").read_text())["results"]["errors"][
        "Table 1: trained on black"
    ]
    assert max(table["black"].values()) < 15 < min(table["textured"].values())
