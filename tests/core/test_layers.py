"""Imports point one way."""

import ast
import re
from pathlib import Path

import pytest

import fieldjax
import fieldjax.adapt

ROOT = Path(fieldjax.__path__[0])
OUTER = r"sklearn|pandas|fieldjax\.(sklearn|evaluation|cli|tables|storage)"
# The list in adapt/__init__.py, from the top.
ORDER = re.findall(r"^    (\w+)(?:/|\.py)  ", fieldjax.adapt.__doc__, re.MULTILINE)
PARTS = {"evidence", "style", "labels"}
# These belong with the line of that list that they serve. All other files are shared.
BESIDE = {"stages": "model", "drift": "model", "runs": "inference", "one_run": "inference"}


def imports(path, lazy=True):
    """The dotted names that a file imports. Those inside functions are `lazy`."""
    tree = ast.parse(path.read_text("utf-8"))
    for node in ast.walk(tree) if lazy else tree.body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names)


def sources(folder):
    paths = sorted((ROOT / folder).rglob("*.py"))
    assert paths
    return paths


@pytest.mark.parametrize(
    "folder", ["core", "field", "kernel", "baselines", "features", "adapt", "checks"]
)
def test_the_core_imports_no_outer_layer(folder):
    """Only the flagship's training may borrow scikit-learn's trees, and only when it runs."""
    for path in sources(folder):
        at_once, ever = ({n for n in imports(path, z) if re.match(OUTER, n)} for z in (False, True))
        assert not at_once, path
        borrowed = r"sklearn\.(ensemble|tree|utils)\."
        assert all(folder == "adapt" and re.match(borrowed, n) for n in ever), path


def test_imports_point_down_inside_the_flagship():
    def rank(name):
        name = BESIDE.get(name, name)
        return ORDER.index(name) if name in ORDER else len(ORDER)

    assert set(ORDER) > PARTS
    for path in sources("adapt"):
        own = path.relative_to(ROOT / "adapt").parts[0].removesuffix(".py")
        used = {name.split(".")[2] for name in imports(path) if name.startswith("fieldjax.adapt.")}
        assert not {name for name in used if rank(name) < rank(own)}, path
        assert own not in PARTS or used & PARTS <= {own}, path


def test_behaviour_depends_on_no_thread_or_compiler_option():
    for path in sources(""):
        modules = {name.split(".")[0] for name in imports(path)}
        assert not modules & {"threading", "concurrent", "threadpoolctl"}, path
        assert "compiler_options" not in path.read_text("utf-8"), path
