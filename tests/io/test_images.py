import numpy as np
import pytest
from PIL import Image

from fieldjax.io._images import find_images, find_labelled_images, read_image

GREY = np.arange(0, 240, 10, dtype=np.uint8).reshape(4, 6)
COLOUR = np.dstack([GREY] * 3)


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("grey.png", Image.fromarray(GREY)),
        ("palette.gif", Image.fromarray(GREY).convert("P")),
        ("deep.png", Image.fromarray(GREY.astype(np.uint16) * 257)),
        ("deep.tif", Image.fromarray(GREY.astype(np.uint16) * 257)),
        ("deep.pgm", Image.fromarray(GREY.astype(np.uint16) * 257)),
        ("float.tif", Image.fromarray(GREY / np.float32(255))),
        ("cmyk.tif", Image.fromarray(COLOUR).convert("CMYK")),
        ("black ink.png", Image.fromarray(np.dstack([0 * COLOUR, 255 - GREY]))),
    ],
)
def test_images_are_read_as_shown(tmp_path, name, image):
    image.save(tmp_path / name)
    levels = np.broadcast_to(np.atleast_3d(read_image(tmp_path / name)), COLOUR.shape)
    np.testing.assert_allclose(levels, COLOUR, atol=0.01)


def test_a_rotated_photo_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(COLOUR)).save(tmp_path / "photo.png", exif=exif)
    np.testing.assert_array_equal(read_image(tmp_path / "photo.png"), COLOUR)


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_a_broken_image_is_named(tmp_path, suffix):
    path = tmp_path / f"broken.{suffix}"
    Image.fromarray(np.random.default_rng(0).integers(256, size=(40, 40), dtype="u1")).save(path)
    whole = path.read_bytes()
    for data in (b"", b"text", whole[:30], whole[: len(whole) // 2]):
        path.write_bytes(data)
        with pytest.raises(ValueError, match=f"broken.{suffix} cannot be read"):
            read_image(path)


def test_an_untidy_folder(tmp_path):
    names = "b/2.JPG b/old/1.png 007/x.png 007/._x.png .git/y.png b/Thumbs.db cover.png"
    for name in names.split():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    with pytest.warns(UserWarning, match="Thumbs.db"), pytest.warns(UserWarning, match="cover"):
        files, labels = find_labelled_images(tmp_path)
    assert [file.name for file in files] == ["x.png", "2.JPG", "1.png"]
    assert labels == ["007", "b", "b"]
    with pytest.raises(ValueError, match="a subfolder of images for each class"):
        find_labelled_images(tmp_path / "007")
    (tmp_path / "empty").mkdir()
    with pytest.raises(ValueError, match="holds no images"):
        find_images(tmp_path / "empty")
