"""Finds what is wrong with each new field. Distances are in `TrainingRange.reach`."""

import dataclasses
from typing import NamedTuple

import numpy as np

from fieldjax.checks._conversion import change_of_units, show_no_change
from fieldjax.checks._mix_ups import standardised, swapped
from fieldjax.checks._moments import FEW_ROWS, ColumnMoments
from fieldjax.checks._range import FAR, STRAYS, Comparison, TrainingRange
from fieldjax.checks._wild import are_codes

# A source's own style may move related columns far together. A mistake moves few, or further.
_FEW_COLUMNS, _VERY_FAR = 2, 8
_MANY = 1 / 3  # of a field's rows or columns: more than it can do without


@dataclasses.dataclass(frozen=True)
class Faults:
    """What is wrong with each field. Columns count along `TrainingRange.columns`."""

    factor: np.ndarray  # [fields]: it holds factor · x + offset in place of x
    offset: np.ndarray
    stuck: np.ndarray  # [fields, columns]: at one value
    far: np.ndarray  # [fields, columns]: far outside the training range or scale
    wild: np.ndarray  # [3, cells]: the field, row and column of each other wild cell
    # [fields]: the grounds for a refusal.
    swapped: np.ndarray
    standardised: np.ndarray
    unexplained: np.ndarray

    @property
    def rescaled(self) -> np.ndarray:
        return (self.factor != 1) | (self.offset != 0)

    @property
    def refused(self) -> np.ndarray:
        return self.swapped | self.standardised | self.unexplained

    @property
    def wild_columns(self) -> np.ndarray:
        columns = np.zeros_like(self.far)
        columns[self.wild[0], self.wild[2]] = True
        return columns

    @property
    def found(self) -> np.ndarray:
        """Whether each field has any fault."""
        return self.rescaled | (self.stuck | self.far | self.wild_columns).any(1)


class _Survey(NamedTuple):
    wild: np.ndarray  # [rows, columns]
    lost: np.ndarray  # [rows]: far out in most columns
    astray: np.ndarray  # [fields, columns]: far out in many rows
    given: ColumnMoments  # of the fields, with all their cells
    seen: Comparison  # of the fields, with wild cells only in the columns that are astray


@np.errstate(all="ignore")
def find_faults(usual: TrainingRange, x: np.ndarray, field: np.ndarray | None) -> Faults | None:
    """None if there are none. `field` numbers the rows' fields from 0, or they go together."""
    spare = 0 if field is None else _MANY  # without a field, no row can lean on the others
    field = np.zeros(len(x), int) if field is None else field
    if len(x) < FEW_ROWS:  # a short cut for the rows of a stream
        cells = x[:, usual.columns]
        if not _are_outside(usual, cells).any() and show_no_change(usual, cells):
            return None
    cells, codes = _without_codes(usual, x)
    sizes = np.bincount(field)
    survey = _survey(usual, cells, field, len(sizes))

    pairs, scaled = _mix_ups(usual, survey)
    mixed_up = pairs.any(1) | scaled
    judged = ~mixed_up & ~_are_divided(usual, cells, field, survey.lost)
    factor, offset, gross = change_of_units(usual, survey.seen, judged)
    if (factor != 1).any() or offset.any():
        cells = (cells - offset[field, None]) / factor[field, None]
        survey = _survey(usual, cells, field, len(sizes))

    moments, lost = survey.seen.moments, np.bincount(field, survey.lost) > spare * sizes
    flat, far = _faulty_columns(survey, lost)
    lost |= far.sum(1) > max(_FEW_COLUMNS, _MANY * far.shape[1])
    far |= pairs | ((scaled | gross)[:, None] & (moments.count > 0))
    stuck = (flat | far) & (moments.variance == 0) & (moments.count >= FEW_ROWS) & ~pairs
    row, column = np.nonzero(survey.wild | codes)
    apart = codes[row, column] | ~(flat | far)[field[row], column]
    wild = np.array([field[row], row, column])[:, apart]
    grounds = np.array([pairs.any(1), scaled, (lost | gross) & ~mixed_up])
    faults = Faults(factor, offset, stuck, (flat | far) & ~stuck, wild, *grounds)
    return faults if faults.found.any() else None


def swapped_columns(usual: TrainingRange, x: np.ndarray) -> np.ndarray:
    """The positions in `x` of columns that have plainly changed places, if any."""
    with np.errstate(all="ignore"):
        moments = ColumnMoments.of(_without_codes(usual, x)[0], np.zeros(len(x), int), 1)
        return usual.columns[swapped(usual, usual.compare(moments))[0]]


def _are_outside(usual: TrainingRange, cells: np.ndarray) -> np.ndarray:
    return _are_beyond(cells, usual.low - usual.scale, usual.high + usual.scale)


@np.errstate(over="ignore")
def _are_beyond(cells: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The limits take the cells' type, or NumPy would convert every cell."""
    return (cells < low.astype(cells.dtype)) | (cells > high.astype(cells.dtype))


def _without_codes(usual: TrainingRange, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The checked columns with NaN for each code, such as -999, and where those were."""
    cells = x if len(usual.columns) == x.shape[1] else x[:, usual.columns]
    codes = _are_outside(usual, cells)
    if codes.any():
        codes[codes] = are_codes(cells[codes])
        cells = np.where(codes, np.nan, cells) if codes.any() else cells
    return cells, codes


def _survey(usual: TrainingRange, cells: np.ndarray, field: np.ndarray, fields: int) -> _Survey:
    def beyond(distance: np.ndarray) -> np.ndarray:
        return _are_beyond(cells, usual.mean - distance, usual.mean + distance)

    moments, far = ColumnMoments.of(cells, field, fields), beyond(FAR * usual.reach)
    if not far.any():
        return _Survey(
            far, far[:, 0], np.zeros(moments.count.shape, bool), moments, usual.compare(moments)
        )
    lost = 2 * far.sum(1) > (~np.isnan(cells)).sum(1).clip(far.shape[1] / 2)
    wild = beyond(usual.wild) | (far & lost[:, None])
    counts = np.array([np.bincount(field[rows], minlength=fields) for rows in far.T]).T
    astray = counts > _MANY * moments.count
    sound = (
        ColumnMoments.of(np.where(wild, np.nan, cells), field, fields) if wild.any() else moments
    )
    return _Survey(wild, lost, astray, moments, usual.compare(moments.where(astray, sound)))


def _mix_ups(usual: TrainingRange, survey: _Survey) -> tuple[np.ndarray, np.ndarray]:
    """Such mistakes are often made to a whole table, and then show best in all its rows."""
    pairs, scaled = swapped(usual, survey.seen), standardised(usual, survey.given)
    if len(pairs) == 1:
        return pairs, scaled
    pooled = usual.compare(survey.seen.moments.pooled())
    return pairs | swapped(usual, pooled), scaled | standardised(usual, survey.given.pooled())


def _are_divided(
    usual: TrainingRange, cells: np.ndarray, field: np.ndarray, lost: np.ndarray
) -> np.ndarray:
    """Whether each field has `lost` rows and sound ones, which no one change of units suits."""
    sound = ~((cells < usual.low) | (cells > usual.high)).any(1) if lost.any() else lost
    both = np.minimum(np.bincount(field, lost), np.bincount(field, sound))
    return both > STRAYS * np.bincount(field)


def _faulty_columns(survey: _Survey, lost: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The flat columns, and the far ones. In a `lost` field, all that are out of range are far."""
    moments, distance, flat = survey.seen
    flat = flat & (2 * flat.sum(1, keepdims=True) < flat.shape[1])  # or its rows are copies of one
    plain = ((distance > 1).sum(1, keepdims=True) <= _FEW_COLUMNS) | (distance > _VERY_FAR)
    far = (survey.astray & plain) | (lost[:, None] & (distance > 1))
    return flat, far & (moments.count >= FEW_ROWS)
