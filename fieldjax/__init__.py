"""Classify rows that come in groups, and adapt to each new source without labels.

This is the functional core. The estimators are in `fieldjax.sklearn`.
"""

import lazy_loader

from fieldjax.core._process import watch_for_forks as _watch_for_forks

__version__ = "0.2.0"
# The public names are in __init__.pyi. Each is imported on first use, so a job loads only its own.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
_watch_for_forks()
