"""One self-contained page that says what adapting changed, for whom, and why.

Each function below makes one `Section`, or None where it does not apply. report.html lays them out,
and escapes all text.
"""

from collections.abc import Sequence
from importlib import resources
from typing import NamedTuple

import jinja2
import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.metrics import roc_curve

import fieldjax
from fieldjax.evaluation import _charts, _metrics, _tables
from fieldjax.evaluation._charts import MOST_CLASSES, MOST_FIELDS
from fieldjax.evaluation._rivals import numbers_of
from fieldjax.evaluation._scores import Figures
from fieldjax.evaluation._study import (
    ADAPTED,
    COMMONEST,
    PLAIN,
    TITLES,
    TREES,
    UNORDERED,
    Z_SCORED,
    Study,
)
from fieldjax.evaluation._verdict import FEW_UNITS, SHARE, error_form, units, verdict

_MOST_POINTS = 2000
_MOST_AXES, _SHRINKAGE = 50, 0.05  # or FDA would separate even noise, on so few rows
_TIMELINES, _LONGEST_TIMELINE = 4, 600  # fields, and rows: a row is a pixel wide at least
_OPEN_LINES, _MOST_LINES = 25, 1000  # of a table that starts unfolded, and of any


class Section(NamedTuple):
    title: str
    paragraphs: Sequence[str]
    charts: Sequence[tuple[str, str]] = ()  # each one's caption and SVG
    tables: Sequence[tuple[str, str, pd.DataFrame]] = ()  # with a caption and a corner cell


def page(study: Study, figures: Figures, name: str, *, is_whole: bool = True) -> str:
    """The HTML for a study and its `figures`: a document, or a part of one for a notebook."""
    parts = [_methods, _probabilities, _groups, _columns, _collecting, _timelines, _rows]
    parts += [_predicted_against_true, _classes, _kernels]
    verb = "classify" if study.classes else "predict"
    question = "Does adapting help" if study.compares else f"How well does it {verb}"
    source = resources.files(__package__).joinpath("report.html").read_text("utf-8")
    return jinja2.Template(source, autoescape=True, trim_blocks=True).render(
        title=f"{question} on {name}?",
        introduction=_introduction(study, figures),
        verdict=verdict(figures),
        sections=[section for part in parts if (section := part(study, figures))],
        is_whole=is_whole,
        open_lines=_OPEN_LINES,
        most_lines=_MOST_LINES,
    )


def _introduction(study: Study, figures: Figures) -> str:
    outcome = f"{len(study.classes):,} classes" if study.classes else "a numeric target"
    sentences = [
        f"{study.model}, of fieldjax {fieldjax.__version__}, on {len(study.y):,} rows with "
        f"{study.x.shape[1]:,} columns, {outcome} and "
        f"{f'{len(study.ids):,}' if study.ids else 'no'} groups."
    ]
    if study.ids:
        sentences.append("A group is the rows of one source, such as a person, a site or a sensor.")
    if ADAPTED in study.predictions:
        sentences.append(
            "Adapting means that the model looks at a new group's rows together, without their "
            "answers, and adjusts to that group."
        )
    sentences.append(
        f"The model was trained {study.folds} times, each time without some {units(figures)}, and "
        "judged on those alone."
        if study.folds
        else "The model was fitted beforehand, so these figures hold only if it never saw the rows."
    )
    return " ".join(sentences)


def _methods(study: Study, figures: Figures) -> Section:
    error, form = figures["error"], error_form(figures)
    notes = [f"The 95% intervals come from resampling {units(figures)}."]
    if (count := study.units.of_row.max() + 1) < FEW_UNITS:
        notes.append(f"With only {count} of those, they are rough.")
    if Z_SCORED in error:
        notes.append(
            "Z-scoring standardises each column within each group, and then treats single "
            "rows. It needs every group to have about the same "
            f"{'mix of classes' if study.classes else 'range of targets'}."
        )
    if TREES in error:
        notes.append("The boosted trees are scikit-learn's, and know nothing of groups.")
    if study.fallbacks:
        who = f"In {study.fallbacks} of its {study.folds} fits, the" if study.folds else "The"
        notes.append(f"{who} model found that adapting did not help on its training groups.")
    return Section(
        "Each method",
        [" ".join(_definitions(figures)), " ".join(notes)],
        [("", _charts.errors(error, figures["error_interval"], form == SHARE))],
        [("The figures, with their intervals", "", _tables.overall(figures, form, intervals=True))],
    )


def _definitions(figures: Figures) -> list[str]:
    if "classes" not in figures:
        return ["Errors are in the target's units. The bias is the mean of predicted less true."]
    terms = ["The error is the share of rows that are labelled wrongly."]
    if "positive" in figures:
        terms.append(
            f"The positive class is {figures['positive']!r}. Sensitivity is its recall, and "
            "specificity that of the other class. A predictive value is the share of the positive, "
            "or the negative, answers that are right."
        )
    if "auc" in figures:
        terms.append(
            "The AUC is the chance that a row of a class gets a higher probability for it than a "
            "row of another does: 0.5 is guessing. The log loss punishes answers that are sure and "
            "wrong. The calibration error is the mean gap between a stated probability and how "
            "often it comes true. For both, lower is better."
        )
    return terms


def _probabilities(study: Study, figures: Figures) -> Section | None:
    y, positive, are_two = study.y[study.counted], study.positive, len(study.classes) == 2
    found = {m: p[study.counted] for m, p in study.probabilities.items() if m != COMMONEST}
    if not found or not np.ptp(y):
        return None
    scored, grid = [positive] if are_two else np.unique(y), np.linspace(0, 1, 201)

    def roc(p: np.ndarray) -> np.ndarray:
        return np.mean([np.interp(grid, *roc_curve(y == k, p[:, k])[:2]) for k in scored], 0)

    claims = {m: _metrics.claims(p, y, positive).groupby("bin").mean() for m, p in found.items()}
    about = f"class {study.classes[positive]!r}" if are_two else "the likeliest class"
    text = (
        "The ROC curve shows what a lower threshold finds, against its false alarms"
        f"{', as the mean of each class against the rest' * (not are_two)}. Nearer the top left is "
        f"better. The reliability curve sorts rows by the probability of {about}, and shows how "
        "often that was right. On the diagonal, probabilities can be taken at face value."
    )
    charts = [
        ("ROC curve", _charts.roc(pd.DataFrame({m: roc(p) for m, p in found.items()}, grid))),
        ("Reliability curve", _charts.reliability(claims)),
    ]
    return Section("The probabilities", [text], charts)


def _groups(study: Study, figures: Figures) -> Section | None:
    if not (lines := figures["fields"]):
        return None
    form, error = error_form(figures), _tables.numbers_by(figures, "fields", "error")
    tables = {
        n: _tables.each(figures, "fields", n, form) for n in _tables.MEASURES if n in lines[0]
    }
    tables["error"].insert(0, "rows", [line["rows"] for line in lines])
    paragraphs, charts, order = [], [], np.arange(len(lines))
    if study.compares:
        gain = error[PLAIN] - error[ADAPTED]
        order = np.argsort(gain.to_numpy(), kind="stable")
        paragraphs.append(
            f"Adapting lowered the error in {(gain > 0).sum():,} of the {len(gain):,} groups, "
            f"raised it in {(gain < 0).sum():,}{' (in red)' * int(gain.min() < 0)} and left "
            f"{(gain == 0).sum():,} as they were. "
            f"{'Each dot is a group. ' * (len(gain) > MOST_FIELDS)}The tables run from the least "
            "gain to the most."
        )
        second = "balanced_accuracy" if study.classes else "bias"
        for name in "error", second:
            values, title = _tables.numbers_by(figures, "fields", name), _tables.MEASURES[name][0]
            chart = _charts.field_gains(values.iloc[order], title, form == SHARE)
            charts.append((title.capitalize(), chart))
    paragraphs.append(
        "A group's error also falls if the model merely answers that group's commonest class more "
        "often. Its balanced accuracy rises only if its rows are labelled better in all classes."
        if study.classes
        else "Unlabelled rows cannot show an offset in the target alone, so a group may keep a "
        "bias. A few known targets for each group remove it."
    )
    titles = {name: _tables.MEASURES[name][0] for name in tables}
    shown = [(f"The {titles[n]} of each group", "group", t.iloc[order]) for n, t in tables.items()]
    return Section("Each group", paragraphs, charts, shown)


def _columns(study: Study, figures: Figures) -> Section | None:
    if (leading := _tables.leading_columns(figures)).empty:
        return None
    paragraphs, charts = [], []
    if "shift" in leading:
        shifts = _tables.numbers_by(figures, "fields", "column_shift")[leading.index]
        furthest = np.sort(np.argsort(-shifts.abs().max(axis=1).to_numpy())[:MOST_FIELDS])
        charts.append(("Shifts", _charts.shifts(shifts.iloc[furthest])))
        paragraphs.append(
            "A column's shift in a group is how far its mean there lies from what that group's "
            f"{'classes' if study.classes else 'targets'} would give, in standard deviations "
            "within a group. Grey marks a column that a group lacks. The table has each column's "
            "typical shift."
            + f" The map has the {MOST_FIELDS} groups that lie furthest."
            * (len(shifts) > MOST_FIELDS)
        )
    if "importance" in leading:
        importance = leading.importance.sort_values(ascending=False, kind="stable")
        charts.append(("Importance", _charts.importance(importance, bool(study.classes))))
        paragraphs.append(
            "A column's importance is how far the error without adaptation rises when that column "
            "is shuffled among held-out rows. Columns that repeat each other share theirs."
        )
    caption = "All columns" if len(leading) == study.x.shape[1] else "The leading columns"
    return Section(
        "Each column", paragraphs, charts, [(caption, "column", _tables.column_table(figures))]
    )


def _collecting(study: Study, figures: Figures) -> Section | None:
    titles = {
        "rows": "rows in a group",
        "known": f"known {'labels' if study.classes else 'targets'} in a group",
    }
    charts = [
        (
            f"By {title}",
            _charts.curve(pd.DataFrame(points).set_index(name).error, title, bool(study.classes)),
        )
        for name, title in titles.items()
        if (points := figures.get(f"error_by_{name}"))
    ]
    text = (
        "How the error changes if a new group has only a few rows, and if the answers to some "
        "random rows of it are known. Known rows are not scored. Collect more while a curve still "
        "falls. Both come from samples of the held-out rows, so small wiggles are chance."
    )
    return Section("How much to collect", [text], charts) if charts else None


def _predicted_against_true(study: Study, _: Figures) -> Section | None:
    if study.classes:
        return None
    some = np.random.default_rng(0).permutation(len(study.y))[:_MOST_POINTS]
    found = {m: study.predictions[m][some] for m in (PLAIN, ADAPTED) if m in study.predictions}
    every = np.concatenate([study.y[some], *found.values()])
    frame = np.array([every.min(), every.max()]) + np.array([-0.04, 0.04]) * (np.ptp(every) or 1)
    charts = [
        (
            TITLES[m].capitalize(),
            _charts.predicted_against_true(study.y[some], values, study.field[some], frame),
        )
        for m, values in found.items()
    ]
    text = (
        f"{'The rows' if len(some) == len(study.y) else f'A sample of {len(some):,} rows'}. "
        "A right answer lies on the line, and the rows of a group have one colour."
    )
    return Section("Predicted against true", [text], charts)


def _timelines(study: Study, _: Figures) -> Section | None:
    if study.time is None or not study.classes or ADAPTED not in study.predictions:
        return None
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
        charts.append((f"Group {study.ids[field]!r}: {share:.1%} wrong", chart))
    text = (
        f"True and predicted labels of {len(ranks)} groups, evenly spaced from the best to the "
        f"worst. Each shows its first {_LONGEST_TIMELINE} rows at most."
    )
    return Section("Along time", [text], charts)


def _rows(study: Study, _: Figures) -> Section | None:
    some = np.random.default_rng(0).permutation(len(study.y))[:_MOST_POINTS]
    versions = {"As given": (given := numbers_of(study.x.iloc[some]))}
    if not study.classes or given.empty or len(given) < 2:
        return None
    if study.cleaned is not None:
        cleaned = study.cleaned.iloc[some][given.columns].astype(float)
        versions["With the differences between groups removed"] = cleaned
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
        (caption, _charts.rows(at, y, study.classes, frame))
        for caption, at in zip(versions, points, strict=True)
    ]
    return Section("The rows", [text], charts)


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


def _classes(study: Study, figures: Figures) -> Section | None:
    if not study.classes:
        return None
    y, labels = study.y[study.counted], study.predictions[study.method][study.counted]
    sizes = np.bincount(y, minlength=len(study.classes))
    wrong = labels != y
    involved = np.bincount(np.r_[y[wrong], labels[wrong]], minlength=len(sizes))
    shown = np.sort(np.argsort(-involved, kind="stable")[:MOST_CLASSES])
    counts = ((y == shown[:, None]) * 1.0 @ (labels[:, None] == shown)).astype(int)
    chart = _charts.confusion(counts, sizes[shown], [study.classes[k] for k in shown])
    table = _tables.each(figures, "classes", "recall", SHARE)
    table.insert(0, "rows", sizes[sizes > 0])
    text = (
        f"The confusion matrix{' with adaptation' * (study.method == ADAPTED)}"
        f"{f', for the {len(shown)} classes most often confused,' * (len(shown) < len(sizes))} "
        "counts each true class by its label. It is shaded by the share of the true class."
    )
    return Section(
        "Each class", [text], [("", chart)], [("The recall of each class", "class", table)]
    )


def _kernels(study: Study, _: Figures) -> Section | None:
    if (learned := study.kernels) is None:
        return None
    cues = learned.columns.difference(["prototypes", "narrowness", "a", "b", "rho"], sort=False)
    text, first = "From a model of all the rows.", learned[:MOST_FIELDS]
    charts = []
    if len(cues):
        text += " Each cue's column is its share of a typical distance under the class's kernel."
        charts.append(("", _charts.cue_shares(first[cues])))
    elif "narrowness" in learned:
        charts.append(("", _charts.narrowness(first.narrowness)))
    if "narrowness" in learned:
        text += (
            " Narrowness is the class's ρ over that of the median class. Classes that are alike "
            "here gained nothing from kernels of their own."
        )
    if charts and len(first) < len(learned):
        text += f" The figure has the first {len(first)} classes."
    table = learned.apply(lambda c: c if c.name == "prototypes" else c.map("{:.3g}".format))
    return Section("What each class learned", [text], charts, [("The kernels", "class", table)])
