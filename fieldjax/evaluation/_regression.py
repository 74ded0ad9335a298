"""The figures and the verdict of a study of numeric targets. Errors are in the target's units."""

from typing import Any

import numpy as np
import pandas as pd

from fieldjax.evaluation import _verdict
from fieldjax.evaluation._scores import common_figures, worst_first
from fieldjax.evaluation._study import ADAPTED, PLAIN, Study

NUMBER = ".4g"


def summarise(study: Study) -> dict[str, Any]:
    """As JSON's types. An error is a mean absolute one, and a bias is predicted less true."""
    misses = pd.DataFrame({name: found - study.y for name, found in study.predictions.items()})
    figures, bias = common_figures(study, misses.abs()), misses.groupby(study.field).mean()
    figures["root_mean_square_error"] = np.sqrt((misses**2).mean()).to_dict()
    figures["bias"] = misses.mean().to_dict()
    for k, line in enumerate(figures["fields"]):
        line["bias"] = bias.loc[k].to_dict()
    if {ADAPTED, PLAIN} <= set(misses):
        error = misses.abs().groupby(study.field).mean()
        figures["harmed"] = {"fields": worst_first(error[PLAIN] - error[ADAPTED], study.ids)}
    if study.sets is not None and np.isfinite(study.sets.size).all():
        figures["intervals"] = study.sets.figures(study.field, "width")
    return figures


def verdict(figures: dict[str, Any]) -> list[str]:
    """Paragraphs: the answer, and then what an average would hide."""
    parts = _answer, _verdict.shared, _verdict.unfamiliar, _losses, _intervals
    return [text for part in parts if (text := part(figures))]


def _answer(figures: dict[str, Any]) -> str:
    error, gains = figures["error"], figures["gain_over"]
    if not gains:
        ((method, (low, high)),) = figures["error_interval"].items()
        return (
            f"The mean absolute error is {error[method]:.4g} "
            f"(95% interval: {low:.4g} to {high:.4g})."
        )
    effect = _verdict.judged(gains[PLAIN], "helps", "does harm", "makes no clear difference")
    low, high = gains[PLAIN]["interval"]
    first = (
        f"Adapting {effect}: the mean absolute error goes from {error[PLAIN]:.4g} to "
        f"{error[ADAPTED]:.4g}, a gain of {gains[PLAIN]['mean']:.3g} "
        f"(95% interval: {low:.3g} to {high:.3g})."
    )
    return " ".join([first, *_verdict.rivals(figures, NUMBER)])


def _losses(figures: dict[str, Any]) -> str:
    if "harmed" not in figures:
        return ""
    return _verdict.losses(figures, "fields", "field", "error", "rises", NUMBER)


def _intervals(figures: dict[str, Any]) -> str:
    if "intervals" not in figures:
        return ""
    return (
        "Intervals for {target:.0%} coverage hold the target in {coverage:.1%} of a field's rows "
        "on average, and in {least_coverage:.1%} of the worst field's. Their mean width is "
        "{width:.4g}."
    ).format(**figures["intervals"])


def as_text(figures: dict[str, Any]) -> str:
    """The figures as tables, and the verdict."""
    overall = {"mean absolute": "error", "root mean square": "root_mean_square_error"}
    tables = {"error": [(title, figures[name]) for title, name in overall.items()]} | {
        f"{name} by field": [(line["field"], line[name]) for line in figures["fields"]]
        for name in ("error", "bias")
    }
    return _verdict.laid_out(figures, tables, verdict(figures), NUMBER)
