import dataclasses
import subprocess
import sys

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.utils.estimator_checks import parametrize_with_checks

from fieldjax.learners import _learner
from fieldjax.learners._embedding import fit_embedding
from fieldjax.sklearn import FieldClassifier, FieldNCM, FieldQDF, FieldRegressor
from fieldjax.sources import _training_table

pytestmark = pytest.mark.usefixtures("light_fits")


@pytest.fixture
def few_shapes(monkeypatch):
    """The checks use dozens of tiny shapes. Padding lets them share the main models' programs."""

    def padded(*arguments, **options):
        embedding = fit_embedding(*arguments, **options)
        width = len(embedding.kept)
        return dataclasses.replace(embedding, axes=np.eye(width, max(width, 10), dtype="f4"))

    monkeypatch.setattr(_training_table, "fit_embedding", padded)
    monkeypatch.setattr(_learner, "padded_size", lambda rows, _: max(rows, 256))


@pytest.mark.usefixtures("few_shapes")
@pytest.mark.filterwarnings("ignore:.*got no groups")
@parametrize_with_checks([FieldClassifier(), FieldRegressor(base=LinearRegression())])
def test_estimator_checks_of_the_main_models(estimator, check):
    check(estimator)


# FieldQDF shares its search for settings with FieldNCM, and each new shape is a compilation.
@pytest.mark.filterwarnings("ignore:.*got no groups")
@pytest.mark.slow
@parametrize_with_checks([FieldQDF(0.3, 0.0, 1, n_axes=1, smoothing=1.0)])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:.*got no groups")
@parametrize_with_checks([FieldNCM()])
def test_estimator_checks_of_the_shared_base_class(estimator, check):
    check(estimator)


def test_the_core_imports_alone_and_changes_no_setting():
    program = (
        "import sys, jax; before = dict(jax.config.values); from fieldjax import *; "
        "assert not {'sklearn', 'pandas'} & set(sys.modules); "
        "assert before.items() <= jax.config.values.items()"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
