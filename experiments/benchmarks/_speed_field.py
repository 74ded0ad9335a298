"""The paper's estimators against NumPy, on many small fields."""

from collections.abc import Iterator

import numpy as np

from experiments.benchmarks._timing import Race, same_labels
from fieldjax.sklearn import FieldNCM


def styled_fields(
    means: np.ndarray, fields: int, rows: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows, labels and field ids. Each field sees unit Gaussians through its own affine map."""
    classes, features = means.shape
    styles = random.standard_normal((fields, features + 1, features), np.float32)
    y = random.integers(classes, size=(fields, rows))
    x = means[y] + random.standard_normal((fields, rows, features), np.float32)
    x += x @ (0.3 / features**0.5 * styles[:, 1:]) + 0.5 * styles[:, :1]
    return x.reshape(-1, features).astype(np.float32), y.ravel(), np.repeat(np.arange(fields), rows)


def numpy_tbr(x: np.ndarray, means: np.ndarray, beta: float) -> np.ndarray:
    """TBR for one field with γ = 0, in float32, with P factored once."""
    features, bias = x.shape[1], (means**2).sum(1) / 2
    centred = x - x.mean(0)
    ridge = beta * np.vdot(x, x) / features * np.eye(features, dtype=np.float32)
    gain = np.linalg.inv(centred.T @ centred + ridge) @ centred.T
    labels = (x @ means.T - bias).argmax(1)
    for _ in range(100):
        residuals = means[labels] - x
        z = x + centred @ (gain @ residuals) + residuals.mean(0)
        before, labels = labels, (z @ means.T - bias).argmax(1)
        if np.array_equal(before, labels):
            break
    return labels


def races(quick: bool, seed: int) -> Iterator[Race]:
    random, fields = np.random.default_rng(seed), 100 if quick else 10_000
    means = random.standard_normal((10, 16), np.float32)
    model = FieldNCM(beta=0.1, gamma=0.0, max_iter=1).fit(*styled_fields(means, 20, 30, random))
    x, _, groups = styled_fields(means, fields, 30, random)
    fitted = model.model_.means
    yield Race(
        f"FieldNCM TBR, {fields:,} fields of 30 × 16",
        lambda: model.predict(x, groups),
        "NumPy loop",
        lambda: np.concatenate([numpy_tbr(one, fitted, 0.1) for one in x.reshape(fields, 30, 16)]),
        same_labels,
    )
