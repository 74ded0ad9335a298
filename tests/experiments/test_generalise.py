import numpy as np
import pandas as pd
import pytest
from absl import flags

from experiments import few_labels, generalise
from fieldjax.classify._blend_prior import PRIOR


@pytest.fixture(autouse=True)
def default_flags():
    flags.FLAGS.mark_as_parsed()


def test_the_interval_is_over_tables():
    ours = np.array([[1.0, 1.0], [4.0, 4.0]])
    np.testing.assert_allclose(generalise.ratio(ours, np.full((2, 2), 2.0)), [1, 0.5, 2])


def test_each_ablation_lacks_one_part():
    def numbers(blend):
        return np.count_nonzero(blend.weights) + np.count_nonzero(blend.gates)

    forms = dict(generalise.ablations(PRIOR))
    assert {"standardised_evidence", "shortness", "free_mix"} <= forms.keys()
    assert all(0 < numbers(PRIOR) - numbers(form) <= 4 for form in forms.values())


def test_no_table_is_scored_by_a_prior_that_saw_it(monkeypatch):
    monkeypatch.setattr(generalise._prior, "lessons", lambda table: table)
    monkeypatch.setattr(generalise._prior, "learn_prior", lambda form, tables: tables)
    monkeypatch.setattr(generalise._prior, "errors", lambda seen, table: [table in seen, len(seen)])
    np.testing.assert_array_equal(generalise.left_out(PRIOR, list("abcdef")), 6 * [[False, 4]])


def test_a_profile_is_judged_by_the_share_of_the_gap():
    errors = pd.DataFrame({"five rows": [16.0], "profile": [2.0], "whole field": [1.0]})
    shares = [share for _, share in few_labels.headlines(errors)]
    np.testing.assert_allclose(shares, [3 / 4, 14 / 15])  # between the logs, and between the errors
