"""The figures as tables of text, which the terminal and the report share."""

import textwrap
from collections.abc import Iterator

import pandas as pd

from fieldjax.evaluation._scores import Figures
from fieldjax.evaluation._study import TITLES
from fieldjax.evaluation._verdict import error_form, units, verdict

# Each figure's title, and its form where that is not the error's.
MEASURES = {
    "error": ("error", None),
    "root_mean_square_error": ("root mean square error", None),
    "bias": ("bias", None),
    "balanced_accuracy": ("balanced accuracy", None),
    "sensitivity": ("sensitivity", None),
    "specificity": ("specificity", None),
    "positive_predictive_value": ("positive predictive value", None),
    "negative_predictive_value": ("negative predictive value", None),
    "auc": ("AUC", ".3f"),
    "log_loss": ("log loss", ".3f"),
    "calibration_error": ("calibration error", None),
}
MOST_COLUMNS = 20


def written(value: float | None, form: str) -> str:
    return "n/a" if value is None or pd.isna(value) else format(value, form)


def overall(figures: Figures, form: str, *, intervals: bool = False) -> pd.DataFrame:
    """[figures, methods]. With `intervals`, a cell has its own on a second line."""
    lines = {}
    for name in filter(figures.__contains__, MEASURES):
        title, own_form = MEASURES[name]
        title = "mean absolute error" if name == "error" and "classes" not in figures else title
        cells = {m: written(figures[name].get(m), own_form or form) for m in figures["error"]}
        for method, ends in figures.get(f"{name}_interval", {}).items() if intervals else ():
            low, high = (written(end, own_form or form).rstrip("%") for end in ends)
            cells[method] += f"\n{low} to {high}" * (ends[0] is not None)
        lines[title] = cells
    return pd.DataFrame(lines).T.rename(columns=TITLES)


def numbers_by(figures: Figures, plural: str, name: str) -> pd.DataFrame:
    """[fields or classes, methods] of one figure."""
    lines, kind = figures[plural], {"fields": "field", "classes": "class"}[plural]
    return pd.DataFrame([line[name] for line in lines], [line[kind] for line in lines], dtype=float)


def each(figures: Figures, plural: str, name: str, form: str) -> pd.DataFrame:
    """`numbers_by`, written out."""
    form = MEASURES.get(name, (name, None))[1] or form
    return numbers_by(figures, plural, name).map(written, form=form).rename(columns=TITLES)


def leading_columns(figures: Figures) -> pd.DataFrame:
    """The columns that lead in `shift` or in `importance`, the most shifted first."""
    names = [name for name in ("shift", "importance") if f"column_{name}" in figures]
    table = pd.DataFrame({name: figures[f"column_{name}"] for name in names})
    if table.empty:
        return table
    leading = table.rank(ascending=False, method="first").min(axis=1).nsmallest(MOST_COLUMNS).index
    return table.loc[leading].sort_values(names[0], ascending=False, kind="stable")


def column_table(figures: Figures) -> pd.DataFrame:
    forms = {"shift": ".2f", "importance": f"z{error_form(figures)}"}
    table = leading_columns(figures)
    return pd.DataFrame({name: table[name].map(f"{{:{forms[name]}}}".format) for name in table})


def curves(figures: Figures, form: str) -> Iterator[tuple[str, pd.DataFrame]]:
    for name, title in ("rows", "rows in a group"), ("known", "known rows in a group"):
        if points := figures.get(f"error_by_{name}"):
            errors = {str(point[name]): written(point["error"], form) for point in points}
            yield title, pd.DataFrame({"error": errors})


def as_text(figures: Figures) -> str:
    """The tables, and then the verdict."""
    form = ".2%" if "classes" in figures else error_form(figures)
    tables = {"overall": overall(figures, form)}
    for name in filter(figures["fields"][0].__contains__, MEASURES) if figures["fields"] else ():
        if name != "balanced_accuracy":
            tables[f"{MEASURES[name][0]} by group"] = each(figures, "fields", name, form)
    if "classes" in figures:
        tables["recall by class"] = each(figures, "classes", "recall", form)
    tables |= {"column": column_table(figures), **dict(curves(figures, form))}
    shown = [_laid_out(title, table) for title, table in tables.items() if len(table)]
    paragraphs = [textwrap.fill(text, 80, break_on_hyphens=False) for text in verdict(figures)]
    return "\n\n".join([_title(figures), *shown, *paragraphs])


def _title(figures: Figures) -> str:
    """What was judged, and how."""
    subject = f"{figures['model']} on {figures['rows']} rows"
    positive = f" The positive class is {figures.get('positive')!r}." * ("positive" in figures)
    if not figures["folds"]:
        return f"A fitted {subject}.{positive}"
    return f"{subject}, with {units(figures)} held out in {figures['folds']} folds.{positive}"


def _laid_out(title: str, table: pd.DataFrame) -> str:
    """A header of two words takes two lines, so that six methods fit in a terminal."""
    names = [name if name.isprintable() else repr(name) for name in table.index]
    headers = [header.rpartition(" ")[::2] for header in table]
    lines = [("", *(first for first, _ in headers)), (title, *(last for _, last in headers))]
    lines += [(name, *cells) for name, cells in zip(names, table.to_numpy(), strict=True)]
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    texts = [
        name.ljust(first)
        + "".join(cell.rjust(w + 2) for cell, w in zip(cells, widths, strict=True))
        for name, *cells in lines
    ]
    return "\n".join(text for text in texts if text.strip())
