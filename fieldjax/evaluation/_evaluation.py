"""The result that `evaluate` and `score` return."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from fieldjax.evaluation._scores import summarise
from fieldjax.evaluation._study import Study
from fieldjax.evaluation._tables import as_text
from fieldjax.evaluation._verdict import verdict


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """Scores on labelled rows. Print it for tables and a verdict. A notebook shows the report.

    Attributes:
      figures: the scores in JSON's types, as `fieldjax evaluate --json` prints them.
      predictions: each row's label, or number, by each method, with the index of X.
      probabilities: by each method that has them, a table with a column for each class.
    """

    figures: dict[str, Any]
    predictions: pd.DataFrame
    probabilities: dict[str, pd.DataFrame]
    _study: Study

    def __repr__(self) -> str:
        return as_text(self.figures)

    def to_html(self, name: str = "this data") -> str:
        """Writes the report.

        Args:
          name: of the data, for the title.

        Returns:
          One page of HTML, which needs no network and runs no script.
        """
        from fieldjax.evaluation._report import page  # matplotlib loads slowly

        return page(self._study, self.figures, name)

    def _repr_html_(self) -> str:
        from fieldjax.evaluation._report import page

        return page(self._study, self.figures, "this data", is_whole=False)


def conclude(study: Study, labels: np.ndarray) -> Evaluation:
    """The evaluation of a study whose classes the user knows as `labels`."""
    figures, predictions, index = summarise(study), study.predictions, study.x.index
    if study.classes:
        predictions = {method: labels[numbers] for method, numbers in predictions.items()}
    return Evaluation(
        figures=figures | {"verdict": " ".join(verdict(figures))},
        predictions=pd.DataFrame(predictions, index).infer_objects(),
        probabilities={m: pd.DataFrame(p, index, labels) for m, p in study.probabilities.items()},
        _study=study,
    )
