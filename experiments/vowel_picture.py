"""The README's picture of new speakers' vowels: python -m experiments.vowel_picture"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from experiments._common import OUT_DIR, SEED, launch, markdown_table, write_results
from fieldjax import fit_fda, load_vowels
from fieldjax.sklearn import FieldClassifier
from fieldjax.storage._atomic import replacing


def main(_: list[str]) -> None:
    x, y, speaker = load_vowels()
    old, new = speaker < 8, speaker >= 8
    model = FieldClassifier(random_state=SEED.value).fit(x[old], y[old], groups=speaker[old])
    project = fit_fda(model.transform(x[old], speaker[old]), y[old], n_classes=11, n_components=2)
    panels = {
        "Row by row": (x[new], np.arange(new.sum())),
        "Adapted to each speaker": (model.transform(x[new], speaker[new]), speaker[new]),
    }
    figure, errors = Figure(figsize=(9, 3.8), layout="constrained"), {}
    for axes, title in zip(figure.subplots(1, 2, sharex=True, sharey=True), panels, strict=True):
        rows, groups = panels[title]
        is_wrong, at = model.predict(x[new], groups) != y[new], np.asarray(project(rows))
        errors[title] = 100 * float(is_wrong.mean())
        axes.scatter(at[:, 0], at[:, 1], s=16, c=y[new], cmap="Paired", vmin=0, vmax=11)
        axes.scatter(at[is_wrong, 0], at[is_wrong, 1], s=12, c="black", marker="x", linewidths=0.7)
        axes.set(title=f"{title}: {errors[title]:.0f}% wrong", xticks=[], yticks=[])
    figure.supxlabel("Seven new speakers. Each colour is a vowel, and × marks an error.", size=10)
    write_results("vowel_picture", errors, markdown_table(["Method", "Error, %"], errors.items()))
    with replacing(Path(OUT_DIR.value) / "vowels.png") as file:
        figure.savefig(file, format="png", dpi=100, metadata={"Software": None})


if __name__ == "__main__":
    launch(main)
