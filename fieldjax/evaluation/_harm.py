"""What adapting changed within each group, beyond the group's error."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from fieldjax.evaluation._study import ADAPTED, PLAIN, Study

_CHANCE = 0.05
_LEAST_CHANGED = 5  # rows. No split of fewer is beyond chance.
_OWN_SHARE = 1 / 3  # of a gain, that must remain once a group's classes count alike


def balanced_by_field(study: Study, right: pd.DataFrame) -> pd.DataFrame:
    """[fields, methods]: the mean recall of the classes that each field has."""
    return right.groupby([study.field, study.y]).mean().groupby(level=0).mean()


def recall_falls(study: Study) -> list[dict[str, Any]]:
    """The classes within groups whose recall falls beyond chance, the surest first.

    Many pairs of a group and a class are tested, so the rate of false discoveries is controlled.
    """
    right = 1 - study.wrong[[PLAIN, ADAPTED]]
    cells = _changes(right).groupby([study.field, study.y]).sum()
    cells = cells[cells.lost + cells.gained >= _LEAST_CHANGED]
    if study.counts_fields or cells.empty:
        return []
    chances = pd.Series(
        stats.false_discovery_control(_sign_test(cells.lost, cells.gained)), cells.index
    )
    by_cell = right.groupby([study.field, study.y])
    recall, sizes = by_cell.mean(), by_cell.size()
    return [
        {
            "field": study.ids[field],
            "class": study.classes[k],
            "rows": int(sizes[field, k]),
            "recall": recall.loc[field, k].to_dict(),
        }
        for field, k in chances[chances < _CHANCE].sort_values(kind="stable").index
    ]


def gains_from_class_mix(study: Study) -> list[str]:
    """The groups whose error falls because answers follow their class mix, the greatest fall first.

    Little of such a gain is left if only the group's own classes compete, and each counts alike.
    """
    right = 1 - study.wrong[[PLAIN, ADAPTED]]
    changes, means = _changes(right).groupby(study.field).sum(), right.groupby(study.field).mean()
    gain, is_clear = (
        means[ADAPTED] - means[PLAIN],
        _sign_test(changes.gained, changes.lost) < _CHANCE,
    )

    if right.columns.isin(study.probabilities).all():
        has_class = np.zeros((len(study.ids), len(study.classes)), bool)
        has_class[study.field, study.y] = True
        among_own = {m: np.where(has_class[study.field], study.probabilities[m], -1) for m in right}
        right = pd.DataFrame({m: p.argmax(1) == study.y for m, p in among_own.items()})
    balanced = balanced_by_field(study, right)
    is_from_mix = is_clear & (balanced[ADAPTED] - balanced[PLAIN] < _OWN_SHARE * gain)
    found = gain[is_from_mix & (not study.counts_fields)].sort_values(
        ascending=False, kind="stable"
    )
    return [study.ids[field] for field in found.index]


def _changes(right: pd.DataFrame) -> pd.DataFrame:
    """Which rows adapting `lost` and which it `gained`."""
    before, after = right[PLAIN], right[ADAPTED]
    return pd.DataFrame({"lost": before > after, "gained": after > before})


def _sign_test(more: pd.Series, fewer: pd.Series) -> np.ndarray:
    """The chance of a split as uneven as this, if each row is as likely to go either way."""
    return stats.binom.sf(more - 1, more + fewer, 0.5)
