"""Faults in words, and as a table with a line for each field."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fieldjax.checks._faults import Faults
from fieldjax.checks._profile import Profile
from fieldjax.core._wording import first_few


def describe(
    profile: Profile,
    faults: Faults,
    x: np.ndarray,
    ids: np.ndarray | None,
    names: Sequence[Any],
    repaired: bool,
) -> str:
    """One message for all the faults of `x`, whose columns have `names`.

    `ids` are those of the fields, or None for rows without groups.
    """
    names = [names[at] for at in profile.columns]
    wild = x[faults.wild[1], profile.columns[faults.wild[2]]]

    def where(fields: np.ndarray, columns: np.ndarray | None = None) -> str:
        parts = [] if columns is None else [_counted("column", [names[c] for c in columns])]
        parts += [] if ids is None else [_counted("field", ids[fields].tolist())]
        return f" in {' of '.join(parts)}" if parts else ""

    def among(faulty: np.ndarray) -> str:
        return where(np.flatnonzero(faulty.any(1)), np.flatnonzero(faulty.any(0)))

    found = []
    if len(fields := np.flatnonzero(faults.rescaled)):
        a, b = (float(f"{each[fields[0]]:.2g}") for each in (faults.factor, faults.offset))
        shift = f" {'-' if b < 0 else '+'} {abs(b):g}" if b else ""
        found.append(
            f"A change of units or origin shows in all columns{where(fields)}: "
            f"{'the first holds' if len(fields) > 1 else 'it holds'} about {a:g} * x{shift} "
            "in place of x." + " It was undone." * repaired
        )
    if faults.stuck.any():
        kept = ", unless half of a field's columns are stuck" * bool(
            (faults.stuck > faults.dropped).any()
        )
        found.append(
            f"Values are stuck at one value{among(faults.stuck)}, as from a dead sensor or a "
            "filled gap." + f" They count as missing{kept}." * repaired
        )
    if faults.far.any():
        found.append(
            f"Values are far outside the training range or scale{among(faults.far)}, as from "
            "other units or swapped columns." + " They were used as they are." * repaired
        )
    if len(wild):
        place = where(np.unique(faults.wild[0]), np.unique(faults.wild[2]))
        found.append(
            f"Wild cells lie far outside the training range{place}: {len(wild):,} in all, such as "
            f"{wild[0]:g}, as from a glitch or a code for a missing value."
            + " They count as missing."
            * repaired
        )
    count = f"{faults.found.sum():,} of {len(faults.factor):,} fields are"
    opening = f"{'These rows are' if ids is None else count} unlike the training fields."
    advice = "The rows were used as they are: mend them first."
    return " ".join([opening, *found, *[advice] * (not repaired)])


def _counted(noun: str, items: list[Any]) -> str:
    return f"{noun}{'s' * (len(items) > 1)} {first_few(map(repr, items))}"


def tabulate(
    profile: Profile | None, faults: Faults | None, count: int, names: Sequence[Any]
) -> dict[str, Any]:
    """The columns of a table with a line for each of `count` fields. None stands for no faults."""
    lists: dict[str, list[list[Any]]] = {
        f"{fault}_columns": [[] for _ in range(count)] for fault in ("stuck", "far", "wild")
    }
    factor, offset, wild_cells = np.ones(count), np.zeros(count), np.zeros(count, int)
    if profile and faults:
        factor, offset, wild = faults.factor, faults.offset, np.zeros_like(faults.stuck)
        wild[faults.wild[0], faults.wild[2]] = True
        wild_cells = np.bincount(faults.wild[0], minlength=count)
        for cells, faulty in zip(lists.values(), (faults.stuck, faults.far, wild), strict=True):
            for field, column in np.argwhere(faulty):
                cells[field].append(names[profile.columns[column]])
    text = {name: [", ".join(map(str, cell)) for cell in cells] for name, cells in lists.items()}
    return {"unit_factor": factor, "unit_offset": offset, **text, "wild_cells": wild_cells}
