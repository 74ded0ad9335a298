"""Users' labels as class numbers, or an error that says where the fault is."""

from typing import Any

import numpy as np
import pandas as pd

from fieldjax.core._batches import Fields
from fieldjax.core._devices import spans_hosts
from fieldjax.core._limits import MOST_CLASSES, check_count
from fieldjax.sklearn._hosts import shared_numbers
from fieldjax.sklearn._validation import as_column
from fieldjax.tables._columns import row_name
from fieldjax.tables._ids import as_objects, as_weights, factorize, kind_of, places_among

_UNLABELLED = -1, "-1"  # as in scikit-learn's semi-supervised estimators, and in a file
_PLAINLY = 16  # a ratio of squared distances


def encode_labels(
    y: Any, x: np.ndarray, pools_hosts: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """`classes_`, and the class number of each row of `x`. The classes are those of all hosts."""
    if spans_hosts() and not pools_hosts:
        raise ValueError(
            "This estimator does not train across hosts. Fit it outside use_devices, or within "
            "use_devices(jax.local_devices())."
        )
    if y is None:
        raise ValueError("This classifier requires y to be passed, but the target y is None.")
    classes, codes = factorize(as_column(y, len(x), "y"), y, "y")
    if classes.dtype.kind == "f" and not np.isfinite(classes).all():
        raise ValueError(f"y has infinity in {row_name(y, np.isinf(classes)[codes].argmax())}.")
    if classes.dtype.kind == "f" and (classes % 1).any() and len(classes) > len(x) / 2:
        raise ValueError(
            "Unknown label type: continuous. y must hold classes, not measurements. "
            "For those, use FieldRegressor."
        )
    marks = _are_marks(classes)
    if marks.any() and _marks_unlabelled_rows(classes[~marks], x, codes, marks):
        raise _unlabelled(y, marks[codes])
    classes, codes = shared_numbers(classes, codes)
    check_count("classes", len(classes), MOST_CLASSES, "Does y hold ids? If not, merge classes.")
    if len(classes) < 2:
        raise ValueError(f"y holds one class only, {classes.tolist()[0]!r}. Two are needed.")
    return classes, codes


def _are_marks(labels: np.ndarray) -> np.ndarray:
    return np.array([label in _UNLABELLED for label in labels.tolist()], bool)


def _marks_unlabelled_rows(
    others: np.ndarray, x: np.ndarray, codes: np.ndarray, marks: np.ndarray
) -> bool:
    """Whether -1 does, beside the `others`. It is a class on a scale that runs to both sides."""
    numbers = pd.to_numeric(others.astype(object), errors="coerce").astype(float)
    if len(others) < 2 or (numbers < 0).any() or (numbers % 1 > 0).any():
        return False
    if sorted(numbers) != [0, 1]:
        return True
    # Of -1, 0 and 1, only the rows can tell: unlabelled ones centre where the labelled ones do.
    table = pd.DataFrame(x)
    groups = (table / table.std()).groupby(codes)
    means, sizes = groups.mean().dropna(axis=1).to_numpy(), groups.size().to_numpy()
    apart = np.sum(np.diff(means[~marks], axis=0) ** 2)
    off_centre = np.sum((means[marks] - np.average(means[~marks], 0, sizes[~marks])) ** 2)
    by_chance = means.shape[1] * np.sum(1 / sizes[~marks])
    return bool(apart > _PLAINLY * max(off_centre, by_chance))


def _unlabelled(y: Any, rows: np.ndarray) -> ValueError:
    return ValueError(
        f"y is -1 in {rows.sum():,} rows, such as {row_name(y, int(rows.argmax()))}, which marks "
        "them as unlabelled. Leave those rows out or, if -1 is a class, give it another name."
    )


def encode_known(known: Any, rows: int, classes: np.ndarray) -> np.ndarray:
    """Each row's class number, or -1 for None, NaN, blank text and a -1 that is no class."""
    if known is None:
        return np.full(rows, -1, np.int32)
    codes, distinct = pd.factorize(as_column(known, rows, "known"))
    labels = as_objects(distinct)
    places = places_among(labels, classes)
    for code in np.flatnonzero((places < 0) & ~_are_marks(labels)):
        if str(labels[code]).strip():
            raise ValueError(
                f"known has {labels[code]!r} in {row_name(known, (codes == code).argmax())}, which "
                f"is not a class of this model. Its classes start {classes[:5].tolist()}."
            )
    return np.append(places, -1).astype(np.int32)[codes]


def check_one_label(known: np.ndarray, fields: Fields, classes: np.ndarray) -> None:
    """For a model that gives all rows of a field one label."""
    field, label = np.unique(np.c_[fields.of_row, known][known >= 0], axis=0).T
    if len(twice := np.flatnonzero(field[1:] == field[:-1])):
        first, second = classes[label[twice[0] :][:2]].tolist()
        raise ValueError(
            f"known has both {first!r} and {second!r} in field "
            f"{fields.ids.tolist()[field[twice[0]]]!r}, but this model gives each field one label."
        )


def as_classes(y: Any, rows: int, classes: np.ndarray) -> np.ndarray:
    """True labels, spelled as a model's `classes` are. Those that it lacks stay as they are."""
    labels, codes = factorize(as_column(y, rows, "y"), y, "y")
    places = places_among(labels, classes)
    if (unlabelled := _are_marks(labels) & (places < 0)).any():
        raise _unlabelled(y, unlabelled[codes])
    kinds = ({kind_of(v) for v in each.tolist()} for each in (labels, classes))
    if (places < 0).all() and set.isdisjoint(*kinds):
        raise ValueError(
            f"y holds labels such as {labels.tolist()[0]!r}, which are of another type than this "
            f"model's classes, and match none. Its classes start {classes[:5].tolist()}."
        )
    if (places >= 0).all():
        return classes[places][codes]
    return np.where(places < 0, labels.astype(object), classes.astype(object)[places])[codes]


def accuracy(predicted: np.ndarray, y: Any, classes: np.ndarray, sample_weight: Any) -> float:
    right = predicted.astype(object) == as_classes(y, len(predicted), classes).astype(object)
    weights = None if sample_weight is None else as_weights(sample_weight, len(right))
    return float(np.average(right, weights=weights))


def hold_known_labels(labels: np.ndarray, known: np.ndarray) -> np.ndarray:
    return np.where(known >= 0, known, labels)


def hold_known_probabilities(p: np.ndarray, known: np.ndarray) -> np.ndarray:
    """`p` in float64, with rows that add up to 1, and with the known rows certain."""
    p, held = p.astype(np.float64), np.flatnonzero(known >= 0)
    p[held] = known[held, None] == np.arange(p.shape[1])
    p /= p.sum(1, keepdims=True)
    return p


def hold_known_sets(sets: np.ndarray, known: np.ndarray) -> np.ndarray:
    return np.where(known[:, None] >= 0, known[:, None] == np.arange(sets.shape[1]), sets)
