"""A label prior of your own: rows that lie close together in a field tend to share a label.

Run it with: python examples/own_label_prior.py
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import fieldjax


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class NeighboursAgree:
    """A `fieldjax.LabelPrior`. It acts beside the built-in priors of the class mix and of order."""

    strength: float  # nats that a row gains by taking the label of all its neighbours
    width: float  # of a neighbourhood, as a mean squared difference in `field.z`

    def init(self, field: fieldjax.Field) -> tuple:
        return ()  # it carries nothing from step to step

    def step(
        self, state: tuple, field: fieldjax.Field, logits: Array, labels: Array
    ) -> tuple[tuple, Array]:
        squares = ((field.z[:, None] - field.z) ** 2).mean(2)
        others = field.weights * (1 - jnp.eye(len(labels)))  # padding has weight 0
        near = others * jnp.exp(-squares / self.width)
        return state, self.strength * (near @ labels) / (near.sum(1, keepdims=True) + 1)


CONFIG = fieldjax.FieldConfig(label_prior=NeighboursAgree(strength=1.0, width=0.5))

if __name__ == "__main__":
    x, y, speaker = fieldjax.load_vowels()
    old = speaker < 8

    model = fieldjax.fit_field_model(x[old], y[old], speaker[old], CONFIG)
    labels = [fieldjax.classify_field(model, x[speaker == k])[0].argmax(1) for k in range(8, 15)]
    print(f"Error on new speakers: {np.mean(np.concatenate(labels) != y[~old]):.1%}")
