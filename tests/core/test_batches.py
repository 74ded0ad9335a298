"""Few shapes, little padding, and memory that follows the input."""

import tracemalloc

import jax
import numpy as np
import pytest

import fieldjax
from fieldjax.core._batches import Fields, map_fields, map_rows
from fieldjax.sklearn import FieldNCM, SpinGlassMRF


def shapes_for(sizes):
    """The shape of each batch, having checked that every row and field comes back in its place."""
    of_row = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    rows, shapes = np.arange(len(of_row)), []

    def job(rows, weights):
        shapes.append(rows.shape)
        return rows, weights.sum(1)

    by_row, by_field = map_fields(job, Fields(np.arange(len(sizes)), of_row), rows, width=16)
    np.testing.assert_array_equal(by_row, rows)
    np.testing.assert_array_equal(by_field, sizes)
    return shapes


def test_a_thousand_sizes_take_eight_shapes():
    assert len({shape for size in range(1, 1001) for shape in shapes_for([size])}) == 8


def test_a_thousand_counts_of_single_rows_take_three_shapes():
    shapes = set()
    for count in range(1, 1001):
        rows = map_rows(lambda rows: shapes.add(rows.shape) or rows, np.arange(count), width=16)
        np.testing.assert_array_equal(rows, np.arange(count))
    assert len(shapes) == 3


@pytest.mark.parametrize("sizes", [[300_000], [2100] * 100, [10] * 100_000, [33] * 6000])
def test_large_jobs_are_padded_by_a_sixth_at_most(sizes):
    assert sum(map(np.prod, shapes_for(sizes))) < 7 / 6 * sum(sizes)


def test_many_fields_go_a_few_at_a_time():
    assert max(map(np.prod, shapes_for([10] * 100_000))) <= 8192


@pytest.mark.parametrize("shortlist", [False, True])
def test_a_field_of_a_million_rows_never_holds_all_its_scores(shortlist):
    model = fieldjax.NearestMean(np.zeros((4000, 16), np.float32), np.ones(4000, np.float32))
    x = jax.ShapeDtypeStruct((10**6, 16), np.float32)
    program = fieldjax.tbr.lower(model, x, beta=0.1, shortlist=shortlist).compile()
    assert program.memory_analysis().temp_size_in_bytes < 12 * 4 * x.size  # scores would take 250


@pytest.mark.parametrize("estimator", [FieldNCM(rule="bdr", max_iter=0), SpinGlassMRF()])
@pytest.mark.slow
def test_labels_need_no_table_of_rows_by_classes(estimator):
    random, classes = np.random.default_rng(0), 100
    x = random.normal(size=(2 * classes, 2))
    model, new = estimator.fit(x, np.arange(len(x)) // 2), random.normal(size=(50_000, 2))
    model.predict(new[:10_000])
    tracemalloc.start()
    model.predict(new)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4 * len(new) * classes / 2
