"""The refusal of fields that a model cannot answer for."""

from collections.abc import Sequence
from typing import Any


class UnfamiliarFieldError(ValueError):
    """Some fields are far outside all that training saw, and no repair explains it.

    Attributes:
      fields: their ids. Empty for rows without groups.
      columns: the names, or the positions in X, of the columns at fault.
    """

    def __init__(
        self, message: str, fields: Sequence[Any] = (), columns: Sequence[Any] = ()
    ) -> None:
        super().__init__(message)
        self.fields, self.columns = list(fields), list(columns)
