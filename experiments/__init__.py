"""One launcher for each table or benchmark: `python -m experiments.NAME`."""
