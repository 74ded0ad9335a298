"""The figures in words, and as tables of text."""

import textwrap
from typing import Any

from fieldjax.core._wording import first_few
from fieldjax.evaluation._study import ADAPTED, PLAIN, TITLES, TREES, UNORDERED, Z_SCORED

SHARE = ".1%"  # the form of a classifier's errors
_MOST_NAMED = 3  # of the classes or fields that lose
_RIVALS = {
    UNORDERED: "Without the rows' order, the model gives {error}, which is {rank} with it.",
    TREES: "Boosted trees on single rows give {error}, which is {rank} adapting.",
    Z_SCORED: "Z-scoring each field gives {error}, which is {rank} adapting.",
}


def verdict(figures: dict[str, Any]) -> list[str]:
    """Paragraphs: the answer, and then what an average would hide."""
    parts = answer, _counted, shared, unfamiliar, _balance, _sets
    return [text for part in parts if (text := part(figures))]


def answer(figures: dict[str, Any]) -> str:
    """The result in words. It claims a difference only where the interval leaves out zero."""
    error, gains = figures["error"], figures["gain_over"]
    if not gains:
        (method,) = error
        low, high = figures["error_interval"][method]
        return f"The error is {error[method]:.1%} (95% interval: {low:.1%} to {high:.1%})."

    low, high = (100 * end for end in gains[PLAIN]["interval"])
    effect = judged(gains[PLAIN], "helps", "does harm", "makes no clear difference")
    if high >= 0 and _balanced_gain(figures) < 0:
        effect += f" {'with' if low > 0 else 'to'} the error, but lowers balanced accuracy"
    sentences = [
        f"Adapting {effect}: the error goes from {error[PLAIN]:.1%} to {error[ADAPTED]:.1%}, a "
        f"gain of {100 * gains[PLAIN]['mean']:.1f} points (95% interval: {low:.1f} to {high:.1f})."
    ]
    return " ".join([*sentences, *rivals(figures, SHARE)])


def judged(gain: dict[str, Any], ahead: str, behind: str, unclear: str) -> str:
    low, high = gain["interval"]
    return ahead if low > 0 else behind if high < 0 else unclear


def rivals(figures: dict[str, Any], form: str) -> list[str]:
    """A sentence on each, with its error in this `form`."""
    gains, ranks = figures["gain_over"], ("worse than", "better than", "not clearly different from")
    return [
        text.format(error=format(figures["error"][rival], form), rank=judged(gains[rival], *ranks))
        for rival, text in _RIVALS.items()
        if rival in gains
    ]


def _counted(figures: dict[str, Any]) -> str:
    if figures["counted"] == "rows":
        return ""
    return (
        "Each field has one label, so errors and recalls count fields. Where a method labels "
        "single rows, the field gets the commonest of their labels."
    )


def shared(figures: dict[str, Any]) -> str:
    rows, fields = figures["shared"]["rows"], figures["shared"]["fields"]
    fate = "stayed in one fold" if figures["folds"] else "were resampled as one"
    if not fields:
        return f"{rows:,} rows are copies of each other, and the copies {fate}." * bool(rows)
    names = first_few(
        " with ".join(map(repr, names[:_MOST_NAMED])) + _more(names) for names in fields
    )
    return f"Fields that share rows {fate}: {names}. {rows:,} of their rows are copies."


def _more(names: list[str]) -> str:
    return f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)


def unfamiliar(figures: dict[str, Any]) -> str:
    if not (names := figures["unfamiliar"]):
        return ""
    return (
        f"predict would refuse {len(names):,} of the {len(figures['fields']):,} fields as far "
        f"outside those of training: {first_few(map(repr, names))}. They are scored all the same."
    )


def _balanced_gain(figures: dict[str, Any]) -> float:
    """As far as the verdict's one decimal shows it."""
    balanced = figures["balanced_accuracy"]
    return round(balanced[ADAPTED], 3) - round(balanced[PLAIN], 3)


def _balance(figures: dict[str, Any]) -> str:
    balanced = figures["balanced_accuracy"]
    if "harmed" not in figures:
        return f"Balanced accuracy is {next(iter(balanced.values())):.1%}."
    return (
        f"Balanced accuracy goes from {balanced[PLAIN]:.1%} to {balanced[ADAPTED]:.1%}. "
        f"{losses(figures, 'classes', 'class', 'recall', 'falls')} "
        f"{losses(figures, 'fields', 'field', 'error', 'rises')}"
    )


def losses(
    figures: dict[str, Any], plural: str, kind: str, measure: str, change: str, form: str = SHARE
) -> str:
    harmed, shares = figures["harmed"][plural], {row[kind]: row[measure] for row in figures[plural]}
    if not harmed:
        return f"The {measure} {change} for no {kind}."
    worst = [
        f"{name!r} from {shares[name][PLAIN]:{form}} to {shares[name][ADAPTED]:{form}}"
        for name in harmed[:_MOST_NAMED]
    ]
    return (
        f"The {measure} {change} for {len(harmed):,} of {len(shares):,} {plural}"
        f"{', most of all' * (len(harmed) > len(worst))}: {', '.join(worst)}."
    )


def _sets(figures: dict[str, Any]) -> str:
    if "sets" not in figures:
        return ""
    return (
        "Prediction sets for {target:.0%} coverage hold the true class in {coverage:.1%} of a "
        "field's rows on average, and in {least_coverage:.1%} of the worst field's. They have "
        "{size:.2f} classes on average."
    ).format(**figures["sets"])


def _title(figures: dict[str, Any]) -> str:
    """What was judged, and how."""
    subject = f"{figures['model']} on {figures['rows']} rows"
    if not figures["folds"]:
        return f"A fitted {subject}."
    return f"{subject}, with {units(figures)} held out in {figures['folds']} folds."


def units(figures: dict[str, Any]) -> str:
    """What was held out and resampled."""
    if figures["level"] is not None:
        return f"whole values of {figures['level']!r}"
    return "whole fields" if figures["resampled"] == "fields" else "rows"


def as_text(figures: dict[str, Any]) -> str:
    """The figures as tables of percentages, and the verdict."""
    overall = [(name.replace("_", " "), figures[name]) for name in ("error", "balanced_accuracy")]
    tables = {
        "overall": overall,
        "error by field": [(row["field"], row["error"]) for row in figures["fields"]],
        "recall by class": [(row["class"], row["recall"]) for row in figures["classes"]],
    }
    return laid_out(figures, tables, verdict(figures), ".2%")


def laid_out(figures: dict[str, Any], tables: dict[str, list], texts: list[str], form: str) -> str:
    shown = [_table(title, rows, form) for title, rows in tables.items() if rows]
    paragraphs = [textwrap.fill(text, 80, break_on_hyphens=False) for text in texts]
    return "\n\n".join([_title(figures), *shown, *paragraphs])


def _table(title: str, rows: list[tuple[str, dict[str, float]]], form: str) -> str:
    names = [name if name.isprintable() else repr(name) for name, _ in rows]
    width = max(len("balanced accuracy"), *map(len, names))
    lines = [f"{title:{width}}" + "".join(f"   {TITLES[method]}" for method in rows[0][1])]
    for name, (_, shares) in zip(names, rows, strict=True):
        cells = (f"   {share:{len(TITLES[method])}{form}}" for method, share in shares.items())
        lines.append(f"{name:{width}}{''.join(cells)}")
    return "\n".join(lines)
