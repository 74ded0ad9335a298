"""The paper's estimators against NumPy at the handwriting size, on simulated writers."""

from collections.abc import Iterator

import numpy as np

from experiments.benchmarks._speed_field import numpy_tbr
from experiments.benchmarks._timing import Race, same_labels
from fieldjax import Mqdf
from fieldjax.field._shortlist import SCREENED
from fieldjax.sklearn import FieldNCM, FieldQDF

BETA = 0.3


def simulate(writers: int, classes: int, features: int, seed: int) -> np.ndarray:
    """[writers, classes, features]: everyone writes each class once.

    As with real characters after FDA, classes come in look-alike families, each class varies
    along axes of its own, and some rows are much sloppier than others. NCM errs on about a tenth.
    """
    random = np.random.default_rng(seed)

    def normal(*shape: int) -> np.ndarray:
        return random.standard_normal(shape, np.float32)

    families = normal(classes // 8, features)[random.integers(classes // 8, size=classes)]
    spread = 3 / np.arange(1, features + 1, dtype=np.float32) ** 0.35
    means = spread * (0.9 * families + 0.38 * normal(classes, features))
    own = normal(classes, writers, 16) @ normal(classes, 16, features) / 6
    noise = own.swapaxes(0, 1) + 0.7 * normal(writers, classes, features)
    x = means + noise * np.exp(0.3 * normal(writers, classes, 1))
    styles = 0.3 / features**0.5 * normal(writers, features, features)
    return x + x @ styles + 0.3 * normal(writers, 1, features)


def numpy_mqdf(x: np.ndarray, model: Mqdf) -> np.ndarray:
    """Every class's score, by one product with all their axes for each chunk of rows."""
    stretch, log_det, minor = map(np.asarray, model._terms())
    means = np.asarray(model.centres.means)
    axes = stretch[..., None] * np.asarray(model.axes)
    offsets = np.einsum("ctd,cd->ct", axes, means).reshape(-1, 1)
    axes = np.hstack([axes.reshape(-1, x.shape[1]), -offsets])
    bias = log_det + (means**2).sum(1) / minor
    labels = []
    for rows in np.array_split(x, -(-len(x) // 256)):
        along = (np.c_[rows, np.ones_like(rows[:, 0])] @ axes.T).reshape(len(rows), len(means), -1)
        scores = np.einsum("nct,nct->nc", along, along) + rows @ (2 / minor * means.T) - bias
        labels.append(scores.argmax(1))
    return np.concatenate(labels)


def numpy_fbm(x: np.ndarray, y: np.ndarray, groups: np.ndarray, rounds: int) -> np.ndarray:
    """Field-NCM's class means with γ = 0, with P inverted once. No field may repeat a class."""
    counts, features = np.bincount(y).astype(np.float32)[:, None], x.shape[1]
    sums, fields = np.zeros((len(counts), features), np.float32), []
    for index in np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1]):
        rows, labels = x[index], y[index]
        sums[labels] += rows
        ridge = BETA * np.vdot(rows, rows) / features * np.eye(features, dtype=np.float32)
        rows -= rows.mean(0)
        fields.append((rows, labels, ridge, np.linalg.inv(rows.T @ rows + ridge)))
    for _ in range(rounds):
        means, sums = sums / counts, np.zeros_like(sums)
        for rows, labels, ridge, inverse in fields:
            targets = means[labels]
            sums[labels] += rows @ (inverse @ (rows.T @ targets + ridge)) + targets.mean(0)
    return sums / counts


def races(quick: bool, seed: int) -> Iterator[Race]:
    writers, classes, features = (6, 40, 8) if quick else (100, 3755, 160)
    tested = 2 if quick else 4
    rows = simulate(writers + tested, classes, features, seed)
    new, size = rows[writers:].reshape(-1, features), f"{classes:,} classes × {features}"
    new_groups = np.arange(len(new)) // classes
    x = rows[:writers].reshape(-1, features)
    groups, y = np.divmod(np.arange(len(x)), classes)

    def same_nearest_means(ours: np.ndarray, theirs: np.ndarray) -> float:
        return same_labels(*((new @ m.T - (m**2).sum(1) / 2).argmax(1) for m in (ours, theirs)))

    yield Race(
        f"FieldNCM.fit, five FBM rounds, {writers} writers, {size}",
        lambda: FieldNCM(BETA, 0.0, 5).fit(x, y, groups).model_.means,
        "NumPy",
        lambda: numpy_fbm(x, y, groups, 5),
        same_nearest_means,
        flops=(1 + 5 * 2) * 2 * len(x) * features**2,
        repeats=1 if quick else 9,
    )

    ncm = FieldNCM(BETA, 0.0, 1).fit(x, y, groups)
    yield Race(
        f"FieldNCM TBR, {tested} writers, {size}",
        lambda: ncm.predict(new, new_groups),
        "NumPy",
        lambda: np.concatenate([numpy_tbr(one, ncm.model_.means, BETA) for one in rows[writers:]]),
        same_labels,
        flops=2 * len(new) * classes * features,  # at least one pass over all classes
        repeats=1 if quick else 9,
    )

    n_axes = features // 5
    mqdf = FieldQDF(rule="bdr", max_iter=0, n_axes=n_axes, smoothing=2.0).fit(x, y)
    yield Race(
        f"MQDF prediction, {n_axes} axes, 2 writers, {size}",
        lambda: mqdf.predict(new[: 2 * classes]),
        "NumPy",
        lambda: numpy_mqdf(new[: 2 * classes], mqdf.model_),
        same_labels,
        flops=4 * classes * features * (classes + min(SCREENED, classes) * n_axes),
    )
