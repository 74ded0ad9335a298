"""Trains a small network through the adaptation: python -m experiments.learning_to_adapt

The network moves each row and gives its evidence. It is trained on the vowel data's training
speakers twice: by the log loss of single rows, and by that of `classify_field`.
"""

import functools
from collections.abc import Callable
from importlib import resources
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from absl import flags
from jax import Array

import fieldjax
from experiments._common import QUICK, SEED, launch, markdown_table, write_results

STEPS = flags.DEFINE_integer("steps", 400, "Steps of Adam, each on one training speaker.")
RUNS = flags.DEFINE_integer("runs", 5, "How many seeds to average over.")
HIDDEN, CLASSES, TRAINING_SPEAKERS = 64, 11, 8
JITTER = 0.2  # of each speaker and each row in training, since eight speakers are soon memorised


def speakers() -> tuple[np.ndarray, np.ndarray]:
    """Rows [speakers, rows, features], in the training speakers' standard scores, and labels."""
    with (resources.files("fieldjax") / "data" / "vowel.csv").open() as file:
        table = pd.read_csv(file).sort_values("speaker", kind="stable")
    x, old = table.filter(regex=r"f\d"), table.speaker < TRAINING_SPEAKERS
    x, count = (x - x[old].mean()) / x[old].std(), table.speaker.nunique()
    y = table.vowel.to_numpy().reshape(count, -1)
    return x.to_numpy("f4").reshape(*y.shape, -1), y


def new_network(key: Array, features: int) -> dict[str, Array]:
    first = jax.random.normal(key, (features, HIDDEN)) / features**0.5
    heads = {"move": jnp.zeros((HIDDEN, features)), "logits": jnp.zeros((HIDDEN, CLASSES))}
    return {"first": first, "bias": jnp.zeros(HIDDEN)} | heads


def network(weights: dict[str, Array], x: Array) -> tuple[Array, Array]:
    """The moved rows, and their log probabilities."""
    hidden = jax.nn.gelu(x @ weights["first"] + weights["bias"])
    return x + 0.1 * hidden @ weights["move"], jax.nn.log_softmax(hidden @ weights["logits"])


def alone(model: fieldjax.FieldModel, weights: dict[str, Array], x: Array) -> Array:
    return network(weights, x)[1]


def adapted(model: fieldjax.FieldModel, weights: dict[str, Array], x: Array) -> Array:
    rows, evidence = network(weights, x)
    return fieldjax.classify_field(model, rows, evidence=evidence)[0]


@functools.partial(jax.jit, static_argnums=(0, 1))
def train(classify: Callable, steps: int, model: Any, key: Array, x: Array, y: Array) -> Any:
    optimiser = optax.chain(optax.clip_by_global_norm(1), optax.adamw(0.01, weight_decay=0.1))

    def loss(weights: dict[str, Array], key: Array) -> Array:
        choice, shift, noise = jax.random.split(key, 3)
        k = jax.random.randint(choice, (), 0, len(x))
        jitter = jax.random.normal(shift, x.shape[2:]) + jax.random.normal(noise, x.shape[1:])
        log_p = classify(model, weights, x[k] + JITTER * jitter)
        return -jnp.take_along_axis(log_p, y[k, :, None], 1).mean()

    def step(state: tuple, key: Array) -> tuple[tuple, None]:
        updates, memory = optimiser.update(jax.grad(loss)(state[0], key), state[1], state[0])
        return (optax.apply_updates(state[0], updates), memory), None

    weights = new_network(key, x.shape[2])
    start = weights, optimiser.init(weights)
    (weights, _), _ = jax.lax.scan(step, start, jax.random.split(key, steps))
    return weights


def errors(seed: int, steps: int) -> dict[str, float]:
    """Percent of the new speakers' rows that are wrong."""
    (x, new_x), (y, new_y) = (np.split(a, [TRAINING_SPEAKERS]) for a in speakers())
    field = np.arange(len(x)).repeat(x.shape[1])
    model = fieldjax.fit_field_model(np.concatenate(x), y.ravel(), field, seed=seed)
    plain, through = (train(f, steps, model, jax.random.key(seed), x, y) for f in (alone, adapted))

    def error(classify: Callable[[Any], Array]) -> float:
        return 100 * float(np.mean([classify(rows).argmax(1) for rows in new_x] != new_y))

    return {
        "Trained on single rows": error(lambda x: alone(model, plain, x)),
        "The same, then adapted": error(lambda x: adapted(model, plain, x)),
        "Trained through the adaptation": error(lambda x: adapted(model, through, x)),
        "No network: the model's own evidence": error(
            lambda x: fieldjax.classify_field(model, x)[0]
        ),
    }


def main(_: list[str]) -> None:
    runs, steps = (1, 10) if QUICK.value else (RUNS.value, STEPS.value)
    found = pd.DataFrame([errors(SEED.value + run, steps) for run in range(runs)])
    rows = found.agg(["mean", "min", "max"]).T.itertuples()
    table = markdown_table(["Network", "Error", "Least", "Most"], rows)
    write_results("learning_to_adapt", found.to_dict("list"), table)


if __name__ == "__main__":
    launch(main)
