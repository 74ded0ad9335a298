"""One self-contained page that says whether adapting helps on a user's data."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA

import fieldjax
from fieldjax.evaluation import _charts, _html
from fieldjax.evaluation._charts import MOST_CLASSES, MOST_FIELDS
from fieldjax.evaluation._rivals import numbers_of
from fieldjax.evaluation._study import ADAPTED, PLAIN, TITLES, TREES, UNORDERED, Z_SCORED, Study
from fieldjax.evaluation._verdict import SHARE, units, verdict

_MOST_POINTS = 2000
_MOST_AXES, _SHRINKAGE = 50, 0.05  # or FDA would separate even noise, on so few rows
_TIMELINES, _LONGEST_TIMELINE = 4, 600  # fields, and rows: a row is a pixel wide at least
_FEW_UNITS = 8


def page(study: Study, figures: dict[str, Any], name: str) -> str:
    """The HTML for a study, and the `figures` that `summarise` made of it."""
    return _html.document(
        *opening(study, figures, name, "classify", verdict(figures)),
        *method_errors(study, figures, "balanced_accuracy", SHARE),
        *field_errors(figures, SHARE),
        *_timelines(study),
        *_rows(study),
        *_classes(study, figures),
        *_kernels(study.kernels),
    )


def opening(
    study: Study, figures: dict[str, Any], name: str, verb: str, paragraphs: list[str]
) -> list[str]:
    """The title, and the `paragraphs` of the verdict."""
    question = "Does adapting help" if figures["gain_over"] else f"How well does it {verb}"
    answer, *details = paragraphs
    start = f"{question} on {name}?", _html.paragraph(introduction(study, figures))
    return [*start, _html.highlighted(answer), *map(_html.paragraph, details)]


def introduction(study: Study, figures: dict[str, Any]) -> str:
    how = (
        f"The {study.folds} folds held out {units(figures)}, so no row is judged by a model that "
        "saw it."
        if study.folds
        else "The model was fitted beforehand, so these figures hold only if it never saw the rows."
    )
    outcome = f"{len(study.classes):,} classes" if study.classes else "a numeric target"
    return (
        f"{study.model}, of fieldjax {fieldjax.__version__}, on {len(study.y):,} rows with "
        f"{study.x.shape[1]:,} features, {outcome} and "
        f"{f'{len(study.ids):,}' if study.ids else 'no'} fields. {how}"
    )


def method_errors(study: Study, figures: dict[str, Any], also: str, form: str) -> list[str]:
    """With one other figure. All are written in this `form`."""
    error, intervals = figures["error"], figures["error_interval"]
    table = pd.DataFrame(
        {
            "error": _written(pd.Series(error), form),
            "95% interval": {
                k: f"{format(low, form).rstrip('%')}–{high:{form}}"
                for k, (low, high) in intervals.items()
            },
            also.replace("_", " "): _written(pd.Series(figures[also]), form),
        }
    )
    notes = [f"The 95% intervals come from resampling {units(figures)}."]
    if (count := study.units.of_row.max() + 1) < _FEW_UNITS:
        notes.append(f"With only {count} of those, they are rough.")
    if Z_SCORED in error:
        notes.append(
            "Z-scoring standardises each column within each field, and then treats single "
            "rows. It needs every field to have about the same "
            f"{'mix of classes' if study.classes else 'range of targets'}."
        )
    if TREES in error:
        notes.append("The boosted trees are scikit-learn's, and know nothing of fields.")
    if study.fallbacks:
        who = f"In {study.fallbacks} of the {study.folds} folds, the" if study.folds else "The"
        notes.append(f"{who} model found that adapting did not help on its training fields.")
    chart = _html.figure(_charts.errors(error, intervals, form == SHARE))
    return _html.section(
        "The error", " ".join(notes), chart, _html.table(table.rename(TITLES), "method")
    )


def field_errors(figures: dict[str, Any], form: str) -> list[str]:
    if not (fields := figures["fields"]):
        return []
    error = pd.DataFrame([row["error"] for row in fields], [row["field"] for row in fields])
    table = _written(error, form).rename(columns=TITLES)
    table.insert(0, "rows", [row["rows"] for row in fields])
    if "harmed" not in figures:
        return _html.section("Each field", "The error on each field.", _html.table(table, "field"))
    gain = error[PLAIN] - error[ADAPTED]
    if form == SHARE:
        table.insert(0, "gain, points", [f"{100 * points:+.1f}" for points in gain])
    else:
        table.insert(0, "gain", _written(gain, "+.3g"))
    text = (
        f"Adapting helped {(gain > 0).sum():,} of the {len(gain):,} fields, harmed "
        f"{(gain < 0).sum():,}{' (in red)' * int(gain.min() < 0)} and left "
        f"{(gain == 0).sum():,} as they were. "
        f"{'Each dot is a field. ' * (len(gain) > MOST_FIELDS)}"
        "The table gives the errors, from the least gain to the most."
    )
    table = table.iloc[np.argsort(gain.to_numpy(), kind="stable")]
    chart = _html.figure(_charts.field_gains(error, "error", form == SHARE))
    return _html.section("Each field", text, chart, _html.table(table, "field"))


def _timelines(study: Study) -> list[str]:
    if study.time is None or ADAPTED not in study.predictions:
        return []
    labels = pd.DataFrame({"true": study.y, "with order": study.predictions[ADAPTED]})
    if UNORDERED in study.predictions:
        labels[TITLES[UNORDERED]] = study.predictions[UNORDERED]
    error = (labels["with order"] != study.y).groupby(study.field).mean().sort_values(kind="stable")
    ranks = np.unique(np.linspace(0, len(error) - 1, _TIMELINES).round().astype(int))
    charts = []
    for field, share in error.iloc[ranks].items():
        rows = np.flatnonzero(study.field == field)
        rows = rows[np.argsort(study.time[rows], kind="stable")][:_LONGEST_TIMELINE]
        chart = _charts.timeline(labels.iloc[rows], study.y, study.classes)
        charts.append(_html.figure(chart, f"Field {study.ids[field]}: {share:.1%} wrong"))
    text = (
        f"True and predicted labels of {len(ranks)} fields, evenly spaced from the best to the "
        f"worst. Each shows its first {_LONGEST_TIMELINE} rows at most."
    )
    return _html.section("Along time", text, *charts)


def _rows(study: Study) -> list[str]:
    some = np.random.default_rng(0).permutation(len(study.y))[:_MOST_POINTS]
    versions = {"As given": (given := numbers_of(study.x.iloc[some]))}
    if given.empty or len(given) < 2:
        return []
    if study.cleaned is not None:
        cleaned = study.cleaned.iloc[some][given.columns].astype(float)
        versions["With each field's style removed"] = cleaned
    y = study.y[some]
    points = _projected(list(versions.values()), y)
    low, high = np.quantile(np.concatenate(points), [0.002, 0.998], axis=0)
    frame = np.stack([low, high]) + np.outer([-1, 1], 0.08 * (high - low) + 1e-3)
    text = (
        f"{'The rows' if len(y) == len(study.y) else f'A sample of {len(y):,} rows'}, coloured by "
        "true class, on two axes that separate the classes as given."
    )
    if study.cleaned is not None:
        text += " Both pictures have the same axes, and no row's own label was used to move it."
    charts = [
        _html.figure(_charts.rows(at, y, study.classes, frame), caption)
        for caption, at in zip(versions, points, strict=True)
    ]
    return _html.section("The rows", text, *charts)


def _projected(versions: list[pd.DataFrame], y: np.ndarray) -> list[np.ndarray]:
    """Each version of the rows on two discriminant axes of the first. A gap sits at the mean."""
    given = versions[0]
    rows = [((x - given.mean()) / given.std()).to_numpy() for x in versions]
    rows = [np.pad(np.nan_to_num(x, posinf=0, neginf=0), ((0, 0), (0, 1))) for x in rows]
    if rows[0].any():
        kept = min(max(len(y) // 4, 2), _MOST_AXES, *rows[0].shape)
        rows = list(map(PCA(kept, random_state=0).fit(rows[0]).transform, rows))
    present, y = np.unique(y, return_inverse=True)
    classes = max(len(present), 2)
    fda = fieldjax.fit_fda(rows[0], y, classes, min(classes - 1, 2), shrinkage=_SHRINKAGE)
    return [np.c_[fda(x), x][:, :2] for x in rows]  # two classes get a principal axis as second


def _classes(study: Study, figures: dict[str, Any]) -> list[str]:
    y, labels = study.y[study.counted], study.predictions[study.method][study.counted]
    sizes = np.bincount(y, minlength=len(study.classes))
    wrong = labels != y
    involved = np.bincount(np.r_[y[wrong], labels[wrong]], minlength=len(sizes))
    shown = np.sort(np.argsort(-involved, kind="stable")[:MOST_CLASSES])
    counts = ((y == shown[:, None]) * 1.0 @ (labels[:, None] == shown)).astype(int)
    chart = _charts.confusion(counts, sizes[shown], [study.classes[k] for k in shown])
    lines = figures["classes"]
    recall = pd.DataFrame([line["recall"] for line in lines], [line["class"] for line in lines])
    table = _written(recall, SHARE).rename(columns=TITLES)
    table.insert(0, "rows", sizes[sizes > 0])
    text = (
        f"The confusion matrix{' with adaptation' * (study.method == ADAPTED)}"
        f"{f', for the {len(shown)} classes most often confused' * (len(shown) < len(sizes))}, "
        "shaded by the share of the true class. The table gives each class's recall."
    )
    return _html.section("Each class", text, _html.figure(chart), _html.table(table, "class"))


def _kernels(learned: pd.DataFrame | None) -> list[str]:
    if learned is None:
        return []
    cues = learned.columns.difference(["prototypes", "narrowness", "a", "b", "rho"], sort=False)
    text, first = "From a model of all the rows.", learned[:MOST_FIELDS]
    charts = []
    if len(cues):
        text += " Each cue's column is its share of a typical distance under the class's kernel."
        charts.append(_html.figure(_charts.cue_shares(first[cues])))
    elif "narrowness" in learned:
        charts.append(_html.figure(_charts.narrowness(first.narrowness)))
    if "narrowness" in learned:
        text += (
            " Narrowness is the class's ρ over that of the median class. Classes that are alike "
            "here gained nothing from kernels of their own."
        )
    if charts and len(first) < len(learned):
        text += f" The figure has the first {len(first)} classes."
    table = learned.apply(lambda c: c if c.name == "prototypes" else c.map("{:.3g}".format))
    return _html.section("What each class learned", text, *charts, _html.table(table, "class"))


def _written(numbers: Any, form: str) -> Any:
    return numbers.map(lambda number: format(number, form))
