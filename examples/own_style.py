"""A style of your own: a field moves all its classes by one shift.

Run it with: python examples/own_style.py
"""

import dataclasses

import jax
import numpy as np
from jax import Array

import fieldjax


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Shift:
    """A `fieldjax.StyleModel`. A row is its class's mean, plus the shift, plus unit noise."""

    whitening: np.ndarray  # [features, features]
    means: np.ndarray  # [classes, features], whitened
    variance: np.ndarray  # of a field's shift

    def embed(self, x: Array) -> Array:
        return x @ self.whitening

    def fit(self, field: fieldjax.Field, labels: Array) -> fieldjax.StyleFit:
        members = field.votes[:, None] * labels  # padding has no vote
        counts = members.sum(0) + field.earlier_counts  # a stream's older rows come as sums
        total = members.sum(1) @ field.z + field.earlier_counts @ field.earlier_means
        shift = (total - counts @ self.means) / (counts.sum() + 1 / self.variance)
        squares = ((field.z[:, None] - self.means - shift) ** 2).sum(2)
        return fieldjax.StyleFit(log_likelihood=-squares / 2, misfit=squares / len(shift))


def fit_shift(sample: fieldjax.Sample) -> Shift:
    """It runs on the host, for each view and with each fold held out."""

    def means_by(group: np.ndarray, count: int, rows: np.ndarray) -> np.ndarray:
        members = sample.weights[:, None] * np.eye(count)[group]
        return members.T @ rows / (members.sum(0)[:, None] + 1e-6)  # a fold may lack a group

    means = means_by(sample.y, sample.classes, sample.x)
    moves = sample.x - means[sample.y]
    shifts = means_by(sample.field, sample.fields, moves)[sample.field]
    noise = np.cov((moves - shifts).T) + 0.01 * np.eye(sample.x.shape[1])
    whitening = np.linalg.inv(np.linalg.cholesky(noise)).T
    return Shift(whitening, means @ whitening, np.mean((shifts @ whitening) ** 2) + 1e-6)


CONFIG = fieldjax.FieldConfig(style=fit_shift)

if __name__ == "__main__":
    x, y, speaker = fieldjax.load_vowels()
    old = speaker < 8

    model = fieldjax.fit_field_model(x[old], y[old], speaker[old], CONFIG)
    labels = [fieldjax.classify_field(model, x[speaker == k])[0].argmax(1) for k in range(8, 15)]
    print(f"Error on new speakers: {np.mean(np.concatenate(labels) != y[~old]):.1%}")
