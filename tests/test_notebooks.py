import importlib.util
import json
import subprocess
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

pytestmark = pytest.mark.usefixtures("light_fits")

COLAB = Path(__file__).parents[1] / "colab"
CLAIMS = {
    "core": lambda seen: seen["errors"]["TBR"] < seen["errors"]["single rows"],
    "learning": lambda seen: seen["errors"].iloc[2] < seen["errors"].iloc[0],
    "objects": lambda seen: seen["error"] < 0.5,  # from four images a class
    "sensors": lambda seen: (seen["errors"].pct_change()[1:] < -0.2).all(),
    "tour": lambda seen: seen["wrong"]["fields"].mean() < seen["wrong"]["single rows"].mean(),
}


@pytest.mark.filterwarnings("ignore:FieldClassifier got no groups")
@pytest.mark.parametrize("name", sorted(path.stem for path in COLAB.glob("*.ipynb")))
@pytest.mark.slow
def test_a_notebook_runs_and_shows_what_it_claims(name, monkeypatch):
    pictures = []

    def show():
        pictures.append(plt.gcf())
        plt.close("all")

    plt.switch_backend("agg")
    monkeypatch.setattr(plt, "show", show)
    monkeypatch.setenv("FIELDJAX_QUICK", "1")
    seen = {"__name__": "__main__"}
    for cell in json.loads((COLAB / f"{name}.ipynb").read_bytes())["cells"]:
        if cell["cell_type"] == "code":
            exec(compile("".join(cell["source"]), f"{name}, {cell['id']}", "exec"), seen)
    assert len(pictures) >= 3
    assert CLAIMS[name](seen)


def install_cell(path):
    cells = json.loads(path.read_bytes())["cells"]
    return next("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")


@pytest.mark.parametrize(
    ("given", "in_checkout", "installed"),
    [
        ("", True, ".."),
        ("", False, None),
        ("https://example.org/fieldjax.git", False, "git+https://example.org/fieldjax.git"),
        ("fieldjax-0.1.0-py3-none-any.whl", False, "fieldjax-0.1.0-py3-none-any.whl"),
    ],
)
def test_the_install_cell(given, in_checkout, installed, tmp_path, monkeypatch):
    (cell,) = set(map(install_cell, COLAB.glob("*.ipynb")))  # all notebooks have the same one
    cell, commands = cell.replace('SOURCE = ""', f"SOURCE = {given!r}"), []
    monkeypatch.chdir(COLAB if in_checkout else tmp_path)
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    monkeypatch.setattr(subprocess, "run", lambda command, **_: commands.append(command[-1]))
    if installed:
        exec(cell, {})
    else:
        with pytest.raises(SystemExit, match="Set SOURCE"):
            exec(cell, {})
    assert commands == [installed] * bool(installed)
