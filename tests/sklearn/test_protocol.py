import subprocess
import sys

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from fieldjax.sklearn import FieldClassifier, FieldNCM, FieldQDF


@pytest.mark.filterwarnings("ignore:.*got no groups")
@parametrize_with_checks([FieldClassifier(), FieldNCM(), FieldQDF(n_axes=1)])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_the_core_imports_alone_and_changes_no_setting():
    program = (
        "import sys, jax; before = dict(jax.config.values); from fieldjax import *; "
        "assert not {'sklearn', 'pandas'} & set(sys.modules); "
        "assert before.items() <= jax.config.values.items()"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
