"""Table 1 of the field paper, on the Pointing'04 faces: python -m experiments.faces

Each pan angle is a field: the first eight, from -90 degrees, train, and the last five test.
The paper names no crop. Its 48 × 36 pixels are exactly an eighth of the 384 × 288 frame, so the
main table uses whole frames. A second table shows crops around the data set's face boxes.
"""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from experiments._common import QUICK, SEED, data_path, launch, markdown_table, write_results
from experiments.field_paper import _fields
from experiments.field_paper._fields import Method, Rows
from fieldjax import fit_pca
from fieldjax.core._progress import showing_progress
from fieldjax.sklearn import Fisherface

SOURCE = (
    "the Head Pose Image Database of Gourier, Hall and Crowley "
    "(crowley-coutaz.fr/HeadPoseDataSet/HeadPoseImageDatabase.tar.gz, folders Person01 to Person15)"
)
PAPER = {
    "Fisherface": 30.67,
    "NCM": 40.0,
    "Style mixture, singlet": 30.0,
    "Style mixture, field": 26.67,
    "Bilinear": 40.0,
    "field-NCM, VDR": 25.33,
    "field-NCM, TBR": 21.33,
}
PEOPLE, PANS, LAST_TRAINING_PAN = range(1, 16), range(-90, 91, 15), 15
VARIANTS = {  # each person's series of photographs, and the size of the crop in face boxes
    "Whole frame": (1, None),
    "Whole frame, series 2": (2, None),
    "2 × face box": (1, 2.0),
    "1.5 × face box": (1, 1.5),
    "Face box": (1, 1.0),
}


def read_face(path: Path, boxes: float | None) -> np.ndarray:
    """1,728 grey levels from 0 to 1. A crop is upright, and stops at the edge of the frame."""
    with Image.open(path) as file:
        image = file.convert("L")
    size, box = (48, 36), None
    if boxes:
        centre, extent = np.array(path.with_suffix(".txt").read_text().split()[-4:], float).reshape(
            2, 2
        )
        corners = np.clip(centre + [[-boxes / 2], [boxes / 2]] * extent, 0, image.size)
        size, box = (36, 48), tuple(corners.ravel())
    return np.asarray(image.resize(size, Image.Resampling.BILINEAR, box), np.float32).ravel() / 255


def load_faces(series: int, boxes: float | None) -> Rows:
    """Everyone's photographs at tilt 0."""
    rows = []
    for person in PEOPLE:
        for shot, pan in enumerate(PANS, 40):
            name = f"Person{person:02}/person{person:02}{series}{shot}+0{pan:+}.jpg"
            rows.append((read_face(data_path(f"pointing04/{name}", SOURCE), boxes), person, pan))
    return Rows(*map(np.array, zip(*rows, strict=True)))


def run_variant(pixels: Rows, seed: int, quick: bool) -> dict[str, Any]:
    trains = pixels.field <= LAST_TRAINING_PAN
    fisherface = Method("Fisherface", Fisherface(14), {"n_principal": (20, 40, 60, 80)})
    results = _fields.run_methods([fisherface], pixels[trains], pixels[~trains], quick)
    rows = Rows(np.asarray(fit_pca(pixels.x[trains], 100)(pixels.x)), pixels.y, pixels.field)
    methods = [
        _fields.ncm(),
        _fields.style_mixture("singlet", seed),
        _fields.style_mixture("field", seed),
        _fields.bilinear(rows[trains], n_dims=(4, 8, 12, 15)),
        _fields.field_ncm("vdr"),
        _fields.field_ncm("tbr"),
        *([] if quick else _fields.field_classifiers(declared=True)),
    ]
    return results | _fields.run_methods(methods, rows[trains], rows[~trains], quick)


def main(_: list[str]) -> None:
    data_path("pointing04", SOURCE)
    names = ["Whole frame", "Face box"] if QUICK.value else VARIANTS
    with showing_progress():
        results = {
            name: run_variant(load_faces(*VARIANTS[name]), SEED.value, QUICK.value)
            for name in names
        }
    whole = results["Whole frame"]
    by_crop = [[m, *(r[m]["error"] for r in results.values()), PAPER.get(m)] for m in whole]
    tables = (
        _fields.beside_paper(whole, PAPER),
        markdown_table(["Method", *names, "Paper"], by_crop),
    )
    write_results("faces", {"ours": results, "paper": PAPER}, "\n".join(tables))


if __name__ == "__main__":
    launch(main)
