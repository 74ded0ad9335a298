"""CASIA's online handwriting, from `.pot` files to the rows of each protocol."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import jax
import numpy as np

from fieldjax import fit_fda, read_pot, stroke_features
from fieldjax.core._progress import progress
from fieldjax.storage._atomic import replacing

Arrays = dict[str, np.ndarray]
COMPONENTS = 160


def cached(path: Path, compute: Callable[[], Arrays]) -> Arrays:
    """The arrays at `path`, which are computed and written first if they are not there."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        arrays = compute()
        with replacing(path) as file:
            np.savez(file, allow_pickle=False, **arrays)
    with np.load(path) as file:
        return dict(file)


def fingerprint(files: Sequence[Path]) -> str:
    """A short digest of the files' contents, so that a cache never serves other data."""
    digest = hashlib.sha256()
    for file in files:
        digest.update(file.read_bytes())
    return digest.hexdigest()[:12]


def writer(file: Path) -> int:
    """The number in a file's name."""
    return int(file.name[:4])


def features(file: Path, cache: Path) -> Arrays:
    """The 512 features and the label of each of one writer's characters."""

    def extract() -> Arrays:
        characters = read_pot(file)
        return {"x": stroke_features(characters), "y": characters.labels}

    return cached(cache / f"{file.stem}-{fingerprint([file])}.npz", extract)


def random_third(field: np.ndarray, seed: int) -> np.ndarray:
    """A mask over a random third of each field's rows."""
    random = np.random.default_rng(seed)
    mask = np.zeros(len(field), bool)
    for value in np.unique(field):
        rows = np.flatnonzero(field == value)
        mask[random.choice(rows, len(rows) // 3, replace=False)] = True
    return mask


def reduce(
    files: Sequence[Path], cache: Path, tested: Callable[[np.ndarray], np.ndarray], classes: int
) -> Arrays:
    """The rows of the first `classes`, on the discriminant axes of those that are not `tested`.

    Each file is a field, numbered as its writer. All features together would take a gigabyte, so
    they are read again for each use.
    """
    labels = [features(file, cache)["y"] for file in progress(files, "Features")]
    y = np.unique(np.concatenate(labels), return_inverse=True)[1]
    field, kept = np.repeat(list(map(writer, files)), list(map(len, labels))), y < classes
    is_test, classes = np.zeros(len(y), bool), min(classes, y.max() + 1)
    is_test[kept] = tested(field[kept])

    def rows(some: np.ndarray) -> Iterator[np.ndarray]:
        return (features(file, cache)["x"][some[field == writer(file)]] for file in files)

    train = kept & ~is_test
    x = jax.device_put(np.concatenate(list(rows(train))))
    subspace = fit_fda(x, y[train], int(classes), min(COMPONENTS, int(classes) - 1))
    centre, axes = jax.device_get((subspace.centre, subspace.axes))
    reduced = np.concatenate([(part - centre) @ axes for part in rows(kept)])
    return {"x": reduced, "y": y[kept], "field": field[kept], "is_test": is_test[kept]}
