"""Stored outputs of a user's own model, which the estimators take as `evidence`."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, special

from fieldjax.core._wording import first_few
from fieldjax.tables._columns import row_name
from fieldjax.tables._frames import as_pandas

_ROUNDING = 0.005  # of each probability in a file, at two decimals
_EXACT = 1e-4
_TELLING_ROWS = 20  # from which logits do not all fall between 0 and 1 by chance
_MISORDERED = 0.3  # the gain in accuracy from another order of the columns that gives them away


def as_predictions(evidence: Any, rows: int) -> np.ndarray:
    """A regressor's stored predictions [rows]."""
    values = _as_numbers(evidence, rows)
    if values.shape[1] != 1:
        raise ValueError(f"evidence must be one prediction for each row, not {values.shape[1]}.")
    _check_cells(np.isfinite(values), values, evidence)
    return values[:, 0]


def as_log_probabilities(
    evidence: Any, rows: int, classes: np.ndarray, were_logs: bool | None = None
) -> tuple[np.ndarray, bool]:
    """A classifier's stored outputs as log probabilities [rows, classes], and if they were logs.

    Args:
      evidence: probabilities, percentages, log probabilities or logits. Two classes may share one
        column, which is that of the second unless its name says otherwise.
      rows: how many there must be.
      classes: the labels, to which named columns are matched.
      were_logs: what this function found in training, for rows that are too few to tell.
    """
    evidence = as_pandas(evidence)
    values = _as_numbers(evidence, rows)
    _check_cells(values < np.inf, values, evidence)
    names = _column_names(evidence)
    if values.shape[1] == 1 and len(classes) == 2:
        values = _both_columns(values[:, 0], were_logs)
        values = values[:, ::-1] if names and _ends_with(names[0], classes) == 0 else values
        names = None
    places = _match_columns(names, classes) if names else np.arange(values.shape[1])

    are_logs = not _are_probabilities(values, were_logs)
    is_possible = values > (-np.inf if are_logs else 0)
    _check_cells(is_possible.max(1, keepdims=True), values, evidence)
    logs = values if are_logs else np.log(values + 1e-30)
    is_whole = not are_logs or np.allclose(special.logsumexp(logs, 1), 0, atol=0.02)
    if len(places) != len(classes) and not (names and is_whole):  # else its model lacks a class
        raise ValueError(
            f"evidence has {len(places)} columns, and needs one for each of the {len(classes)} "
            f"classes: {first_few(map(repr, classes.tolist()))}."
        )
    found = np.full((rows, len(classes)), -np.inf, np.float32)
    found[:, places] = special.log_softmax(logs, 1)
    return found, are_logs


def check_column_order(log_p: np.ndarray, y: np.ndarray, classes: np.ndarray) -> None:
    """Refuses columns that plainly stand for other classes than their places or names say."""
    counts = np.zeros((len(classes), len(classes)))
    np.add.at(counts, (log_p.argmax(1), y), 1)
    recalls = counts / counts.sum(0)
    _, best = optimize.linear_sum_assignment(recalls, maximize=True)
    gain = (recalls[np.arange(len(best)), best].sum() - recalls.trace()) / len(best)
    if gain > _MISORDERED + 2 / np.sqrt(len(y)):
        raise ValueError(
            f"The columns of evidence should be those of {first_few(map(repr, classes.tolist()))}, "
            f"but they fit y far better as {first_few(map(repr, classes[best].tolist()))}. "
            "Give a frame whose columns are named after their classes."
        )


def _as_numbers(evidence: Any, rows: int) -> np.ndarray:
    try:
        values = pd.DataFrame(as_pandas(evidence)).to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"evidence must be a table of numbers ({error}).") from None
    if len(values) != rows:
        raise ValueError(f"evidence has {len(values):,} rows, and X has {rows:,}.")
    return values


def _check_cells(is_usable: np.ndarray, values: np.ndarray, evidence: Any) -> None:
    if not is_usable.all():
        row, column = np.argwhere(~is_usable)[0]
        raise ValueError(
            f"evidence has {values[row, column]} in {row_name(evidence, row)}. "
            "Every row needs the model's outputs."
        )


def _column_names(evidence: Any) -> list[Any] | None:
    """None if the columns are only counted."""
    columns = pd.DataFrame(evidence).columns if hasattr(evidence, "iloc") else pd.RangeIndex(0)
    return None if isinstance(columns, pd.RangeIndex) else columns.tolist()


def _both_columns(values: np.ndarray, were_logs: bool | None) -> np.ndarray:
    """From the probability of the second class, or its log odds."""
    in_range = ((values >= 0) & (values <= 1)).all()
    if in_range and (not were_logs or len(values) >= _TELLING_ROWS):
        return np.c_[1 - values, values]
    if not were_logs and (were_logs is False or np.ptp(np.sign(values)) < 2):
        raise ValueError(
            "A single column of evidence must hold the second class's probability, from 0 to 1, or "
            f"its log odds, as in training. This one runs from {values.min():g} to "
            f"{values.max():g}. Give a column for each class."
        )
    return special.log_expit(np.c_[-values, values])


def _are_probabilities(values: np.ndarray, were_logs: bool | None) -> bool:
    if (values < 0).any():
        return False
    is_telling = not were_logs or len(values) >= _TELLING_ROWS
    tolerance = min(_ROUNDING * (values.shape[1] + 1), 0.2) if is_telling else _EXACT
    if any(abs(values.sum(1) / whole - 1).max() <= tolerance for whole in (1, 100)):
        return True
    if is_telling and values.max() <= 1:
        row = abs(values.sum(1) - 1).argmax()
        raise ValueError(
            f"evidence lies between 0 and 1, but row {row} sums to {values[row].sum():.3g}. Give "
            "probabilities that sum to 1 over all classes, or their logs, or logits."
        )
    return False


def _plain(label: Any) -> str:
    return str(label).removesuffix(".0").lower()


def _ends_with(name: Any, classes: np.ndarray) -> int | None:
    """The class that is the last word of `name`, as in p_yes."""
    words = re.split(r"[\W_]+", _plain(name).strip(")]"))
    return next((k for k, label in enumerate(classes) if _plain(label) == words[-1]), None)


def _shared_length(texts: Sequence[str]) -> int:
    """Of the start that all have."""
    letters = zip(*texts, strict=False)
    return len(list(itertools.takewhile(lambda each: len(set(each)) == 1, letters)))


def _match_columns(names: Sequence[Any], classes: np.ndarray) -> np.ndarray:
    """The class of each column. The names may share a start and an end, as p(a) and p(b) do."""
    for spell in str, _plain:
        places = {spell(label): k for k, label in enumerate(classes.tolist())}
        texts = [spell(name) for name in names]
        starts, ends = _shared_length(texts), _shared_length([text[::-1] for text in texts])
        for start, end in itertools.product(range(starts + 1), range(ends + 1)):
            found = [places.get(text[start : len(text) - end]) for text in texts]
            if None not in found and len(set(found)) == len(found):
                return np.array(found)
    raise ValueError(
        f"The columns of evidence, {first_few(map(repr, names))}, must each be named after one of "
        f"the classes, {first_few(map(repr, classes.tolist()))}. They may share a prefix."
    )
