import struct

import numpy as np
import pytest
from PIL import Image, ImageOps

from fieldjax.tables._images import find_images, find_labelled_images, read_image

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


@pytest.mark.parametrize("suffix", ["jpg", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation(tmp_path, suffix, orientation):
    exif, path = Image.Exif(), tmp_path / f"photo.{suffix}"
    exif[0x0112] = orientation
    Image.fromarray(COLOUR).save(path, exif=exif)
    with Image.open(path) as image:
        np.testing.assert_array_equal(read_image(path), ImageOps.exif_transpose(image))


def test_a_tag_of_the_wrong_type_does_not_stop_the_turn(tmp_path):
    # The orientation, and a resolution that is text where it should be a fraction.
    tags = struct.pack("<HHII", 0x0112, 3, 1, 6) + struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    Image.fromarray(np.rot90(COLOUR)).save(tmp_path / "photo.jpg", exif=exif, quality=100)
    np.testing.assert_allclose(read_image(tmp_path / "photo.jpg").astype(int), COLOUR, atol=2)


def tiff(path, pixels, bits, photometric=1, sample_format=1):
    """A grey TIFF of GREY's shape, since Pillow writes few of these kinds."""
    height, width = GREY.shape
    tags = {256: width, 257: height, 258: bits, 259: 1, 262: photometric, 273: 8, 278: height}
    tags |= {279: len(pixels), 339: sample_format}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    header = b"II*\0" + struct.pack("<I", 8 + len(pixels))
    path.write_bytes(header + pixels + struct.pack("<H", len(tags)) + entries + bytes(4))
    return path


def test_twelve_bits_and_white_as_zero(tmp_path):
    digits = "".join(f"{round(level / 255 * 4095):03x}" for level in GREY.ravel().tolist())
    inverted = ((255 - GREY).astype("<u2") * 257).tobytes()
    twelve, negative = tmp_path / "a.tif", tmp_path / "b.tif"
    for path in tiff(twelve, bytes.fromhex(digits), 12), tiff(negative, inverted, 16, 0):
        np.testing.assert_allclose(read_image(path), GREY, atol=0.05)


@pytest.mark.parametrize(
    ("dtype", "sample_format", "depth"),
    [
        ("<f4", 3, "32-bit floats"),
        ("<u4", 1, "32-bit integers"),
        ("<i4", 2, "32-bit signed integers"),
        ("<i2", 2, "16-bit signed integers"),
    ],
)
def test_a_depth_with_no_agreed_white_is_named(tmp_path, dtype, sample_format, depth):
    pixels = GREY.astype(dtype)
    path = tiff(tmp_path / "deep.tif", pixels.tobytes(), 8 * pixels.itemsize, 1, sample_format)
    with pytest.raises(ValueError, match=f"deep.tif holds {depth} from 0 to 230"):
        read_image(path)


def test_a_transparent_level_of_sixteen_bits_is_white(tmp_path):
    Image.fromarray(GREY.astype(np.uint16) * 257).save(tmp_path / "deep.png", transparency=2570)
    expected = np.where(GREY == 10, 255, GREY)
    np.testing.assert_allclose(read_image(tmp_path / "deep.png"), expected, atol=0.01)


def test_further_pages_get_a_notice(tmp_path):
    first, second = Image.fromarray(COLOUR), Image.fromarray(0 * COLOUR)
    first.save(tmp_path / "pages.tif", save_all=True, append_images=[second])
    with pytest.warns(UserWarning, match="pages.tif has several pages"):
        np.testing.assert_array_equal(read_image(tmp_path / "pages.tif"), COLOUR)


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
