"""Every choice of method that depends on the size of a table."""

import dataclasses
from typing import Self

from fieldjax.learners._learner import Budget

MANY_CLASSES = 256  # from here on, scores for every pair of row and class cost too much
BATCH_ROWS = 256  # fields up to this size share one compiled program
_SHORTLIST = 48
_FOLDS = 5
_FOLD_BUDGET = Budget(rows=4096, centres=512, trees=32)


def shortlist_size(classes: int) -> int | None:
    """How many of its likeliest classes a row moves among in inference, or None for all.

    A table that needs shortlists also gets MQDF as its only base learner, one view, and one
    validated fold.
    """
    return _SHORTLIST if classes >= MANY_CLASSES else None


@dataclasses.dataclass(frozen=True)
class Plan:
    """How a table of these sizes is learned."""

    rows: int
    features: int  # that the model uses, after any reduction to principal axes
    classes: int
    fields: int
    shortlists: bool  # see `shortlist_size`
    views: int  # 1 for the raw view alone
    folds: int  # that the fields are split into
    validated_folds: int
    episode_rows: int  # the most in a validation episode
    remembers_sources: bool  # whether the model keeps a profile of each
    for_fold: Budget
    final: Budget

    def with_folds(self, folds: int) -> Self:
        validated = min(self.validated_folds, folds)
        return dataclasses.replace(self, folds=folds, validated_folds=validated)

    def describe(self, learners: str | None) -> str:
        """`learners` names the built-in ones, and is None if the user brings the evidence."""
        views = "the raw view" if self.views == 1 else "the raw and the standardised view"
        evidence = "The evidence comes from your own model."
        if learners:
            rows = min(self.final.rows, self.rows)
            evidence = f"The built-in evidence is {learners}, from {rows:,} rows, in {views}."
        return (
            f"{self.rows:,} rows, {self.features} features and {self.fields:,} fields. {evidence} "
            f"Validation holds out {self.validated_folds} of {self.folds} folds, in episodes of up "
            f"to {self.episode_rows:,} rows."
        )


def episode_rows(classes: int) -> int:
    """An episode must be able to show the class mix. Beyond that, many short ones say the most."""
    return max(BATCH_ROWS, 2 ** max(classes, min(4 * classes, 1023)).bit_length())


def plan_for(*, rows: int, features: int, classes: int, fields: int) -> Plan:
    shortlists = shortlist_size(classes) is not None
    folds = min(fields, _FOLDS) if fields > 1 else _FOLDS
    every_row = Budget(rows=rows, centres=0, trees=0)
    return Plan(
        rows=rows,
        features=features,
        classes=classes,
        fields=fields,
        shortlists=shortlists,
        views=1 if shortlists or fields == 1 else 2,
        folds=folds,
        validated_folds=1 if shortlists else folds,
        episode_rows=episode_rows(classes),
        remembers_sources=1 < fields <= 2**22 / (classes * features),
        for_fold=every_row if shortlists else _FOLD_BUDGET,
        final=every_row if shortlists else _final_budget(rows),
    )


def _final_budget(rows: int) -> Budget:
    # Where a fold's centres cover most rows, the final fit shares the folds' compiled programs.
    centres = _FOLD_BUDGET.centres * (1 if 3 * rows <= 4 * _FOLD_BUDGET.centres else 2)
    # Trees of many rows are deep, so they cost the most, both to grow and to walk.
    return Budget(rows=16_384, centres=centres, trees=96 if rows <= 2**13 else 64)
