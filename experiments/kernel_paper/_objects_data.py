"""COIL-100 and ETH-80 as image features, and ETH-80's objects on new backgrounds."""

import dataclasses
import re
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter

import fieldjax
from experiments._common import OUT_DIR, data_path
from fieldjax.core._progress import progress
from fieldjax.storage._atomic import replacing
from fieldjax.tables._images import find_images, read_image

BACKGROUNDS = "black", "cluttered", "white", "textured"
_SIX = "cup", "car", "cow", "dog", "horse", "pear"
_COIL = "https://www.cs.columbia.edu/CAVE/databases/SLAM_coil-20_coil-100/coil-100/coil-100.zip"
_ETH = "https://datasets.d2.mpi-inf.mpg.de/eth80/eth80-cropped256.tgz"


@dataclasses.dataclass(frozen=True)
class Views:
    """Features, and for each view its object's number and its own (the angle, in COIL-100)."""

    x: np.ndarray
    y: np.ndarray
    view: np.ndarray


def _features(name: str, files: list[Path]) -> np.ndarray:
    cache = Path(OUT_DIR.value) / f"{name}-{len(files)}-{fieldjax.__version__}.npy"
    if not cache.exists():
        cache.parent.mkdir(parents=True, exist_ok=True)
        x = fieldjax.image_features(map(read_image, progress(files, name)))
        with replacing(cache) as file:
            np.save(file, x)
    return np.load(cache)


def coil(objects: int = 100) -> Views:
    """The first `objects` of COIL-100."""
    found = [
        (int(match[1]) - 1, int(match[2]), file)
        for file in find_images(data_path("coil-100", _COIL))
        if (match := re.fullmatch(r"obj(\d+)__(\d+)", file.stem)) and int(match[1]) <= objects
    ]
    y, angle, files = zip(*sorted(found), strict=True)
    return Views(_features("coil-100", list(files)), np.array(y), np.array(angle))


def _eth_objects() -> dict[str, list[Path]]:
    """Each object's views by name. Objects come one from each category in turn."""
    objects: dict[str, list[Path]] = {}
    for file in find_images(data_path("eth-80", _ETH)):
        if file.parent.name != "maps":
            objects.setdefault(file.parent.name, []).append(file)
    category = [name.rstrip("0123456789") for name in objects]
    place = {name: category[:k].count(category[k]) for k, name in enumerate(objects)}
    return dict(sorted(objects.items(), key=lambda item: place[item[0]]))


def eth(objects: int = 80) -> Views:
    """The first `objects` of ETH-80."""
    chosen = list(_eth_objects().values())[:objects]
    found = [(k, view, file) for k, files in enumerate(chosen) for view, file in enumerate(files)]
    y, view, files = zip(*found, strict=True)
    return Views(_features("eth-80", list(files)), np.array(y), np.array(view))


def _paste(file: Path, background: np.ndarray, step: int = 1) -> np.ndarray:
    """The object in `file`, shrunk by `step`, over `background`."""
    (mask,) = file.parent.glob(f"maps/{file.stem}-map.*")
    alpha = read_image(mask)[::step, ::step] / 255
    return alpha * read_image(file)[::step, ::step] + (1 - alpha) * background


def _background(kind: str, side: int, others: list[Path], rng: np.random.Generator) -> np.ndarray:
    def noise(width: float, channels: int) -> np.ndarray:
        field = gaussian_filter(rng.standard_normal((side, side, channels)), (width, width, 0))
        return field / field.std()

    canvas = np.zeros((side, side, 3))
    if kind == "cluttered":
        small = -(-side // 3)
        for top, left in rng.integers(side - small, size=(4, 2)):
            patch = canvas[top : top + small, left : left + small]
            patch[:] = _paste(others[rng.integers(len(others))], patch, step=3)
    elif kind == "white":
        canvas += 230 + 6 * noise(side / 32, 1)
    elif kind == "textured":
        canvas += 120 + 45 * noise(side / 48, 3)
    return canvas.clip(0, 255)


def six_objects(rng: np.random.Generator) -> dict[str, Views]:
    """Six objects of ETH-80, cut out by their masks, on each of the backgrounds."""
    objects = _eth_objects()
    six = [next(name for name in objects if name.startswith(category)) for category in _SIX]
    others = [file for name in objects if name not in six for file in objects[name]]
    found = [(k, *view) for k, name in enumerate(six) for view in enumerate(objects[name])]
    y, view, files = zip(*found, strict=True)
    side = len(read_image(files[0]))

    def on(kind: str) -> Views:
        images = (_paste(file, _background(kind, side, others, rng)) for file in files)
        return Views(fieldjax.image_features(images), np.array(y), np.array(view))

    return {kind: on(kind) for kind in BACKGROUNDS}
