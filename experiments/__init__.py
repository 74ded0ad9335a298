"""One launcher for each table or benchmark: `python -m experiments.NAME`."""

from pathlib import Path

# A launcher runs by its own name, whichever folder holds it.
__path__ += [str(init.parent) for init in Path(__file__).parent.glob("*/__init__.py")]
