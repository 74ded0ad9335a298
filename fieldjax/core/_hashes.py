"""Random draws that follow from a row's values, so that the order of the rows plays no part."""

import numpy as np


def row_hashes(x: np.ndarray, salt: int = 0) -> np.ndarray:
    """A uint64 for each row, which is the same for its values in float32 and in float64."""
    odd = scramble(np.arange(x.shape[1], dtype=np.uint64)) | np.uint64(1)
    parts = np.array_split(x, x.size // 2**20 + 1)
    words = (np.nan_to_num(part.astype(float), nan=np.pi).view(np.uint64) for part in parts)
    return scramble(np.concatenate([(w ^ (w >> np.uint64(29))) @ odd for w in words]), salt)


def scramble(values: np.ndarray, salt: int = 0) -> np.ndarray:
    """SplitMix64's finaliser."""
    values = values + np.uint64((int(salt) + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    return values ^ (values >> np.uint64(31))


def uniform(hashes: np.ndarray, salt: int) -> np.ndarray:
    """A draw from (0, 1] for each hash."""
    return (scramble(hashes, salt) + 1.0) / 2.0**64
