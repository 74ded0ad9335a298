import jax
import numpy as np
import pytest

from fieldjax import stroke_features
from fieldjax.features import _strokes

RANDOM = np.random.default_rng(0)
SCRIBBLES = [[RANDOM.uniform(0, 100, (n, 2)) for n in (2, 3, 1, 2)] for _ in range(4)]


def ink(character):
    """[direction, row, column], before the power transform."""
    return stroke_features([character]).reshape(8, 8, 8) ** (1 / _strokes.POWER)


@pytest.mark.parametrize("direction", range(8))
def test_a_straight_stroke_fills_only_its_own_direction(direction):
    angle = direction * np.pi / 4
    shares = ink([[(0, 0), (np.cos(angle), np.sin(angle))]]).sum((1, 2)) / 512
    np.testing.assert_allclose(shares, np.eye(8)[direction], atol=0.01)


def test_a_step_is_the_sum_of_its_two_sides():
    steps = RANDOM.normal(size=(2, 50)).astype(np.float32)
    sides, angles = np.asarray(_strokes._decompose(steps)), np.arange(8) * np.pi / 4
    np.testing.assert_allclose([np.cos(angles) @ sides, np.sin(angles) @ sides], steps, atol=1e-5)
    assert ((sides > 1e-6).sum(0) == 2).all()


def test_ink_lands_in_its_cells_and_a_lifted_pen_counts_less():
    corners = [(0, 0), (9, 0), (9, 9), (0, 9), (0, 0)]
    right, _, down, _, left, _, up, _ = ink([corners])
    assert right.sum(1).argmax() < 2 and left.sum(1).argmax() > 5
    assert up.sum(0).argmax() < 2 and down.sum(0).argmax() > 5
    lifted = ink([corners[:2], corners[2:]]).sum((1, 2))
    assert lifted[2] / lifted[6] == pytest.approx(_strokes.LIFTED_INK, abs=0.1)


def test_normalisation_centres_lopsided_ink():
    x, y = RANDOM.exponential(size=2000), RANDOM.normal(size=2000)
    path = np.float32([x + y / 2, y])  # skewed, and slanted
    normal = np.asarray(_strokes._normalise(path, np.ones(2000, np.float32)))

    def skew(v):
        return np.mean((v - v.mean()) ** 3) / v.std() ** 3

    assert abs(skew(normal[0])) < 0.6 * skew(path[0])
    assert np.corrcoef(normal)[0, 1] < 0.8 * np.corrcoef(path)[0, 1]
    np.testing.assert_allclose(normal.std(1), 0.5 / _strokes.REACH, rtol=0.15)


@pytest.mark.parametrize(
    "change",
    [
        lambda stroke: stroke * 1e-6,
        lambda stroke: stroke * 300 + 1e9,
        lambda stroke: np.repeat(stroke, 30, axis=0),  # a pen at rest, and a larger bucket
        lambda stroke: np.insert(stroke, 1, stroke[:2].mean(0), axis=0),
    ],
)
def test_size_place_and_sampling_change_nothing(change):
    changed = [[change(stroke) for stroke in character] for character in SCRIBBLES]
    np.testing.assert_allclose(stroke_features(changed), stroke_features(SCRIBBLES), atol=0.02)


def test_swapping_x_and_y_mirrors_the_planes():
    swapped = ink([stroke[:, ::-1] for stroke in SCRIBBLES[0]])
    expected = ink(SCRIBBLES[0])[(2 - np.arange(8)) % 8].transpose(0, 2, 1)
    np.testing.assert_allclose(swapped, expected, atol=0.01)


def test_degenerate_characters_are_finite():
    still = [[], [[(3, 3)]], [[(3, 3), (3, 3)]], [np.empty((0, 2))]]
    flat = [[[(0, 5), (9, 5)]], [[(5, 0)], [(5, 9)]], [[(0, 0), (1, 0), (0, 0)]]]
    features = stroke_features(still + flat)
    assert features.dtype == np.float32 and np.isfinite(features).all()
    assert features.any(1).tolist() == [False] * 4 + [True] * 3
    assert stroke_features([]).shape == (0, 512)


def test_batches_match_single_characters():
    many = stroke_features(SCRIBBLES * 40)
    np.testing.assert_array_equal(many[-4:], many[:4])
    points, drawn = np.concatenate(SCRIBBLES[1]), ~np.isin(np.arange(8), [0, 2, 5, 6])
    single = jax.jit(_strokes.direction_features)(points, drawn)
    np.testing.assert_allclose(single, many[1], atol=0.02)


def test_bad_strokes_are_named():
    with pytest.raises(ValueError, match=r"Character 1 .*NaN"):
        stroke_features([SCRIBBLES[0], [[(0, np.nan)]]])
    with pytest.raises(ValueError, match=r"Character 0 has a stroke of shape \(2,\)"):
        stroke_features([[(0, 0), (1, 1)]])
