"""Each notebook runs in a kernel that, like Colab's, has imported numpy and matplotlib already."""

import importlib.util
import json
from pathlib import Path
from types import SimpleNamespace

import nbformat
import pytest
from IPython.core.inputtransformer2 import TransformerManager
from nbclient import NotebookClient

COLAB = Path(__file__).parents[1] / "colab"
NAMES = sorted(path.stem for path in COLAB.glob("*.ipynb"))
CLAIMS = {
    "core": 'errors["TBR"] < errors["single rows"]',
    "embeddings": "errors.iloc[1] < errors.iloc[0]",
    "learning": "errors.iloc[2] < errors.iloc[0]",
    "objects": "error < 0.3",
    "penalties": 'losses["gradient"] <= losses["grid"]',
    "sensors": "(errors.pct_change()[1:] < -0.2).all()",
    "tour": 'wrong["fields"].mean() < wrong["single rows"].mean()',
}


def read(name):
    return nbformat.read(COLAB / f"{name}.ipynb", as_version=4)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


def check_outputs(notebook):
    assert any("image/png" in output.get("data", ()) for output in outputs(notebook))
    assert not [each for each in outputs(notebook) if each.get("name") == "stderr"]


@pytest.mark.slow
@pytest.mark.notebook
@pytest.mark.parametrize("name", NAMES)
def test_a_notebook_runs_and_shows_what_it_claims(name):
    if name == "embeddings":
        pytest.importorskip("transformers", reason="needs the embeddings extra")
    notebook = read(name)
    before, after = "import numpy, matplotlib.pyplot", f"assert {CLAIMS[name]}"
    notebook.cells = [nbformat.v4.new_code_cell(before), *notebook.cells]
    notebook.cells.append(nbformat.v4.new_code_cell(after))
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": COLAB}}).execute()
    check_outputs(notebook)


@pytest.mark.parametrize("name", NAMES)
def test_a_notebook_can_be_read_without_running_it(name):
    notebook = read(name)
    check_outputs(notebook)
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")
    assert "site-packages" not in json.dumps(outputs(notebook))


@pytest.mark.parametrize(
    ("source", "in_checkout", "installs"),
    [("..", True, True), ("..", False, False), ("fieldjax-0.2.0-py3-none-any.whl", False, True)],
)
def test_the_install_cell(source, in_checkout, installs, tmp_path, monkeypatch):
    (cell,) = {read(name).cells[2].source for name in NAMES}  # all notebooks have the same one
    code = TransformerManager().transform_cell(
        cell.replace('SOURCE = ".."', f"SOURCE = {source!r}")
    )
    magics = []
    shell = SimpleNamespace(run_line_magic=lambda name, line: magics.append(name))
    monkeypatch.chdir(COLAB if in_checkout else tmp_path)
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    if installs:
        exec(code, {"get_ipython": lambda: shell})
    else:
        with pytest.raises(SystemExit, match="Set SOURCE"):
            exec(code, {"get_ipython": lambda: shell})
    assert magics == ["pip"] * installs
