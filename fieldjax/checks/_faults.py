"""Finds what is wrong with each new field, and repairs what can be repaired."""

import dataclasses

import numpy as np

from fieldjax.checks._moments import BATCH_CELLS, Moments, batches, fit_units
from fieldjax.checks._profile import FEW_ROWS, Profile
from fieldjax.core._batches import Fields

_FALSE_ALARMS = 1e-4  # the chance allowed that a sound field has a column that seems stuck
_LEAST_TIE_CHANCE = 0.05  # so that it takes about five equal cells, however fine the column
_WILD_RANGES = 3  # how many training ranges beyond that range a wild cell lies
_FAR_RANGES, _FAR_DEVIATIONS = 2 / 3, 4  # the same for a column's mean, or for its deviation
_FEW_CELLS = 0.1  # the share of a field's cells that may be wild beside a change of units

# What programs write for "not measured", with either sign.
_CODES = np.array([99, 99.9, 99.99, 999, 999.9, 999.99, 9999, 99999, 999999, 32767, 32768, 65535])


@dataclasses.dataclass(frozen=True)
class Faults:
    """What is wrong with each field. Columns count along `Profile.columns`."""

    factor: np.ndarray  # [fields]: it holds factor · x + offset in place of x
    offset: np.ndarray
    stuck: np.ndarray  # [fields, columns]: at one value
    far: np.ndarray  # [fields, columns]: far outside the training range or scale
    wild: np.ndarray  # [3, cells]: the field, row and column of each wild cell

    @property
    def rescaled(self) -> np.ndarray:
        return (self.factor != 1) | (self.offset != 0)

    @property
    def dropped(self) -> np.ndarray:
        """The stuck columns of the fields that have more others, and so can do without."""
        return self.stuck & (2 * self.stuck.sum(1, keepdims=True) < self.stuck.shape[1])

    @property
    def found(self) -> np.ndarray:
        """Whether each field has any fault."""
        wild = np.bincount(self.wild[0], minlength=len(self.factor)) > 0
        return self.rescaled | (self.stuck | self.far).any(1) | wild


@np.errstate(all="ignore")
def find_faults(profile: Profile, x: np.ndarray, fields: Fields) -> Faults:
    """Compares each field of `x` with the profile, by itself alone."""
    count = len(fields.ids)
    factor, offset = np.ones(count), np.zeros(count)
    stuck, far = np.zeros((2, count, len(profile.columns)), bool)
    for members, cells in batches(x, fields, profile.columns):
        wild, codes = _wild(profile, cells)
        moments = Moments.of(np.where(wild, np.nan, cells) if wild.any() else cells)
        a, b = _change_of_units(profile, cells, moments, wild, codes)
        if (a != 1).any() or b.any():
            cells = (cells - b[:, None, None]) / a[:, None, None]
            wild = codes | _beyond_bounds(profile, cells)
            moments = Moments.of(np.where(wild, np.nan, cells))
        factor[members], offset[members] = a, b
        stuck[members], far[members] = _faulty_columns(profile, cells, moments, wild & ~codes)
    faults = Faults(factor, offset, stuck, far, np.zeros((3, 0), int))
    return dataclasses.replace(faults, wild=_wild_cells(profile, faults, x, fields))


def repair(profile: Profile, faults: Faults, x: np.ndarray, fields: Fields) -> np.ndarray:
    """A copy of `x` in the training units, with NaN for wild cells and for dropped columns."""
    x, dropped = x.copy(), faults.dropped
    broken = np.flatnonzero((faults.rescaled | dropped.any(1))[fields.of_row])
    for rows in np.array_split(broken, len(broken) * x.shape[1] // BATCH_CELLS + 1):
        field, part = fields.of_row[rows], x[rows]
        part[:, profile.measured] = _undone(faults, field, part[:, profile.measured])
        part[:, profile.columns] = np.where(dropped[field], np.nan, part[:, profile.columns])
        x[rows] = part
    x[faults.wild[1], profile.columns[faults.wild[2]]] = np.nan
    return x


def filled(profile: Profile, repaired: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The `repaired` rows of `x`, with the training mean in each gap that the repair made."""
    means = np.zeros(x.shape[1], x.dtype)
    means[profile.columns] = profile.mean
    return np.where(np.isnan(repaired) & ~np.isnan(x), means, repaired)


def _undone(faults: Faults, field: np.ndarray, cells: np.ndarray) -> np.ndarray:
    return (cells - faults.offset[field, None]) / faults.factor[field, None]


def _beyond_bounds(profile: Profile, cells: np.ndarray) -> np.ndarray:
    slack = _WILD_RANGES * (profile.high - profile.low) * profile.tails**2
    return (cells < profile.low - slack) | (cells > profile.high + slack)


def _wild(profile: Profile, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The wild cells, and the codes among them, which need not lie as far out as the others."""
    codes = (cells < profile.low - profile.scale) | (cells > profile.high + profile.scale)
    if not codes.any():
        return codes, codes
    codes[codes] = np.isin(np.abs(cells[codes]).astype(np.float32), _CODES.astype(np.float32))
    return codes | _beyond_bounds(profile, cells), codes


def _wild_cells(profile: Profile, faults: Faults, x: np.ndarray, fields: Fields) -> np.ndarray:
    """`Faults.wild`. Unlike the other faults, these are sought in every row of a long field."""
    found, step, rescaled = [faults.wild], BATCH_CELLS // x.shape[1] + 1, faults.rescaled
    columns = profile.columns if len(profile.columns) < x.shape[1] else slice(None)
    for start in range(0, len(x), step):
        cells, field = x[start : start + step, columns], fields.of_row[start : start + step]
        wild, codes = _wild(profile, cells)
        if rescaled[field].any():
            wild = codes | _beyond_bounds(profile, _undone(faults, field, cells))
        if wild.any():
            row, column = np.nonzero(wild & ~faults.stuck[field] & ~faults.far[field])
            found.append(np.stack([field[row], start + row, column]))
    return np.hstack(found)


def _change_of_units(
    profile: Profile, cells: np.ndarray, moments: Moments, wild: np.ndarray, codes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each field's factor and offset, which are 1 and 0 unless a change is plain."""
    # Where many cells seem wild, the change may be what made them so.
    if wild.any() and (many := wild.sum((1, 2)) > _FEW_CELLS * moments.count.sum(1)).any():
        moments = Moments.of(np.where(codes | (wild & ~many[:, None, None]), np.nan, cells))
    rows = moments.count.max(1)
    moments = moments.without(_tied(profile, moments) & (moments.variance == 0))
    units = fit_units(moments, profile.mean, profile.scale)
    usual = np.maximum(profile.gain[profile.level(units.spread)], profile.row_gain / rows)
    gains = (units.gain > usual) & (units.typical_gain > usual / 2)
    fits = (units.misfit < profile.misfit) & ((units.spread > profile.least_spread) | (rows == 1))
    plain = gains & fits & (moments.count.sum(1) >= FEW_ROWS)
    factor, offset = np.where(plain, units.factor, 1), np.where(plain, units.offset, 0)
    # Most changes of unit are by a power of ten. Where one leaves a usual field, it is exact.
    power = 10.0 ** np.round(np.log10(factor))
    if (power != 1).any():
        mean, variance = moments.mean / power[:, None], moments.variance / power[:, None] ** 2
        rest = fit_units(Moments(moments.count, mean, variance), profile.mean, profile.scale)
        exact = (power != 1) & (rest.gain <= usual)
        factor[exact], offset[exact] = power[exact], 0
    return factor, offset


def _tied(profile: Profile, moments: Moments) -> np.ndarray:
    """Whether each column has too many cells for all of them to tie by chance."""
    chance = profile.tie_chance[profile.level(moments.spread(profile.scale))]
    least = np.log(_FALSE_ALARMS / len(profile.columns))
    return (moments.count - 1) * np.log(np.maximum(chance, _LEAST_TIE_CHANCE)) < least


def _faulty_columns(
    profile: Profile, cells: np.ndarray, moments: Moments, outside: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Which columns are stuck, and which far off. `moments` leave out the cells `outside`."""
    deviation, lost = np.sqrt(moments.variance), outside.sum(1) if outside.any() else 0
    narrowest = profile.narrowest[profile.level(moments.spread(profile.scale))]
    narrow = ((deviation == 0) | (deviation < narrowest)) & _tied(profile, moments)
    limit = _FAR_RANGES * (profile.high - profile.low) * profile.tails
    beyond = np.maximum(moments.mean - profile.high, profile.low - moments.mean)
    wide = deviation > np.maximum(limit, _FAR_DEVIATIONS * profile.scale)
    astray = (beyond > limit) | wide | (lost > moments.count)
    astray |= (deviation == 0) & (beyond > profile.scale)
    faulty = narrow | (astray & (moments.count + lost >= FEW_ROWS))
    constant = faulty.any() and np.fmin.reduce(cells, 1) == np.fmax.reduce(cells, 1)
    return faulty & constant, faulty & np.logical_not(constant)
