"""The result that `evaluate` and `score` return."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from fieldjax.evaluation._scores import summarise
from fieldjax.evaluation._study import Study
from fieldjax.evaluation._verdict import as_text, verdict


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """Scores on labelled rows. Print it for their tables and the verdict.

    Attributes:
      figures: the scores in JSON's types, as `fieldjax evaluate --json` prints them.
      predictions: each row's label by each method, with the index of X.
    """

    figures: dict[str, Any]
    predictions: pd.DataFrame
    _study: Study

    def __repr__(self) -> str:
        return as_text(self.figures)

    def to_html(self, name: str = "this data") -> str:
        """One page that needs no network and runs no script. `name` goes in its title."""
        from fieldjax.evaluation._report import page  # matplotlib loads slowly

        return page(self._study, self.figures, name)


def conclude(study: Study, labels: np.ndarray) -> Evaluation:
    """The evaluation of a study whose classes the user knows as `labels`."""
    figures = summarise(study)
    predictions = {method: labels[numbers] for method, numbers in study.predictions.items()}
    return Evaluation(
        figures | {"verdict": " ".join(verdict(figures))},
        pd.DataFrame(predictions, study.x.index).infer_objects(),
        study,
    )
