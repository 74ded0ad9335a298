"""What the training fields show to be usual, as the limits that a new field is held to.

A new field may have any mix of classes and any size. So the limits come from reference groups of
training rows: whole fields, their single classes, parts with a skewed mix, and a few rows.
"""

import dataclasses

import numpy as np

from fieldjax.checks._moments import Moments, batches, fit_units
from fieldjax.core._batches import Fields

FEW_ROWS = 5  # the fewest that say anything about a column

# A field that varies nearly as much as a whole one has most classes, and is held to tighter limits.
_LEVELS = np.array([0, 0.4, 0.7])  # of spread, as shares of that of a typical training field
_MOST_FIELDS, _MOST_CLASSES, _SAMPLE_CELLS = 32, 256, 2**19  # so that the cost is bounded
_PARTS = 64  # reference groups with a skewed mix, and as many of a few rows
_GAIN_MARGIN = 1.5
_SKEWED_QUANTILE = 0.95  # the most skewed parts are near single classes, which have their own say
_LEAST_GAIN = 0.04  # about that of a change of scale by a fifth, or of origin by 0.3 deviations
_NARROWER = 30  # than any reference group, in standard deviations
_NORMAL_REACH = 4  # the standard deviations that a column without heavy tails extends over


@dataclasses.dataclass(frozen=True)
class Profile:
    """The limits, for the measured columns that vary in training."""

    measured: np.ndarray  # the positions of the columns that are no indicators of a category
    columns: np.ndarray  # those of them that vary, which the arrays below describe
    mean: np.ndarray
    scale: np.ndarray
    low: np.ndarray
    high: np.ndarray
    levels: np.ndarray  # the least spread of a field at each level
    narrowest: np.ndarray  # [levels, columns], as a standard deviation
    tie_chance: np.ndarray  # [levels, columns], at most, that a row has its field's commonest value
    gain: np.ndarray  # [levels]: the most that a change of units may gain in a sound, long field
    row_gain: float  # and, times the number of rows, in a short one
    misfit: float  # the most that may remain after undoing a change of units
    least_spread: float  # likewise

    def level(self, spread: np.ndarray) -> np.ndarray:
        return (spread[:, None] >= self.levels[1:]).sum(1)

    @property
    def tails(self) -> np.ndarray:
        """How many times further than a normal column each one reaches, and at least 1."""
        reach = np.maximum(self.high - self.mean, self.mean - self.low) / self.scale
        return np.maximum(reach / _NORMAL_REACH, 1)


@np.errstate(all="ignore")
def fit_profile(
    x: np.ndarray, y: np.ndarray, fields: Fields, measured: np.ndarray
) -> Profile | None:
    """The profile of the columns at `measured`, or None where there is too little to go by."""
    low, high = (extreme.reduce(x)[measured].astype(float) for extreme in (np.fmin, np.fmax))
    varies = high - low > 1e-12 * np.abs(high)
    if len(x) < 4 * FEW_ROWS or not varies.any():
        return None
    columns, low, high = measured[varies], low[varies], high[varies]
    random = np.random.default_rng(0)
    sample = random.choice(len(x), min(len(x), max(_SAMPLE_CELLS // len(columns), 256)), False)
    cells = x[sample][:, columns].astype(float)
    overall, binary = Moments.of(cells[None]), ~((low < cells) & (cells < high)).any(0)
    mean = np.where(overall.count[0] > 0, overall.mean[0], low)
    # The sample may miss the few rows in which a sparse column varies.
    scale = np.fmax(np.sqrt(overall.variance[0]), (high - low) / np.sqrt(2 * len(x)))

    groups, kinds = _reference_groups(y, fields, len(columns), random)
    moments, ties = _summarise(x, groups, columns)
    units, whole, few = fit_units(moments, mean, scale), kinds == "whole", kinds == "few"
    levels = _LEVELS * np.nanmedian(np.append(units.spread[whole], 1))
    at_level = whole | ((units.spread >= levels[:, None]) & ~few)
    deviation = np.where(moments.count >= FEW_ROWS, np.sqrt(moments.variance), np.nan)
    never_stuck = binary | (deviation[whole] == 0).any(0)
    tie_chance = np.sqrt([ties[some].max(0) for some in at_level])
    gains, misfits = np.nan_to_num([units.gain, units.misfit], posinf=0)
    return Profile(
        *(measured, columns, mean, scale, low, high, levels),
        narrowest=np.array([np.fmin.reduce(deviation[some]) for some in at_level]) / _NARROWER,
        tie_chance=np.where(never_stuck, 1, tie_chance),
        gain=np.array([_usual_gain(gains[some], kinds[some], fields) for some in at_level]),
        row_gain=float(_GAIN_MARGIN * (moments.count.max(1) * gains)[few].max()),
        misfit=float(2 * misfits.max(initial=1)),
        least_spread=float(units.spread[units.spread > 0].min(initial=1) / _NARROWER),
    )


def _usual_gain(gains: np.ndarray, kinds: np.ndarray, fields: Fields) -> float:
    skewed = kinds == "skewed"
    return max(
        _GAIN_MARGIN * gains[~skewed].max(),
        np.quantile(np.append(gains[skewed], 0), _SKEWED_QUANTILE),
        _LEAST_GAIN + 2 / len(fields.ids) ** 2,  # a few fields understate how fields differ
    )


def _reference_groups(
    y: np.ndarray, fields: Fields, width: int, random: np.random.Generator
) -> tuple[list[np.ndarray], np.ndarray]:
    """The row numbers of each group, in random order, and its kind."""
    chosen = random.permutation(len(fields.ids))[:_MOST_FIELDS]
    most = int(np.clip(_SAMPLE_CELLS // (width * len(chosen)), 64, 512))
    members = [random.permutation(np.flatnonzero(fields.of_row == f)) for f in chosen]
    wholes = [rows[:most] for rows in members]
    groups, parts = [("whole", rows) for rows in wholes], []
    for rows in members:
        labels = y[rows]
        classes = random.permutation(np.unique(labels))[: _MOST_CLASSES // len(chosen)]
        parts += [("class", rows[labels == k][: most // min(len(classes), 4)]) for k in classes]
    for rows in (wholes * _PARTS)[:_PARTS]:
        classes, labels = np.unique(y[rows], return_inverse=True)
        shares = random.dirichlet(np.full(len(classes), 0.5))
        parts.append(("skewed", rows[random.random(len(rows)) < shares[labels] / shares.max()]))
        groups.append(("few", random.permutation(rows)[:FEW_ROWS]))
    groups += [(kind, rows) for kind, rows in parts if len(rows) >= FEW_ROWS]
    return [rows for _, rows in groups], np.array([kind for kind, _ in groups])


def _summarise(
    x: np.ndarray, groups: list[np.ndarray], columns: np.ndarray
) -> tuple[Moments, np.ndarray]:
    """Each group's moments, and the share of its neighbouring rows that tie in each column."""
    numbers, rows = np.arange(len(groups)), np.concatenate(groups)
    parts = Fields(numbers, np.repeat(numbers, [len(group) for group in groups]))
    found = np.empty((4, len(groups), len(columns)))
    for members, cells in batches(x, parts, columns, rows):
        moments = Moments.of(cells)
        ties = (cells[:, 1:] == cells[:, :-1]).sum(1) / (moments.count + 1)
        found[:, members] = moments.count, moments.mean, moments.variance, ties
    return Moments(*found[:3]), found[3]
