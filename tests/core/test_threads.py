"""Jobs that run side by side give what they would in turn."""

import threading
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import joblib
import numpy as np
import pytest

from fieldjax import FieldConfig
from fieldjax.core._threads import is_ours, side_by_side


@pytest.fixture(autouse=True)
def four_cores(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 4)


def test_results_keep_their_order_and_few_jobs_run_ahead():
    started = []
    results = side_by_side(lambda k: started.append(k) or k, range(100))
    assert next(results) == 0 and len(started) < 20
    assert list(results) == list(range(1, 100))


def test_an_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(side_by_side(lambda k: 1 / k, [3, 2, 1, 0, 1]))


def test_the_callers_precision_holds_in_every_thread():
    with jax.enable_x64(True):
        assert {a.dtype.name for a in side_by_side(jnp.asarray, np.ones((4, 2)))} == {"float64"}


def test_jobs_can_be_kept_in_the_callers_thread():
    def thread(_):
        return threading.get_ident()

    assert set(side_by_side(thread, range(8), threads=False)) == {thread(0)}
    with jax.disable_jit():  # which holds in that thread alone
        assert set(side_by_side(thread, range(8))) == {thread(0)}
    assert thread(0) not in set(side_by_side(thread, range(8)))


def test_a_users_part_is_found_wherever_it_lies(vowel_classifier):
    class Own(NamedTuple):
        strength: float

    model = vowel_classifier.model_
    adapter, learners = model.adapter, FieldConfig().learners
    assert is_ours((adapter, model.evidence, learners))
    assert not is_ours((*learners, lambda sample: None))
    assert not is_ours(replace(adapter, label_prior=Own(1.0)))
    assert not is_ours(replace(adapter, runs=replace(adapter.runs, styles=Own(1.0))))
    assert not is_ours(replace(adapter, blend=replace(adapter.blend, terms=(lambda field: 0,))))


def test_the_number_of_cores_changes_no_answer(vowel_classifier, vowel, monkeypatch):
    many = vowel_classifier.predict_proba(vowel.test.x, vowel.test.g)
    monkeypatch.setattr(joblib, "cpu_count", lambda: 1)
    np.testing.assert_array_equal(vowel_classifier.predict_proba(vowel.test.x, vowel.test.g), many)
