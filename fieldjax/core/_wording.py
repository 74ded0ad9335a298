"""Pieces of messages."""

from collections.abc import Iterable


def first_few(items: Iterable[str], most: int = 5) -> str:
    items = list(items)
    return ", ".join(items[:most]) + f" and {len(items) - most:,} more" * (len(items) > most)
