"""Table 2 of the field paper, on the shipped vowel table: python -m experiments.vowel"""

import numpy as np
from sklearn.cluster import KMeans
from sklearn.linear_model import RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from experiments._common import QUICK, SEED, launch, write_results
from experiments.field_paper import _fields
from experiments.field_paper._fields import Method, Rows
from fieldjax import load_vowels
from fieldjax.core._progress import showing_progress

PAPER = {
    "Multilayer perceptron": 49.0,
    "RBF network": 47.0,
    "1-nearest neighbour": 44.0,
    "Discriminant adaptive nearest neighbour (quoted)": 38.3,
    "NCM": 49.35,
    "Style mixture, singlet": 46.11,
    "Style mixture, field": 44.15,
    "Bilinear": 22.70,
    "field-NCM, BDR": 39.39,
    "field-NCM, TBR": 21.65,
}


def gaussian(distances: np.ndarray, width: float) -> np.ndarray:
    return np.exp(-((distances / width) ** 2) / 2)


def methods(train: Rows, seed: int, quick: bool) -> list[Method]:
    rbf_network = Pipeline(
        [
            ("centres", KMeans(random_state=seed)),
            ("units", FunctionTransformer(gaussian)),
            ("output", RidgeClassifier()),
        ]
    )
    rbf_grid = {
        "centres__n_clusters": (22, 88, 264),
        "units__kw_args": [{"width": width} for width in (1.0, 2.0, 4.0)],
        "output__alpha": (0.01, 1.0),
    }
    perceptron = MLPClassifier(solver="lbfgs", random_state=seed)
    in_paper = [
        Method(
            "Multilayer perceptron",
            perceptron,
            {"hidden_layer_sizes": (11, 22, 88), "alpha": (0.1, 1.0, 10.0)},
        ),
        Method("RBF network", rbf_network, rbf_grid),
        Method("1-nearest neighbour", KNeighborsClassifier(1)),
        _fields.ncm(),
        _fields.style_mixture("singlet", seed),
        _fields.style_mixture("field", seed),
        _fields.bilinear(train, n_dims=(2, 3, 4, 5, 6, 8)),
        _fields.field_ncm("bdr"),
        _fields.field_ncm("tbr"),
    ]
    further = [
        _fields.field_ncm("vdr"),
        _fields.mqdf(),
        _fields.field_qdf("tbr"),
        _fields.field_qdf("tbr", ", Mahalanobis", snt="mahalanobis"),
        *_fields.field_classifiers(declared=True),
    ]
    return in_paper if quick else in_paper + further


def main(_: list[str]) -> None:
    rows = Rows(*load_vowels())
    train, test = rows[rows.field < 8], rows[rows.field >= 8]
    with showing_progress():
        chosen = methods(train, SEED.value, QUICK.value)
        results = _fields.run_methods(chosen, train, test, QUICK.value)
    write_results("vowel", {"ours": results, "paper": PAPER}, _fields.beside_paper(results, PAPER))


if __name__ == "__main__":
    launch(main)
