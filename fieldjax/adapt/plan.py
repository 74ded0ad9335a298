"""Every choice of method that depends on the size of a job."""

import dataclasses

MOST_FEATURES = 160  # each step of inference costs their square, so more become principal axes
MANY_CLASSES = 256  # from here on, scores for every pair of row and class cost too much
SHORTLIST = 48  # of many classes, those that a row moves among
STYLE_CLASSES = 96  # that the style's EM sees, since it costs their cube for each field
STYLE_RANK = 192  # of the covariance between more classes than that
STYLE_CELLS = 4096  # classes × fields in that EM
LONGEST_FIELD = 2**15  # rows show a style as well as any more would. A longer field goes in parts.
NEIGHBOURHOOD = 2048  # rows that are searched together for neighbours
SHARED_ROWS = 2**15  # that hosts pool: twice what the evidence sees
BATCH_ROWS = 256  # fields up to this size share one compiled program


@dataclasses.dataclass(frozen=True)
class Budget:
    """The sizes of one fit of the evidence."""

    rows: int  # the most that it sees
    centres: int  # of its kernel
    trees: int


@dataclasses.dataclass(frozen=True)
class Plan:
    """How a table of these sizes is learned."""

    rows: int
    features: int  # that the model uses, after any reduction to principal axes
    classes: int
    fields: int
    shortlists: bool  # and MQDF as the evidence, in place of a kernel and trees
    views: int  # the raw rows, and then those standardised within their field
    folds: int  # that the fields are split into
    validated_folds: int
    episode_rows: int  # the most in a validation episode
    remembers_sources: bool  # as profiles
    for_fold: Budget
    final: Budget

    def with_folds(self, folds: int) -> "Plan":
        validated = min(self.validated_folds, folds)
        return dataclasses.replace(self, folds=folds, validated_folds=validated)

    def describe(self) -> str:
        final = self.final
        evidence = f"a kernel of up to {final.centres:,} centres and {final.trees} extra trees"
        return (
            f"{self.rows:,} rows, {self.features} features, {self.classes:,} classes and "
            f"{self.fields:,} fields. The built-in evidence is "
            f"{'MQDF' if self.shortlists else evidence}, from {min(final.rows, self.rows):,} rows, "
            f"in the raw {'view' if self.views == 1 else 'and the standardised view'}. Each row "
            f"moves among {f'its {SHORTLIST} likeliest' if self.shortlists else 'all'} classes. "
            f"Validation holds out {self.validated_folds} of {self.folds} folds, in episodes of up "
            f"to {self.episode_rows:,} rows."
        )


def episode_rows(classes: int) -> int:
    """An episode must be able to show the class mix. Beyond that, many short ones say the most."""
    return max(BATCH_ROWS, 2 ** max(classes, min(4 * classes, 1023)).bit_length())


def plan_for(rows: int, features: int, classes: int, fields: int) -> Plan:
    many, folds = classes >= MANY_CLASSES, min(fields, 5) if fields > 1 else 5
    every_row = Budget(rows, 0, 0)
    return Plan(
        *(rows, features, classes, fields),
        shortlists=many,
        views=1 if many or fields == 1 else 2,
        folds=folds,
        validated_folds=1 if many else folds,
        episode_rows=episode_rows(classes),
        remembers_sources=1 < fields <= 2**22 / (classes * features),
        for_fold=every_row if many else Budget(4096, 512, 32),
        final=every_row if many else Budget(16_384, 1024, 96),
    )
