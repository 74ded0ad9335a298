"""Classify rows that come in groups, and adapt to each new source without labels."""
