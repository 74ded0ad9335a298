"""Each replaceable part, written as a user would, works with the rest of the model."""

import dataclasses
import re
import runpy
from pathlib import Path

import jax
import numpy as np
import pytest

import fieldjax

pytestmark = pytest.mark.usefixtures("light_fits")

EXAMPLES = Path(__file__).parents[1] / "examples"
# Each one's own part, and where the fitted model keeps it.
PARTS = {
    "own_evidence": ("Discriminant", lambda model: model.evidence[0].classifiers[-1]),
    "own_label_prior": ("NeighboursAgree", lambda model: model.adapter.label_prior),
    "own_style": ("Shift", lambda model: model.adapter.runs.styles),
}


@pytest.fixture(scope="module", params=PARTS)
def example(request):
    """What the script leaves in its variables."""
    path = EXAMPLES / f"{request.param}.py"
    return runpy.run_path(str(path), run_name="__main__") | {"part": PARTS[request.param]}


@pytest.mark.slow
def test_it_is_fitted_and_classifies_new_fields(example, vowel):
    (name, part_of), model = example["part"], example["model"]
    assert type(part_of(model)) is example[name]
    assert np.mean(np.concatenate(example["labels"]) != vowel.test.y) < 0.25  # single rows: 37%
    assert model.adapter.adapts


def test_the_part_shapes_the_answer(example, vowel):
    (name, _), model, x = example["part"], example["model"], vowel.test.x[:66]

    def is_own(node):
        return isinstance(node, example[name])

    def tripled(node):
        first = dataclasses.fields(node)[0].name
        return dataclasses.replace(node, **{first: 3 * getattr(node, first)})

    other = jax.tree.map(lambda a: tripled(a) if is_own(a) else a, model, is_leaf=is_own)
    before, after = (np.exp(fieldjax.classify_field(m, x)[0]) for m in (model, other))
    assert np.abs(before - after).max() > 0.05


def test_it_streams(example, vowel):
    model, order = example["model"], np.random.default_rng(0).permutation(66)
    state = fieldjax.open_stream(model)
    for rows in np.split(order, 6):
        state, labels = fieldjax.stream_step(model, state, vowel.test.x[rows])
    assert np.mean(labels == example["labels"][0][rows]) > 0.9


def test_saving_is_refused_with_a_remedy(example, tmp_path):
    with pytest.raises(TypeError, match=f"cannot hold a {example['part'][0]}.*pickle"):
        fieldjax.save(example["model"], tmp_path / "model")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_only_exported_names_are_used(path):
    source = path.read_text("utf-8")
    assert "from fieldjax" not in source
    assert set(re.findall(r"fieldjax\.(\w+)", source)) <= set(fieldjax.__all__)
