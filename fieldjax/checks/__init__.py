"""Checks of new fields against the training fields, in NumPy, and the repair of their faults."""

from fieldjax.checks._error import UnfamiliarFieldError

__all__ = ["UnfamiliarFieldError"]
