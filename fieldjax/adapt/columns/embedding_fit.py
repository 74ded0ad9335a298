"""Learns the embedding from the training rows. This prepares data, in NumPy on the host."""

from dataclasses import replace

import numpy as np

from fieldjax.adapt.columns import ColumnConfig
from fieldjax.adapt.columns.embedding import Embedding, in_parts
from fieldjax.adapt.columns.gaps import fit_imputer
from fieldjax.adapt.columns.screening import distinct_columns, informative_columns
from fieldjax.adapt.columns.tails import fit_tails
from fieldjax.adapt.hashes import row_hashes
from fieldjax.adapt.plan import MOST_FEATURES
from fieldjax.features._subspace import fit_pca


def fit_embedding(
    x: np.ndarray, y: np.ndarray, field: np.ndarray, config: ColumnConfig
) -> Embedding:
    embedding = _standardising(x, config)
    distinct = distinct_columns(embedding.scores(x[_sample(x, config.sample)]))
    # Drawn again, so that a repeated column changes nothing. A wide table's sample has fewer rows.
    count = int(np.clip(config.sample**2 // (4 * len(distinct)), config.sample // 4, config.sample))
    some = _sample(x[:, embedding.columns[distinct]], count)
    embedding = replace(embedding, tails=fit_tails(embedding.scores(x[some[: count // 4]]), config))
    scores = embedding.scores(x[some])[:, distinct]
    tell = informative_columns(np.nan_to_num(scores), y[some], field[some], config)
    scores, axes = scores[:, tell], None
    if tell.sum() > MOST_FEATURES:
        axes = np.asarray(fit_pca(np.nan_to_num(scores), min(MOST_FEATURES, len(scores))).axes)
    imputer = fit_imputer(scores, axes, config)
    return replace(embedding, kept=distinct[tell], axes=axes, imputer=imputer)


def _sample(x: np.ndarray, count: int) -> np.ndarray:
    return np.argsort(row_hashes(x))[:count]


def _standardising(x: np.ndarray, config: ColumnConfig) -> Embedding:
    seen = ~np.isnan(x)
    counts = np.maximum(seen.sum(0), 1)
    mean = x.sum(0, float, where=seen) / counts
    scale = np.sqrt(sum(np.nansum((part - mean) ** 2, 0) for part in in_parts(x)) / counts)
    varies = (np.fmin.reduce(x) < np.fmax.reduce(x)) & (scale > 1e-14 * np.abs(mean))
    columns = np.flatnonzero(varies) if varies.any() else np.zeros(1, int)
    moments = mean[columns], np.where(varies, scale, 1)[columns], config.furthest
    return Embedding(x.shape[1], columns, *moments, None, np.arange(len(columns)), None, None)
