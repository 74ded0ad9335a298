"""What an evaluation records about every row. All its figures and pictures are made from this."""

import dataclasses

import numpy as np
import pandas as pd

from fieldjax.core._groups import group_means

ADAPTED, PLAIN, UNORDERED = "with_adaptation", "without_adaptation", "without_order"
STORED, Z_SCORED, TREES = "stored_outputs", "z_scored_fields", "boosted_trees"
COMMONEST, MEAN = "commonest_class", "training_mean"
TITLES = {  # in the order of every table
    ADAPTED: "with adaptation",
    PLAIN: "without adaptation",
    UNORDERED: "without order",
    STORED: "stored outputs",
    Z_SCORED: "z-scored groups",
    TREES: "boosted trees",
    COMMONEST: "commonest class",
    MEAN: "training mean",
}


@dataclasses.dataclass(frozen=True)
class Sets:
    """How each row's prediction set, or interval, turned out."""

    target: float  # the coverage that was asked for
    covered: np.ndarray  # whether the set holds the true class
    size: np.ndarray

    def figures(self, field: np.ndarray, size: str) -> dict[str, float]:
        """Means over fields, since the promise is about a new field, and not a new row."""
        means = pd.DataFrame({"coverage": self.covered, size: self.size}).groupby(field).mean()
        least = {"least_coverage": float(means.coverage.min())}
        return {"target": self.target} | means.mean().to_dict() | least


@dataclasses.dataclass(frozen=True)
class Units:
    """The rows that stay together, in the folds and in resampling."""

    of_row: np.ndarray
    kind: str = "rows"  # or "fields"
    level: str | None = None  # which column, where several make up the fields
    joined: list[list[str]] = dataclasses.field(default_factory=list)  # because they share rows
    shared_rows: int = 0  # that have a copy, and stay with it
    is_copy: np.ndarray | None = None  # [rows]: whether an earlier field of its unit has it too


@dataclasses.dataclass(frozen=True)
class Study:
    """Every row's prediction, by each method. Labels and fields are numbers."""

    model: str
    folds: int  # 0 for a model that was fitted elsewhere
    x: pd.DataFrame  # the feature columns
    classes: list[str]  # empty for a numeric target
    y: np.ndarray
    ids: list[str]  # empty where the data has no fields
    field: np.ndarray
    predictions: dict[str, np.ndarray]  # the model's own come first
    units: Units
    fallbacks: int = 0  # the fitted models that chose not to adapt
    cleaned: pd.DataFrame | None = None  # x, with each field's style removed
    kernels: pd.DataFrame | None = None  # what each class of a kernel model learns from all rows
    sets: Sets | None = None
    time: np.ndarray | None = None  # sorts each field's rows, for a model that uses their order
    unfamiliar: list[str] = dataclasses.field(default_factory=list)  # that `predict` would refuse
    counts_fields: bool = False  # whether each field has one label, and so counts once
    # [rows, classes], by each method that has them
    probabilities: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    positive: int = 1  # of two classes, the one whose recall is the sensitivity
    ranges: np.ndarray | None = None  # of a numeric target, which stand in for classes
    importance: pd.Series | None = None  # by column: the rise in error when it is shuffled
    curves: dict[str, pd.Series] = dataclasses.field(default_factory=dict)  # changes in error

    @property
    def wrong(self) -> pd.DataFrame:
        """[rows, methods]: whether a label is wrong, or by how much a number is."""
        return pd.DataFrame(
            {m: loss(p, self.y, bool(self.classes)) for m, p in self.predictions.items()}
        )

    @property
    def compares(self) -> bool:
        """Whether it has the model both with and without adaptation."""
        return {ADAPTED, PLAIN} <= self.predictions.keys()

    @property
    def method(self) -> str:
        """The model as it would be used."""
        return next(iter(self.predictions))

    @property
    def counted(self) -> np.ndarray | slice:
        """The rows that errors count: all, or one of each field."""
        return np.unique(self.field, return_index=True)[1] if self.counts_fields else slice(None)

    def with_one_label_per_field(self) -> "Study":
        """Where a method labels single rows, they vote, and their probabilities are averaged."""

        def elected(labels: np.ndarray) -> np.ndarray:
            return pd.crosstab(self.field, labels).idxmax(axis=1).to_numpy()[self.field]

        predictions = {method: elected(labels) for method, labels in self.predictions.items()}
        probabilities = {
            method: group_means(p, self.field, len(self.ids))[self.field]
            for method, p in self.probabilities.items()
        }
        return dataclasses.replace(
            self, predictions=predictions, probabilities=probabilities, counts_fields=True
        )


def loss(predicted: np.ndarray, true: np.ndarray, are_labels: bool) -> np.ndarray:
    return (predicted != true).astype(float) if are_labels else abs(predicted - true)
