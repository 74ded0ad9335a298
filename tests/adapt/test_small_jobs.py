"""Small jobs compile nothing, and give what the compiled programs give."""

import jax
import numpy as np
import pytest
from tests.io.test_model_file import RELEASED

import fieldjax
from experiments.benchmarks._timing import compilations
from fieldjax.sklearn import FieldClassifier


def compiled():
    return jax.default_device(jax.devices()[0])


@pytest.mark.usefixtures("few_episodes_once")
@pytest.mark.parametrize("ordered", [False, True])
def test_nothing_is_compiled(vowel, ordered):
    old, new = vowel.train.x[:, :7], vowel.test.x[:, :7]  # a width that no other test compiles
    with compilations() as seconds:
        model = FieldClassifier(ordered=ordered).fit(old, vowel.train.y, vowel.train.g)
        for method in model.predict, model.transform, model.novelty, model.diagnose:
            method(new, vowel.test.g)
        assert not seconds
        with compiled(), pytest.warns(UserWarning, match="no groups"):
            model.predict(new[: 64 + 64 * ordered])
        assert seconds


@pytest.mark.parametrize(
    "name", ["v2-FieldClassifier", "v2-FieldClassifier-ordered-base"], ids=["unordered", "ordered"]
)
def test_predictions_are_those_of_the_compiled_program(vowel, name):
    model = fieldjax.load(next(path for path in RELEASED if path.stem == name))
    rows = np.r_[0:66, 66:116, 132:198]  # of several lengths, which share a batch
    x, g, known = (
        vowel.test.x[rows],
        vowel.test.g[rows],
        np.where(rows < 4, vowel.test.y[rows], None),
    )
    found = model.predict_proba(x, g, known)
    with compiled():
        np.testing.assert_allclose(found, model.predict_proba(x, g, known), atol=2e-3)


@pytest.mark.usefixtures("few_episodes_once")
def test_a_fit_is_that_of_the_compiled_programs(vowel):
    table = [a[:264] for a in (vowel.train.x, vowel.train.y, vowel.train.g)]
    model = FieldClassifier().fit(*table)
    with compiled():
        other = FieldClassifier().fit(*table)
    found, expected = (m.predict_proba(vowel.test.x, vowel.test.g) for m in (model, other))
    assert np.abs(found - expected).sum(1).mean() < 0.02
    assert {a.dtype.name for a in jax.tree.leaves(model.model_.adapter)} == {"float32"}
