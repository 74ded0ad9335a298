"""CASIA's online handwriting, from `.pot` files to the rows of each protocol."""

import functools
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from experiments.field_paper._fields import Rows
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


def load_writers(files: Sequence[Path], cache: Path) -> Rows:
    """The 512 features of every character. Each file is a field, numbered as its writer."""

    def extract(file: Path) -> Arrays:
        characters = read_pot(file)
        return {"x": stroke_features(characters), "y": characters.labels}

    writers = [
        cached(cache / f"{file.stem}-{fingerprint([file])}.npz", functools.partial(extract, file))
        for file in progress(files, "Features")
    ]
    x, labels = (np.concatenate([arrays[key] for arrays in writers]) for key in "xy")
    field = np.repeat(list(map(writer, files)), [len(w["y"]) for w in writers])
    return Rows(x, np.unique(labels, return_inverse=True)[1], field)


def random_third(field: np.ndarray, seed: int) -> np.ndarray:
    """A mask over a random third of each field's rows."""
    random = np.random.default_rng(seed)
    mask = np.zeros(len(field), bool)
    for value in np.unique(field):
        rows = np.flatnonzero(field == value)
        mask[random.choice(rows, len(rows) // 3, replace=False)] = True
    return mask


def reduce(rows: Rows, is_test: np.ndarray) -> Arrays:
    """All rows on the discriminant axes of the training rows, with `is_test` beside them."""
    n_classes = int(rows.y.max()) + 1
    train = rows[~is_test]
    subspace = fit_fda(train.x, train.y, n_classes, min(COMPONENTS, n_classes - 1))
    x = np.concatenate([subspace(part) for part in np.array_split(rows.x, 16)])
    return {"x": x, "y": rows.y, "field": rows.field, "is_test": is_test}
