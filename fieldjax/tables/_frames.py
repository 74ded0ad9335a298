"""Any library's frames, series and masked arrays as pandas or NumPy, with their rows in step."""

import itertools
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa


def unmasked(values: Any, gap: float | None = np.nan) -> Any:
    """A masked array as a plain one, with `gap` in its gaps. Anything else as it is."""
    if not isinstance(values, np.ma.MaskedArray):
        return values
    if not values.mask.any():
        return values.data
    if gap is None or values.dtype.kind not in "biuf":
        return np.where(values.mask, np.array(None), values.data)
    return np.where(values.mask, gap, values.data)


def as_pandas(values: Any) -> Any:
    """A frame or a series of any library in pandas. Anything else as it is."""
    if isinstance(values, np.ndarray):
        return pd.DataFrame(values) if values.dtype.names else values
    if isinstance(values, pd.MultiIndex):
        return values.to_frame(index=False, allow_duplicates=True)
    if isinstance(values, pa.Array | pa.ChunkedArray):  # NumPy would lose a dictionary's nulls
        return values.to_pandas(integer_object_nulls=True)
    values = pa.table(values) if isinstance(values, pa.RecordBatch) else values
    found = nw.from_native(values, pass_through=True, allow_series=True)
    found = found.collect() if isinstance(found, nw.LazyFrame) else found
    return found.to_pandas() if isinstance(found, nw.DataFrame | nw.Series) else values


def check_indexes(**arguments: Any) -> None:
    """Refuses pandas arguments whose indexes pair their rows otherwise than their positions do."""
    indexes = {k: v.index for k, v in arguments.items() if isinstance(v, pd.Series | pd.DataFrame)}
    for (first, one), (second, other) in itertools.combinations(indexes.items(), 2):
        if len(one) != len(other) or one.equals(other):
            continue
        is_shuffled = set(one) == set(other)
        # Rows that are merely counted say nothing against an index of other labels.
        if is_shuffled or not any(pd.RangeIndex(len(one)).equals(each) for each in (one, other)):
            at = int(np.argmax(one.to_numpy(object) != other.to_numpy(object)))
            raise ValueError(
                f"The index of {second} is not that of {first}: at position {at} it has "
                f"{other[at]}, where {first} has {one[at]}. To pair rows by index, pass "
                f"{second}.loc[{first}.index]. To pair them by position, pass {second}.to_numpy()."
            )
