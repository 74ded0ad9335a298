"""The usual figures of a classifier, each as a value for every row whose mean is that figure.

A figure that is no plain mean gets its own value plus each row's influence on it. So one resampling
of whole groups gives the intervals of all.
"""

import numpy as np
import pandas as pd
from scipy import stats

BINS = 10  # of probability, for the calibration error


def ratio(hits: np.ndarray, among: np.ndarray) -> np.ndarray:
    """The share of `hits` `among` some rows. It is NaN where there are none."""
    if not among.any():
        return np.full(len(among), np.nan)
    share = hits[among].mean()
    return share + among * (hits - share) / among.mean()


def balanced_accuracy(labels: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The mean recall of the classes in `y`."""
    right, sizes = labels == y, np.bincount(y)
    recalls, classes = np.bincount(y, right) / sizes.clip(1), np.count_nonzero(sizes)
    return (recalls.sum() + (right - recalls[y]) * len(y) / sizes[y]) / classes


def of_two_classes(said: np.ndarray, true: np.ndarray) -> dict[str, np.ndarray]:
    """From whether each row was `said` to be positive, and whether it is."""
    return {
        "sensitivity": ratio(said, true),
        "specificity": ratio(~said, ~true),
        "positive_predictive_value": ratio(true, said),
        "negative_predictive_value": ratio(~true, ~said),
    }


def auc(p: np.ndarray, y: np.ndarray, positive: int) -> np.ndarray:
    """The area under the ROC curve. For several classes, the mean of each against the rest."""
    if len(present := np.unique(y)) < 2:
        return np.full(len(y), np.nan)
    scored = [positive] if p.shape[1] == 2 else present
    return np.mean([_auc_of_one(p[:, k], y == k) for k in scored], 0)


def _auc_of_one(scores: np.ndarray, true: np.ndarray) -> np.ndarray:
    """By DeLong's placements: the share of the other side that each row is rightly ranked with."""
    below = stats.rankdata(scores)
    for side in true, ~true:
        below[side] = (below[side] - stats.rankdata(scores[side])) / (~side).sum()
    placements = np.where(true, below, 1 - below)
    return ratio(placements, true) + ratio(placements, ~true) - placements[true].mean()


def log_loss(p: np.ndarray, y: np.ndarray) -> np.ndarray:
    tiny = np.finfo(p.dtype).eps  # as scikit-learn clips
    return -np.log(p[np.arange(len(y)), y].clip(tiny, 1 - tiny))


def claims(p: np.ndarray, y: np.ndarray, positive: int) -> pd.DataFrame:
    """Each row's stated `probability`, its `bin`, and its `outcome`.

    The claim is about the positive one of two classes, and otherwise about the likeliest.
    """
    about = np.full(len(y), positive) if p.shape[1] == 2 else p.argmax(1)
    stated = p[np.arange(len(y)), about]
    bins = np.linspace(0, 1, BINS + 1)[1:-1].searchsorted(stated)
    return pd.DataFrame({"probability": stated, "bin": bins, "outcome": (y == about).astype(float)})


def calibration_error(p: np.ndarray, y: np.ndarray, positive: int) -> np.ndarray:
    """The mean gap between the stated probability and the observed share in each row's bin."""
    rows = claims(p, y, positive)
    gaps = rows.outcome - rows.probability
    return (gaps * np.sign(gaps.groupby(rows.bin).transform("sum"))).to_numpy()
