import jax
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from fieldjax import colour_histogram, derivative_histogram, image_features
from fieldjax.features import _histograms

PHOTO = np.random.default_rng(0).integers(256, size=(70, 150, 3), dtype=np.uint8)


def shares(values, low, high, bins):
    centres = low + (np.arange(bins) + 0.5) * (high - low) / bins
    return np.array([np.interp(values.ravel(), centres, hat) for hat in np.eye(bins)])


@pytest.mark.parametrize("sigma", [1, 4])
@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_derivatives_match_scipy_across_tiles(sigma, wrap):
    grey = PHOTO[..., 0]
    dx, dy = (
        sigma * gaussian_filter(grey.astype(float), sigma, order, mode="nearest", truncate=3)
        for order in [(0, 1), (1, 0)]
    )
    # SciPy leaves the cut filter's gain a little under 1.
    gain = gaussian_filter(np.arange(99.0), sigma, 1, truncate=3)[50]
    expected = shares(dx / gain, -32, 32, 16) @ shares(dy / gain, -32, 32, 16).T / grey.size
    histogram = wrap(lambda image: derivative_histogram(image, sigma))(grey)
    np.testing.assert_allclose(histogram, expected.ravel(), atol=1e-5)


def test_colours_match_numpy():
    channels = [shares(PHOTO[..., c], 0, 256, 6) for c in range(3)]
    expected = np.einsum("ip,jp,kp->ijk", *channels).ravel() / PHOTO[..., 0].size
    np.testing.assert_allclose(colour_histogram(PHOTO), expected, atol=1e-6)


def test_vmap():
    images = np.moveaxis(PHOTO[:20, :30], 2, 0)
    expected = [derivative_histogram(image) for image in images]
    np.testing.assert_allclose(jax.vmap(derivative_histogram)(images), expected, atol=1e-6)


def test_images_of_any_size_share_a_compilation():
    images = [PHOTO[:1, :1], PHOTO, PHOTO[:64, :65], np.tile(PHOTO, (4, 2, 1)), PHOTO[:9, :, 0]]
    features = image_features(images)
    assert _histograms._cue_counts._cache_size() == 1
    derivative_histogram(PHOTO[:2, :2, 0])
    compiled = _histograms._derivative_counts._cache_size()
    for row, image in zip(features, images, strict=True):
        colour = image if image.ndim == 3 else np.dstack([image] * 3)
        grey = colour @ [0.299, 0.587, 0.114]
        np.testing.assert_allclose(row[:256], derivative_histogram(grey), atol=1e-5)
        np.testing.assert_allclose(row[768:], colour_histogram(colour), atol=1e-5)
    assert _histograms._derivative_counts._cache_size() == compiled
    np.testing.assert_allclose(np.add.reduceat(features, [0, 256, 512, 768], 1), 1, rtol=1e-5)


@pytest.mark.parametrize(
    ("image", "message"),
    [(PHOTO, "shape"), (np.zeros((0, 4)), "shape"), (np.full((3, 3), np.nan), "NaN")],
)
def test_bad_images_are_refused(image, message):
    with pytest.raises(ValueError, match=message):
        derivative_histogram(image)
