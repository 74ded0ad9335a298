"""A kind of evidence of your own: linear discriminant analysis, pooled with the built-in kinds.

Run it with: python examples/own_evidence.py
"""

import dataclasses

import jax
import numpy as np
from jax import Array

import fieldjax


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Discriminant:
    """A `fieldjax.Classifier`: arrays, and a function of them in JAX."""

    coefficients: np.ndarray  # [features, classes]
    intercepts: np.ndarray

    def __call__(self, x: Array, context: Array) -> Array:
        return x @ self.coefficients + self.intercepts  # held-out fields will set the scale


def fit_discriminant(sample: fieldjax.Sample) -> Discriminant:
    """A `fieldjax.Learner`. It runs on the host, for each view and with each fold held out."""
    members = sample.weights[:, None] * np.eye(sample.classes)[sample.y]
    counts = members.sum(0) + 1e-6  # a fold may lack a class
    means = members.T @ sample.x / counts[:, None]
    within = np.cov((sample.x - means[sample.y]).T, aweights=sample.weights)
    coefficients = np.linalg.solve(within + 0.01 * np.eye(sample.x.shape[1]), means.T)
    return Discriminant(coefficients, np.log(counts) - (means.T * coefficients).sum(0) / 2)


CONFIG = fieldjax.FieldConfig(learners=(*fieldjax.FieldConfig().learners, fit_discriminant))

if __name__ == "__main__":
    x, y, speaker = fieldjax.load_vowels()
    old = speaker < 8

    model = fieldjax.fit_field_model(x[old], y[old], speaker[old], CONFIG)
    labels = [fieldjax.classify_field(model, x[speaker == k])[0].argmax(1) for k in range(8, 15)]
    print(f"Error on new speakers: {np.mean(np.concatenate(labels) != y[~old]):.1%}")
