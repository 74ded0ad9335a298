"""Finds the images in a folder, and reads each as a viewer shows it."""

import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from fieldjax.tables._folders import files_under, note_skipped

_SUFFIXES = {
    *(".avif", ".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png"),
    *(".pnm", ".ppm", ".tif", ".tiff", ".webp"),
}
_FORMATS = "JPEG", "PNG", "BMP", "GIF", "TIFF", "PPM", "WEBP", "AVIF"
_DAMAGE = OSError, SyntaxError, ValueError, EOFError, TypeError, Image.DecompressionBombError
_TURNS = {  # by EXIF's orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_OVERSHOOT = 0.25  # past 0 or 1, as resizing or sharpening leaves in an image of floats


def printable(name: str) -> str:
    """A file name that can be written as UTF-8, even if it was not."""
    return os.fsencode(name).decode(errors="backslashreplace")


def is_image(file: Path) -> bool:
    return file.suffix.lower() in _SUFFIXES


def find_images(folder: Path) -> list[Path]:
    """The images at any depth under `folder`, sorted by path."""
    files = files_under(folder)
    images = list(filter(is_image, files))
    if not images:
        raise ValueError(f"{folder} holds no images ({', '.join(sorted(_SUFFIXES))}).")
    note_skipped(sorted(set(files) - set(images)), "of no known image type")
    return images


def find_labelled_images(folder: Path) -> tuple[list[Path], list[str]]:
    """The images in the subfolders of `folder`, and for each the name of its subfolder."""
    found = find_images(folder)
    images = [file for file in found if file.parent != folder]
    labels = [printable(file.relative_to(folder).parts[0]) for file in images]
    if len(set(labels)) < 2:
        raise ValueError(f"{folder} needs a subfolder of images for each class, and two at least.")
    note_skipped([file for file in found if file.parent == folder], "in no class's subfolder")
    return images, labels


def read_image(path: Path) -> np.ndarray:
    """Levels in 0..255, [height, width, 3] or [height, width], upright and over white."""
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} cannot be read as an image: it is not a regular file.")
    Image.init()
    try:
        with Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN]) as file:
            tags = dict(getattr(file, "tag_v2", {}))  # a TIFF's
            # The further pictures in a camera's JPEG are previews.
            has_more = file.format != "MPO" and getattr(file, "is_animated", False)
            image = _upright(file)
    except _DAMAGE as error:
        raise ValueError(f"{path} cannot be read as an image: {error}") from error
    if has_more:
        warnings.warn(f"{path} has several pages or frames. The first is used.", stacklevel=1)
    if image.mode.startswith(("I", "F")):  # `convert` would clip these, and not scale them
        return _deep_levels(path, image, tags)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB"))


def _upright(image: Image.Image) -> Image.Image:
    """As `ImageOps.exif_transpose`, which also rewrites the other tags, and fails on odd ones."""
    image.load()  # which turns a TIFF
    turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return image.copy() if turn is None else image.transpose(turn)


def _deep_levels(path: Path, image: Image.Image, tags: dict[int, Any]) -> np.ndarray:
    """A grey image of over 8 bits, scaled from the range that its depth stands for."""
    values = np.asarray(image, np.float32)
    bits = np.ravel(tags.get(ExifTags.Base.BitsPerSample, 16))[0]
    is_signed = np.ravel(tags.get(ExifTags.Base.SampleFormat, 1))[0] == 2
    white = 1.0 if image.mode == "F" else 2.0**bits - 1
    if image.mode == "F" or bits == 32 or is_signed:  # each viewer has its own range for these
        low, high = values.min(), values.max()
        if image.mode != "F" or not -_OVERSHOOT <= low <= high <= 1 + _OVERSHOOT:
            kind = "floats" if image.mode == "F" else f"{'signed ' * int(is_signed)}integers"
            raise ValueError(
                f"{path} holds {bits}-bit {kind} from {low:g} to {high:g}, so which level is white "
                "is unclear. Save it with 8 or 16 unsigned bits, or as floats from 0 to 1."
            )
    levels = np.clip(values / white, 0, 1) * 255
    if tags.get(ExifTags.Base.PhotometricInterpretation) == 0:  # white is zero
        levels = 255 - levels
    return np.where(values == image.info.get("transparency", np.nan), 255, levels)
