"""One self-contained page that says whether adapting helps on a user's data."""

from html import escape
from typing import Any

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

import fieldjax
from fieldjax.cli import _figures
from fieldjax.cli._evaluation import ADAPTED, PLAIN, TITLES, Z_SCORED, Study, answer
from fieldjax.cli._figures import MOST_CLASSES, MOST_FIELDS

_MOST_POINTS, _MOST_LINES = 2000, 1000
_CSS = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1d232a; background: white;
  max-width: 62rem; margin: 0 auto; padding: 1rem 1rem 3rem; overflow-wrap: anywhere }
h1 { font-size: 1.7rem; line-height: 1.2; margin-bottom: 0 }
h2 { font-size: 1.2rem; margin: 2.2rem 0 0; padding-top: 1rem; border-top: 1px solid #d8dde3 }
p { max-width: 46rem }
.answer { font-size: 1.15rem; background: #eef4fa; padding: .8rem 1rem; max-width: none }
.side { display: grid; gap: 1rem 2.5rem; align-items: start;
  grid-template-columns: repeat(auto-fit, minmax(min(22rem, 100%), 1fr)) }
figure { margin: 0; max-width: 30rem }
figcaption { font-weight: 600; text-align: center }
svg { width: 100%; height: auto }
.table { overflow: auto; max-height: 36rem }
table { border-collapse: collapse; width: 100%; font-size: .9rem; overflow-wrap: normal;
  font-variant-numeric: tabular-nums }
th, td { padding: .25rem .4rem; text-align: right; border-bottom: 1px solid #e6e9ed }
th:first-child { text-align: left }
td { white-space: nowrap }
tbody th { font-weight: 400; max-width: 9rem; overflow-wrap: break-word }
thead th { font-weight: 500; color: #59626d;
  position: sticky; top: 0; background: white; vertical-align: bottom }
@media (max-width: 30rem) { table { font-size: .75rem } th, td { padding: .25rem .2rem } }
@media print { .table { max-height: none } figure { break-inside: avoid } }
"""


def page(study: Study, figures: dict[str, Any], source: str) -> str:
    """The HTML for a thorough study, and the `figures` that `summarise` made of it."""
    held = f"{len(study.ids):,} fields. Whole fields" if study.ids else "no fields. Rows"
    question = "Does adapting help" if ADAPTED in study.predictions else "How well does it classify"
    title = escape(f"{question} on {source}?")
    return "\n".join(
        [
            '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{title}</title>\n<style>{_CSS}</style>\n<h1>{title}</h1>",
            _paragraph(
                f"{study.model}, of fieldjax {fieldjax.__version__}, on {len(study.y):,} rows with "
                f"{study.x.shape[1]:,} features, {len(study.classes):,} classes and {held} were "
                f"held out in {study.folds} folds, so no row is judged by a model that saw it."
            ),
            f'<p class="answer">{escape(answer(figures))}</p>',
            *_errors(study, figures),
            *_fields(figures),
            *_rows(study),
            *_classes(study, figures),
            *_kernels(study.kernels),
            "</html>\n",
        ]
    )


def _errors(study: Study, figures: dict[str, Any]) -> list[str]:
    error, intervals = figures["error"], figures["error_interval"]
    table = pd.DataFrame(
        {
            "error": _percent(pd.Series(error)),
            "95% interval": {
                k: f"{100 * low:.1f}–{high:.1%}" for k, (low, high) in intervals.items()
            },
            "balanced accuracy": _percent(pd.Series(figures["balanced_accuracy"])),
        }
    )
    notes = [f"The 95% intervals come from resampling {'fields' if study.ids else 'rows'}."]
    if 0 < len(study.ids) < 8:
        notes.append(f"With only {len(study.ids)} fields, they are rough.")
    if Z_SCORED in error:
        notes.append(
            "Z-scoring standardises each column within each field, and then classifies single "
            "rows. It needs every field to have about the same mix of classes."
        )
    if study.fallbacks:
        notes.append(
            f"In {study.fallbacks} of the {study.folds} folds, the model found that adapting did "
            "not help on its training fields, and classified rows one by one."
        )
    chart = _figure(_figures.errors(error, intervals))
    return _section("The error", " ".join(notes), chart, _table(table.rename(TITLES), "method"))


def _fields(figures: dict[str, Any]) -> list[str]:
    if not (fields := figures["fields"]):
        return []
    error = pd.DataFrame([row["error"] for row in fields], [row["field"] for row in fields])
    table = _percent(error).rename(columns=TITLES)
    table.insert(0, "rows", [row["rows"] for row in fields])
    if ADAPTED not in error:
        return _section("Each field", "The error on each field.", _table(table, "field"))
    gain = error[PLAIN] - error[ADAPTED]
    table.insert(0, "gain, points", [f"{100 * points:+.1f}" for points in gain])
    text = (
        f"Adapting helped {(gain > 0).sum():,} of the {len(gain):,} fields, harmed "
        f"{(gain < 0).sum():,}{' (in red)' * int(gain.min() < 0)} and left "
        f"{(gain == 0).sum():,} as they were. "
        f"{'Each dot is a field. ' * (len(gain) > MOST_FIELDS)}"
        "The table gives the errors, from the least gain to the most."
    )
    table = table.iloc[np.argsort(gain.to_numpy(), kind="stable")]
    chart = _figure(_figures.field_gains(error))
    return _section("Each field", text, chart, _table(table, "field"))


def _rows(study: Study) -> list[str]:
    some = np.random.default_rng(0).permutation(len(study.y))[:_MOST_POINTS]
    versions = {"As given": study.x[some]}
    if study.cleaned is not None:
        versions["With each field's style removed"] = study.cleaned[some]
    y = study.y[some]
    points = _projected(list(versions.values()), y)
    low, high = np.quantile(np.concatenate(points), [0.002, 0.998], axis=0)
    frame = np.stack([low, high]) + np.outer([-1, 1], 0.08 * (high - low) + 1e-3)
    text = (
        f"{'The rows' if len(y) == len(study.y) else f'A sample of {len(y):,} rows'}, coloured by "
        "true class, on the two axes that best separate the classes as given."
    )
    if study.cleaned is not None:
        text += " Both pictures have the same axes, and no row's own label was used to move it."
    charts = [
        _figure(_figures.rows(at, y, study.classes, frame), caption)
        for caption, at in zip(versions, points, strict=True)
    ]
    return _section("The rows", text, *charts)


def _projected(versions: list[np.ndarray], y: np.ndarray) -> list[np.ndarray]:
    """Each version of the rows on two discriminant axes of the first."""
    scaler = StandardScaler().fit(versions[0])
    versions = [np.pad(scaler.transform(x), ((0, 0), (0, 1))) for x in versions]  # two at least
    if versions[0].shape[1] > (kept := max(min(len(y) // 4, 50), 2)) and versions[0].any():
        versions = list(map(PCA(kept, random_state=0).fit(versions[0]).transform, versions))
    x = versions[0]
    means = pd.DataFrame(x).groupby(y).transform("mean").to_numpy()
    variances, axes = np.linalg.eigh((x - means).T @ (x - means) / len(x))
    white = axes / np.sqrt(variances + 0.05 * variances.mean() + 1e-9)
    # A little of the rows' own scatter supplies a second axis where there are two classes.
    _, axes = np.linalg.eigh(white.T @ (means.T @ means + 1e-3 * x.T @ x) @ white)
    return [x @ white @ axes[:, :-3:-1] for x in versions]


def _classes(study: Study, figures: dict[str, Any]) -> list[str]:
    method = ADAPTED if ADAPTED in study.predictions else PLAIN
    labels, sizes = study.predictions[method], np.bincount(study.y)
    wrong = labels != study.y
    involved = np.bincount(np.r_[study.y[wrong], labels[wrong]], minlength=len(sizes))
    shown = np.sort(np.argsort(-involved, kind="stable")[:MOST_CLASSES])
    counts = ((study.y == shown[:, None]) * 1.0 @ (labels[:, None] == shown)).astype(int)
    chart = _figures.confusion(counts, sizes[shown], [study.classes[k] for k in shown])
    recall = pd.DataFrame([row["recall"] for row in figures["classes"]], study.classes)
    table = _percent(recall).rename(columns=TITLES)
    table.insert(0, "rows", sizes)
    text = (
        f"The confusion matrix{' with adaptation' * (method == ADAPTED)}"
        f"{f', for the {len(shown)} classes most often confused' * (len(shown) < len(sizes))}, "
        "shaded by the share of the true class. The table gives each class's recall."
    )
    return _section("Each class", text, _figure(chart), _table(table, "class"))


def _kernels(learned: pd.DataFrame | None) -> list[str]:
    if learned is None:
        return []
    cues = learned.columns.difference(["prototypes", "narrowness", "a", "b", "rho"], sort=False)
    text, first = "From a model of all the rows.", learned[:MOST_FIELDS]
    charts = []
    if len(cues):
        text += " Each cue's column is its share of a typical distance under the class's kernel."
        charts.append(_figure(_figures.cue_shares(first[cues])))
    elif "narrowness" in learned:
        charts.append(_figure(_figures.narrowness(first.narrowness)))
    if "narrowness" in learned:
        text += (
            " Narrowness is the class's ρ over that of the median class. Classes that are alike "
            "here gained nothing from kernels of their own."
        )
    if charts and len(first) < len(learned):
        text += f" The figure has the first {len(first)} classes."
    table = learned.apply(lambda c: c if c.name == "prototypes" else c.map("{:.3g}".format))
    return _section("What each class learned", text, *charts, _table(table, "class"))


def _percent(shares: Any) -> Any:
    return shares.map("{:.1%}".format)


def _paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def _section(title: str, text: str, *parts: str) -> list[str]:
    return [f"<h2>{title}</h2>", _paragraph(text), '<div class="side">', *parts, "</div>"]


def _figure(svg: str, caption: str = "") -> str:
    return f"<figure>{caption and f'<figcaption>{escape(caption)}</figcaption>'}{svg}</figure>"


def _table(table: pd.DataFrame, corner: str) -> str:
    def cells(tag: str, values: Any) -> str:
        return "".join(f"<{tag}>{escape(str(value))}</{tag}>" for value in values)

    lines = [
        f"<tr>{cells('th', [name])}{cells('td', values)}</tr>"
        for name, *values in table[:_MOST_LINES].itertuples()
    ]
    more = len(table) - len(lines)
    rest = _paragraph(f"{more:,} more are left out. --json lists them all.") if more else ""
    head = f"<thead><tr>{cells('th', [corner, *table])}</tr></thead>"
    body = "\n".join(lines)
    return f'<div class="table" tabindex="0"><table>{head}<tbody>{body}</tbody></table>{rest}</div>'
