"""The scikit-learn estimators."""

import lazy_loader

# The public names are in __init__.pyi. Each is imported on first use, so a job loads only its own.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
