"""The figures in words. Users' own names are quoted, so that none reads as a part of a sentence."""

import statistics
from collections.abc import Iterable, Sequence

from fieldjax.core._wording import first_few
from fieldjax.evaluation._scores import Figures
from fieldjax.evaluation._study import (
    ADAPTED,
    COMMONEST,
    MEAN,
    PLAIN,
    STORED,
    TREES,
    UNORDERED,
    Z_SCORED,
)

SHARE = ".1%"  # the form of a classifier's errors
FEW_UNITS = 8  # from which resampling them gives a fair interval
_MOST_NAMED = 3  # of the classes, groups or columns in a sentence
_RIVALS = {
    COMMONEST: "Always answering the commonest class gives {error}, which is {rank} adapting.",
    MEAN: "Always answering the training mean gives {error}, which is {rank} adapting.",
    STORED: "The stored outputs as they are give {error}, which is {rank} adapting.",
    UNORDERED: "Without the rows' order, the model gives {error}, which is {rank} with it.",
    TREES: "Boosted trees on single rows give {error}, which is {rank} adapting.",
    Z_SCORED: "Z-scoring each group gives {error}, which is {rank} adapting.",
}


def verdict(figures: Figures) -> list[str]:
    """Paragraphs: the answer, and then what an average would hide."""
    parts = answer, _class_mix, _counted, _shared, _unfamiliar, _losses, columns, _coverage
    return [text for part in parts if (text := part(figures))]


def error_form(figures: Figures) -> str:
    if "classes" in figures:
        return SHARE
    return ",.0f" if 1e3 <= min(figures["error"].values()) < 1e7 else ".4g"


def units(figures: Figures) -> str:
    """What was held out and resampled."""
    if figures["level"] is not None:
        return f"whole values of {figures['level']!r}"
    return "whole groups" if figures["resampled"] == "fields" else "rows"


def answer(figures: Figures) -> str:
    """The result. It claims a difference only where the interval leaves out zero."""
    error, gains, form = figures["error"], figures["gain_over"], error_form(figures)
    name = "error" if form == SHARE else "mean absolute error"
    if PLAIN not in gains:
        method, *others = error
        low, high = figures["error_interval"][method]
        first = (
            f"The {name} is {error[method]:{form}} (95% interval: {low:{form}} to {high:{form}})."
        )
        rest = (_RIVALS[m].partition(",")[0].format(error=format(error[m], form)) for m in others)
        return " ".join([first, *(f"{sentence}." for sentence in rest)])

    mean, (low, high) = gains[PLAIN]["mean"], gains[PLAIN]["interval"]
    effect = _judged(gains[PLAIN], "helps", "does harm", "makes no clear difference")
    gain = f"{mean:{form}} (95% interval: {low:{form}} to {high:{form}})"
    if form == SHARE:
        gain = f"{100 * mean:.1f} points (95% interval: {100 * low:.1f} to {100 * high:.1f})"
        balanced = figures["balanced_accuracy"]
        if high >= 0 and round(balanced[ADAPTED], 3) < round(balanced[PLAIN], 3):
            effect += f" {'with' if low > 0 else 'to'} the error, but lowers balanced accuracy"
    ranks = "worse than", "better than", "not clearly different from"
    rivals = [
        text.format(error=format(error[rival], form), rank=_judged(gains[rival], *ranks))
        for rival, text in _RIVALS.items()
        if rival in gains
    ]
    first = f"Adapting {effect}: the {name} goes {_change(error, form)}, a gain of {gain}."
    groups = len(figures["fields"])
    is_rough = figures["resampled"] == "fields" and groups < FEW_UNITS
    caveat = [f"With only {groups} groups, even a large difference can be unclear."] * is_rough
    return " ".join([first, *caveat, *rivals])


def _judged(gain: Figures, ahead: str, behind: str, unclear: str) -> str:
    low, high = gain["interval"]
    return ahead if low > 0 else behind if high < 0 else unclear


def _change(by_method: Figures, form: str = SHARE) -> str:
    return f"from {by_method[PLAIN]:{form}} to {by_method[ADAPTED]:{form}}"


def _listed(texts: Iterable[str]) -> str:
    *others, last = texts
    return f"{', '.join(others)} and {last}" if others else last


def _named(names: Sequence[str]) -> str:
    shown = names if len(names) <= 2 * _MOST_NAMED else names[:_MOST_NAMED]
    more = [f"{len(names) - len(shown):,} more"] * (len(names) > len(shown))
    return _listed([*map(repr, shown), *more])


def _class_mix(figures: Figures) -> str:
    if not (names := figures.get("gains_from_class_mix")):
        return ""
    line = next(line for line in figures["fields"] if line["field"] == names[0])
    measures = {"balanced_accuracy": "balanced accuracy", "sensitivity": "sensitivity"}
    measures |= {"specificity": "specificity", "auc": "the AUC"}
    changes = [
        f"{title} {_change(line[name], '.3f' if name == 'auc' else SHARE)}"
        for name, title in measures.items()
        if line.get(name, {}).get(PLAIN) is not None
    ]
    return (
        f"In {'group' if len(names) == 1 else 'groups'} {_named(names)}, the gain comes from "
        "following the group's class mix (how common each class is there), and not from telling "
        f"its rows apart better. In {names[0]!r} the error goes {_change(line['error'])}, "
        f"{_listed(changes)}."
    )


def _counted(figures: Figures) -> str:
    if figures["counted"] == "rows":
        return ""
    return (
        "Each group has one label, so errors and recalls count groups. Where a method labels "
        "single rows, the group gets the commonest of their labels."
    )


def _shared(figures: Figures) -> str:
    rows, fields = figures["shared"]["rows"], figures["shared"]["fields"]
    fate = "stayed in one fold" if figures["folds"] else "were resampled as one"
    if not fields:
        return f"{rows:,} rows are copies of each other, and the copies {fate}." * bool(rows)
    names = first_few(
        " with ".join(map(repr, names[:_MOST_NAMED]))
        + f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
        for names in fields
    )
    return f"Groups that share rows {fate}: {names}. {rows:,} of their rows are copies."


def _unfamiliar(figures: Figures) -> str:
    if not (names := figures["unfamiliar"]):
        return ""
    return (
        f"predict would refuse {len(names):,} of the {len(figures['fields']):,} groups as far "
        f"outside those of training: {first_few(map(repr, names))}. They are scored all the same."
    )


def _losses(figures: Figures) -> str:
    harmed, balanced, sentences = figures.get("harmed"), figures.get("balanced_accuracy"), []
    if balanced:
        value = f"goes {_change(balanced)}" if harmed else f"is {next(iter(balanced.values())):.1%}"
        sentences.append(
            "A class's recall is the share of its rows that are labelled rightly. Balanced "
            f"accuracy, the mean recall, {value}."
        )
    if harmed and balanced and figures["counted"] == "rows":
        own = [line["balanced_accuracy"] for line in figures["fields"]]
        within = {method: statistics.fmean(line[method] for line in own) for method in balanced}
        sentences.append(f"Within a group, it goes {_change(within)} on average.")
    if harmed and balanced:
        recalls = {line["class"]: line["recall"] for line in figures["classes"]}
        sentences.append(
            _worse("recall over all groups falls", "classes", harmed["classes"], recalls, SHARE)
        )
    if harmed:
        errors = {line["field"]: line["error"] for line in figures["fields"]}
        sentences.append(
            _worse("error rises", "groups", harmed["fields"], errors, error_form(figures))
        )
    if harmed and balanced and figures["counted"] == "rows":
        sentences.append(_recall_in_groups(harmed["classes_in_fields"]))
    return " ".join(sentences)


def _worse(change: str, kind: str, names: list[str], values: Figures, form: str) -> str:
    if not names:
        return f"The {change} in none of the {len(values):,} {kind}."
    worst = [f"{name!r} {_change(values[name], form)}" for name in names[:_MOST_NAMED]]
    return (
        f"The {change} in {len(names):,} of the {len(values):,} {kind}"
        f"{', most of all' * (len(names) > len(worst))}: {', '.join(worst)}."
    )


def _recall_in_groups(falls: list[Figures]) -> str:
    if not falls:
        return "Within each group, none of the recalls falls by more than chance would explain."
    worst = [
        f"class {fall['class']!r} in group {fall['field']!r} {_change(fall['recall'])}"
        for fall in falls[:_MOST_NAMED]
    ]
    others = list(dict.fromkeys(fall["field"] for fall in falls[_MOST_NAMED:]))
    return f"Within a group, recall falls beyond chance for {_listed(worst)}." + (
        f" It also does for a class in {_listed(map(repr, others))}." if others else ""
    )


def columns(figures: Figures) -> str:
    """Which differ between groups, and whether the model relies on them."""
    if "column_shift" not in figures:
        return ""
    shift, lines = figures["column_shift"], figures["fields"]
    name = max(shift, key=shift.get)
    line = max(lines, key=lambda line: abs(line["column_shift"][name] or 0))
    far = line["column_shift"][name] or 0
    sentences = [
        f"Column {name!r} differs most between groups, once the "
        f"{'class' if 'classes' in figures else 'target'} is accounted for. In {line['field']!r} "
        f"it lies {abs(far):.1f} standard deviations {'above' if far > 0 else 'below'} the usual"
        f"{', and has only one value' * (name in line['constant_columns'])}."
    ]
    if found := figures.get("shifted_and_relied_on"):
        sentences.append(
            f"The model relies on {_named(found)}, which also "
            f"{'differs' if len(found) == 1 else 'differ'} between groups. Check that every group "
            f"measures and codes {'it' if len(found) == 1 else 'them'} alike."
        )
    elif found is not None:
        sentences.append(
            "None of the columns that the model relies on differs much between groups."
        )
    return " ".join(sentences)


def _coverage(figures: Figures) -> str:
    if "sets" in figures:
        return (
            "A prediction set lists the classes that a row may have. Those for {target:.0%} "
            "coverage hold the true class in {coverage:.1%} of a group's rows on average, and in "
            "{least_coverage:.1%} of the worst group's. They have {size:.2f} classes on average."
        ).format(**figures["sets"])
    if "intervals" in figures:
        return (
            "Intervals for {target:.0%} coverage hold the target in {coverage:.1%} of a group's "
            "rows on average, and in {least_coverage:.1%} of the worst group's. Their mean width "
            "is {width:{form}}."
        ).format(**figures["intervals"], form=error_form(figures))
    return ""
