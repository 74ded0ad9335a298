"""Labels of -1, and labels of another type than in training."""

import numpy as np
import pandas as pd
import pytest

from fieldjax.sklearn import FieldNCM, KernelCSC
from fieldjax.sklearn._labels import as_classes, encode_known, encode_labels


@pytest.fixture(scope="module")
def ncm(vowel):
    return FieldNCM(0.03, 0.0, 2).fit(vowel.train.x, vowel.train.y, vowel.train.g)


@pytest.mark.parametrize(
    "kind",
    [
        lambda y: y,
        lambda y: y.astype(float),
        lambda y: y.astype(str),
        lambda y: np.where(y < 0, y, y + 1),
        lambda y: np.array([*"abcdefghijk", -1], object)[y],
        lambda y: np.where(y < 0, y, y > 4),
    ],
)
def test_unlabelled_training_rows_are_refused(vowel, kind):
    y = kind(np.where(np.arange(528) % 4 == 3, -1, vowel.train.y))
    for model, more in (FieldNCM(), [vowel.train.g]), (KernelCSC(), []):
        with pytest.raises(ValueError, match=r"-1 in 132 rows, such as row 3.*unlabelled"):
            model.fit(vowel.train.x, y, *more)


@pytest.mark.parametrize("classes", [[-1, 1], [-1, 0], [-1, 0, 1], [-2, -1, 0, 1, 2], [-1, 0.5, 2]])
def test_minus_one_stays_a_class_on_a_scale_with_two_sides(vowel, classes):
    y = np.array(classes)[vowel.train.y * len(classes) // 11]
    for labels in y, np.random.default_rng(0).permutation(y):
        assert encode_labels(labels, vowel.train.x)[0].tolist() == classes
    assert encode_known([-1, None], 2, np.array(classes)).tolist() == [classes.index(-1), -1]


def test_minus_one_and_blank_text_are_unknown_in_known(ncm, vowel):
    x, y, g, given = vowel.test.x, vowel.test.y, vowel.test.g, np.arange(462) % 66 < 11
    expected = ncm.predict(x, g, np.where(given, y, np.nan))
    nullable = pd.Series(y, dtype="Int64").where(given)
    for known in np.where(given, y, -1), np.where(given, y.astype(str), ""), nullable:
        np.testing.assert_array_equal(ncm.predict(x, g, known), expected)


def test_score_matches_labels_of_another_type(ncm, vowel):
    x, y, g = vowel.test.x, vowel.test.y, vowel.test.g
    expected = np.mean(ncm.predict(x, g) == y)
    for same in y.astype(str), y.astype(float).astype(str), y.astype(bytes), y.astype(float):
        assert ncm.score(x, same, groups=g) == expected
    for other, message in (
        (np.array([*"abcdefghijk"])[y], "'a', which are of another type"),
        (np.where(y == 3, -1, y), "unlabelled"),
        (np.where(y == 3, np.nan, y), "missing"),
    ):
        with pytest.raises(ValueError, match=message):
            ncm.score(x, other, groups=g)
    assert ncm.score(x, y + 20, groups=g) == 0


def test_so_does_a_kernel_estimator():
    y = np.arange(180) % 3  # the shape of `test_kernel.py`
    x = 2.0 * np.eye(3, 4)[y] + np.random.default_rng(0).normal(size=(180, 4))
    model = KernelCSC().fit(x, y.astype(str))
    assert model.score(x, y) == model.score(x, y.astype(str)) > 0.8


@pytest.mark.parametrize(
    ("labels", "classes", "expected"),
    [
        (["True", "false"], [False, True], [True, False]),
        ([7, 8], ["007", "9"], ["007", 8]),
        (["7", "9"], ["007", "9"], ["7", "9"]),
        ([7, 9], ["007", "7", "9"], [7, "9"]),
        ([b"a", b"b"], ["a", "b"], ["a", "b"]),
    ],
)
def test_text_matches_only_what_it_alone_spells(labels, classes, expected):
    assert as_classes(labels, 2, np.array(classes)).tolist() == expected


def test_fdr_knows_a_training_field_by_its_id_as_text(vowel):
    x, g = vowel.train.x, vowel.train.g
    model = FieldNCM(0.03, 0.0, 1, "fdr").fit(x, vowel.train.y, g)
    np.testing.assert_array_equal(model.predict(x, g.astype(str)), model.predict(x, g))
