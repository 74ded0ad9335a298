"""Finds the images in a folder, and reads each as a viewer shows it."""

import os
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

_SUFFIXES = {
    *(".avif", ".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png"),
    *(".pnm", ".ppm", ".tif", ".tiff", ".webp"),
}
_FORMATS = "JPEG", "PNG", "BMP", "GIF", "TIFF", "PPM", "WEBP", "AVIF"


def printable(name: str) -> str:
    """A file name that can be written as UTF-8, even if it was not."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _files(folder: Path, above: frozenset[Path] = frozenset()) -> list[Path]:
    """All files under `folder` by path, but for hidden ones. Links are followed, but not loops."""
    real = folder.resolve()
    if real in above:
        return []
    shown = (p for p in sorted(folder.iterdir()) if not p.name.startswith((".", "__MACOSX")))
    return [f for p in shown for f in (_files(p, above | {real}) if p.is_dir() else [p])]


def _note_skipped(files: list[Path], why: str) -> None:
    if files:
        warnings.warn(f"Skipped {len(files)} file(s) {why}, such as {files[0]}.", stacklevel=1)


def find_images(folder: Path) -> list[Path]:
    """The images at any depth under `folder`, sorted by path."""
    files = _files(folder)
    images = [file for file in files if file.suffix.lower() in _SUFFIXES]
    if not images:
        raise ValueError(f"{folder} holds no images ({', '.join(sorted(_SUFFIXES))}).")
    _note_skipped(sorted(set(files) - set(images)), "of no known image type")
    return images


def find_labelled_images(folder: Path) -> tuple[list[Path], list[str]]:
    """The images in the subfolders of `folder`, and for each the name of its subfolder."""
    found = find_images(folder)
    images = [file for file in found if file.parent != folder]
    labels = [printable(file.relative_to(folder).parts[0]) for file in images]
    if len(set(labels)) < 2:
        raise ValueError(f"{folder} needs a subfolder of images for each class, and two at least.")
    _note_skipped([file for file in found if file.parent == folder], "in no class's subfolder")
    return images, labels


def read_image(path: Path) -> np.ndarray:
    """Levels in 0..255, [height, width, 3] or [height, width], upright and over white."""
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} cannot be read as an image: it is not a regular file.")
    Image.init()
    try:
        with Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN]) as file:
            image = ImageOps.exif_transpose(file)
    except (OSError, SyntaxError, ValueError, EOFError, Image.DecompressionBombError) as error:
        raise ValueError(f"{path} cannot be read as an image: {error}") from error
    if image.mode.startswith(("I", "F")):  # `convert` would clip these, and not scale them
        white = 1 if image.mode == "F" else 65535
        return np.clip(np.nan_to_num(np.asarray(image, np.float32)) / white, 0, 1) * 255
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB"))
