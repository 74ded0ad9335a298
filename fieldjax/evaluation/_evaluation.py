"""The result that `evaluate` and `score` return."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from fieldjax.evaluation import _regression
from fieldjax.evaluation._scores import summarise
from fieldjax.evaluation._study import Study
from fieldjax.evaluation._verdict import as_text, verdict


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """Scores on labelled rows. Print it for their tables and the verdict.

    Attributes:
      figures: the scores in JSON's types, as `fieldjax evaluate --json` prints them.
      predictions: each row's label, or number, by each method, with the index of X.
    """

    figures: dict[str, Any]
    predictions: pd.DataFrame
    _study: Study

    def __repr__(self) -> str:
        return (as_text if self._study.classes else _regression.as_text)(self.figures)

    def to_html(self, name: str = "this data") -> str:
        """One page that needs no network and runs no script. `name` goes in its title."""
        from fieldjax.evaluation import _regression_report, _report  # matplotlib loads slowly

        page = _report.page if self._study.classes else _regression_report.page
        return page(self._study, self.figures, name)


def conclude(study: Study, labels: np.ndarray) -> Evaluation:
    """The evaluation of a study whose classes the user knows as `labels`."""
    if study.classes:
        figures = summarise(study)
        predictions = {method: labels[numbers] for method, numbers in study.predictions.items()}
    else:
        figures, predictions = _regression.summarise(study), study.predictions
    words = (verdict if study.classes else _regression.verdict)(figures)
    return Evaluation(
        figures | {"verdict": " ".join(words)},
        pd.DataFrame(predictions, study.x.index).infer_objects(),
        study,
    )
