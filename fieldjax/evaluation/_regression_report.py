"""The report's page for a numeric target."""

from typing import Any

import numpy as np
import pandas as pd

from fieldjax.evaluation import _charts, _html
from fieldjax.evaluation._regression import NUMBER, verdict
from fieldjax.evaluation._report import field_errors, method_errors, opening
from fieldjax.evaluation._study import ADAPTED, PLAIN, TITLES, Study

_MOST_POINTS = 2000


def page(study: Study, figures: dict[str, Any], name: str) -> str:
    return _html.document(
        *opening(study, figures, name, "predict", verdict(figures)),
        *method_errors(study, figures, "root_mean_square_error", NUMBER),
        *_predicted_against_true(study),
        *field_errors(figures, NUMBER),
        *_biases(figures),
    )


def _predicted_against_true(study: Study) -> list[str]:
    some = np.random.default_rng(0).permutation(len(study.y))[:_MOST_POINTS]
    found = {m: study.predictions[m][some] for m in (PLAIN, ADAPTED) if m in study.predictions}
    every = np.concatenate([study.y[some], *found.values()])
    frame = np.array([every.min(), every.max()]) + np.array([-0.04, 0.04]) * (np.ptp(every) or 1)
    charts = [
        _html.figure(
            _charts.predicted_against_true(study.y[some], values, study.field[some], frame),
            TITLES[method].capitalize(),
        )
        for method, values in found.items()
    ]
    text = (
        f"{'The rows' if len(some) == len(study.y) else f'A sample of {len(some):,} rows'}. "
        "A right answer lies on the line, and the rows of a field have one colour."
    )
    return _html.section("Predicted against true", text, *charts)


def _biases(figures: dict[str, Any]) -> list[str]:
    if not (fields := figures["fields"]):
        return []
    bias = pd.DataFrame([line["bias"] for line in fields], [line["field"] for line in fields])
    text = (
        "A field's bias is its mean prediction less its mean target. Unlabelled rows cannot show "
        "an offset in the target alone, but a few known targets for each field remove it."
    )
    table = _html.table(bias.map("{:+.3g}".format).rename(columns=TITLES), "field")
    charts = [_html.figure(_charts.field_gains(bias, "bias", False))] if "harmed" in figures else []
    return _html.section("Each field's bias", text, *charts, table)
