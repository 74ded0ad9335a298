"""A folder of images, as the histograms that the flags or a model name."""

from pathlib import Path

import numpy as np
import pandas as pd

from fieldjax.cli._flags import FLAGS
from fieldjax.cli._inputs import refuse_flags, split
from fieldjax.core._progress import progress
from fieldjax.features._histograms import CUE_NAMES, CUES, image_features
from fieldjax.tables._folders import files_under
from fieldjax.tables._images import is_image, read_image
from fieldjax.tables._parquet import is_parquet
from fieldjax.tables._text import listed

_FOR_TABLES = (
    "label field ignore categorical time known keep keep_all hold_out encoding sheet missing"
)


def is_for_images(path: Path) -> bool:
    """Whether this is a folder, and not one of a table's parts."""
    if not path.is_dir():
        return False
    files = files_under(path)
    if any(map(is_parquet, files)):  # a plot may lie beside parts, and a table beside images
        return any(map(is_image, files)) and not FLAGS.label
    return any(map(is_image, files)) or not FLAGS.label


def refuse_table_flags() -> None:
    refuse_flags(_FOR_TABLES, "is for tables, so it does not apply to images")


def chosen_cues() -> dict[str, int]:
    """The width of each histogram that --cues asks for."""
    names = split(FLAGS.cues) or list(CUE_NAMES)
    if unknown := [name for name in names if name not in CUE_NAMES]:
        raise ValueError(f"--cues has {listed(unknown)}. The cues are {listed(CUE_NAMES)}.")
    return {name: width for name, width in zip(CUE_NAMES, CUES, strict=True) if name in names}


def histograms(files: list[Path], cues: dict[str, int]) -> pd.DataFrame:
    x = image_features(map(read_image, progress(files, "Images")))
    return pd.DataFrame(x[:, np.repeat([name in cues for name in CUE_NAMES], CUES)])
