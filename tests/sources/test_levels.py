import numpy as np
import pytest

from fieldjax.sources._levels import fit_levels


def simulated(person, session, device, people=40, devices=8, features=12):
    """Rows with noise of 1, and styles of these standard deviations."""
    random = np.random.default_rng(0)
    ids = np.indices((people, devices)).reshape(2, -1).T.repeat(12, 0)
    y, field = np.arange(len(ids)) % 3, ids @ [devices, 1]
    shifts = random.normal(size=(devices, features))
    shifts = device * (shifts - shifts.mean(0)) / shifts.std(0, ddof=1)
    x = 3 * random.normal(size=(3, features))[y] + random.normal(size=(len(y), features))
    x += person * random.normal(size=(people, features))[ids[:, 0]]
    x += session * random.normal(size=(people * devices, features))[field] + shifts[ids[:, 1]]
    return x.astype("f4"), y, ids, field, shifts


@pytest.mark.parametrize("sizes", [(1.0, 0.5), (0.4, 1.2)])
def test_the_sizes_of_nested_levels_are_recovered(sizes):
    x, y, ids, field, _ = simulated(*sizes, 0)
    levels = fit_levels(x, y, np.c_[ids[:, 0], field])
    np.testing.assert_allclose(np.sqrt(levels.nested), sizes, rtol=0.2)
    assert not levels.crossed.any()


def test_a_crossed_level_gets_its_size_and_a_shift_for_each_id():
    x, y, ids, _, shifts = simulated(1.0, 0.5, 0.8)
    levels = fit_levels(x, y, ids)
    np.testing.assert_allclose(
        np.sqrt([*levels.nested, levels.crossed[1]]), [1, 0.5, 0.8], rtol=0.2
    )
    np.testing.assert_allclose(levels.shifts[1], shifts, atol=0.35)
    assert not levels.shift(np.array([[0, -1]])).any()


def test_ids_that_repeat_by_name_alone_get_almost_no_shift():
    x, y, ids, _, _ = simulated(1.0, 0.5, 0)
    assert abs(fit_levels(x, y, ids).shift(ids)).max() < 0.1
