"""The scikit-learn estimators."""

from fieldjax.sklearn._paper import FieldNCM, FieldQDF

__all__ = ["FieldNCM", "FieldQDF"]
