import re
from pathlib import Path

import pytest

import fieldjax

OUTER = r"sklearn|pandas|fieldjax\.(sklearn|evaluation|cli)"


@pytest.mark.parametrize(
    "folder", ["core", "field", "kernel", "baselines", "features", "adapt", "checks"]
)
def test_the_core_imports_no_outer_layer(folder):
    sources = {
        p.name: p.read_text("utf-8") for p in Path(fieldjax.__path__[0], folder).glob("*.py")
    }
    assert sources
    imports_one = re.compile(rf"^\s*(from|import) ({OUTER})\b", re.MULTILINE).search
    assert not [name for name, source in sources.items() if imports_one(source)]
