"""Imports point one way."""

import ast
from pathlib import Path

import pytest

import fieldjax

ROOT = Path(fieldjax.__path__[0])
# From the top. The packages on one line do not import each other.
LAYERS = [
    {"cli"},
    {"evaluation"},
    {"sklearn"},
    {"tables"},
    {"storage"},
    {"classify", "regress"},
    {"sources"},
    {"learners"},
    {"checks"},
    {"baselines"},
    {"field", "kernel"},
    {"features"},
    {"core", "data"},
]


def imports(path):
    """The dotted names that a file imports."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names)


def sources(folder):
    paths = sorted((ROOT / folder).rglob("*.py"))
    assert paths
    return paths


@pytest.mark.parametrize("folder", sorted(set.union(*LAYERS)))
def test_a_package_imports_only_those_below_it(folder):
    depth = next(k for k, layer in enumerate(LAYERS) if folder in layer)
    allowed = {folder}.union(*LAYERS[depth + 1 :])
    for path in sources(folder):
        used = {name.split(".")[1] for name in imports(path) if name.startswith("fieldjax.")}
        assert used & set.union(*LAYERS) <= allowed, path
