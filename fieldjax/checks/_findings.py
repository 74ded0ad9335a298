"""Faults in words, as a refusal, and as a table with a line for each field."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from fieldjax.checks._error import UnfamiliarFieldError
from fieldjax.checks._faults import Faults
from fieldjax.checks._range import TrainingRange
from fieldjax.core._wording import first_few

_GUESSED = "As a guess, they were brought to the training mean and scale, or else left out."


@dataclasses.dataclass(frozen=True)
class Findings:
    usual: TrainingRange
    faults: Faults
    ids: np.ndarray | None  # of the fields, or None for rows without groups
    names: Sequence[Any]  # of all columns

    def refusal(self) -> UnfamiliarFieldError:
        refused, way_on = self.faults.refused, 'To answer anyway, set on_unfamiliar="predict".'
        causes = [f"{cause}: {remedy}." for cause, remedy, _ in self._grounds("")]
        message = " ".join([self._opening(refused), *causes, way_on])
        ids = [] if self.ids is None else self.ids[refused].tolist()
        return UnfamiliarFieldError(message, ids, self._named(self._at_fault(refused)))

    def describe(self, x: np.ndarray, dropped: str) -> str:
        """One message for all that was done to `x`. `dropped` says what unusable cells became."""
        faults, kept = self.faults, ~self.faults.refused
        found = [self._opening(faults.found)]
        found += [f"{cause}. {outcome}" for cause, _, outcome in self._grounds(dropped)]
        if (rescaled := faults.rescaled & kept).any():
            a, b = (float(f"{each[rescaled][0]:.2g}") for each in (faults.factor, faults.offset))
            shift = f" {'-' if b < 0 else '+'} {abs(b):g}" if b else ""
            how = ", as far as the rows themselves show it" * bool(faults.offset[rescaled].any())
            found.append(
                f"A change of units or origin shows in all columns{self._of(rescaled, ' in ')}: "
                f"{'the first holds' if rescaled.sum() > 1 else 'it holds'} about {a:g} * x{shift} "
                f"in place of x. It was undone{how}."
            )
        for columns, fault, cause in (
            (faults.stuck, "stuck at one value", "a dead sensor or a filled gap"),
            (faults.far, "far outside the training range or scale", "other units"),
        ):
            if (columns := columns & kept[:, None]).any():
                found.append(f"Values are {fault}{self._in(columns)}, as from {cause}. {dropped}")
        _, rows, columns = faults.wild[:, kept[faults.wild[0]]]
        if len(wild := x[rows, self.usual.columns[columns]]):
            place = self._in(faults.wild_columns & kept[:, None])
            found.append(
                f"Wild cells lie far outside the training range{place}: {len(wild):,} in all, such "
                f"as {wild[0]:g}, as from a glitch or a code for a missing value. {dropped}"
            )
        return " ".join(found)

    def _grounds(self, dropped: str) -> list[tuple[str, str, str]]:
        """For each ground of refusal: its cause, its remedy, and what `repair` does instead."""
        faults = self.faults
        grounds = (
            (faults.swapped, "seem swapped", "put the columns in their training order", dropped),
            (
                faults.standardised,
                "seem z-scored or scaled, as the training rows were not,",
                "pass them in the training units",
                _GUESSED,
            ),
            (
                faults.unexplained,
                "are far outside all that training saw",
                "check their units, or add such a source to training",
                _GUESSED,
            ),
        )
        return [
            (f"Values {cause}{self._in(self._at_fault(fields))}", remedy, outcome)
            for fields, cause, remedy, outcome in grounds
            if fields.any()
        ]

    def _at_fault(self, fields: np.ndarray) -> np.ndarray:
        faults = self.faults
        others = (faults.stuck | faults.wild_columns) & ~faults.swapped[:, None]
        return (faults.far | others) & fields[:, None]

    def _named(self, columns: np.ndarray) -> list[Any]:
        return [self.names[at] for at in self.usual.columns[columns.any(0)]]

    def _opening(self, fields: np.ndarray) -> str:
        count = f"{fields.sum():,} of {len(fields):,} fields are"
        return f"{'These rows are' if self.ids is None else count} unlike the training fields."

    def _in(self, columns: np.ndarray) -> str:
        return f" in {_counted('column', self._named(columns))}{self._of(columns.any(1), ' of ')}"

    def _of(self, fields: Any, word: str) -> str:
        return "" if self.ids is None else word + _counted("field", self.ids[fields].tolist())


def _counted(noun: str, items: list[Any]) -> str:
    return f"{noun}{'s' * (len(items) > 1)} {first_few(map(repr, items))}"


def tabulate(findings: Findings | None, count: int) -> dict[str, Any]:
    """The columns of a table with a line for each of `count` fields. None stands for no faults."""
    lists: dict[str, list[list[Any]]] = {
        f"{fault}_columns": [[] for _ in range(count)] for fault in ("stuck", "far", "wild")
    }
    factor, offset, wild_cells = np.ones(count), np.zeros(count), np.zeros(count, int)
    refused = np.zeros(count, bool)
    if findings:
        faults = findings.faults
        factor, offset, refused = faults.factor, faults.offset, faults.refused
        wild_cells = np.bincount(faults.wild[0], minlength=count)
        masks = faults.stuck, faults.far, faults.wild_columns
        for cells, faulty in zip(lists.values(), masks, strict=True):
            for field, column in np.argwhere(faulty):
                cells[field].append(findings.names[findings.usual.columns[column]])
    text = {name: [", ".join(map(str, cell)) for cell in cells] for name, cells in lists.items()}
    units = {"unit_factor": factor, "unit_offset": offset}
    return {**units, **text, "wild_cells": wild_cells, "unfamiliar": refused}
