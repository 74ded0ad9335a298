"""Three methods on the table that ships with the package."""

from importlib import resources

import numpy as np
import pandas as pd

from fieldjax.core._progress import progress


def demo() -> None:
    from fieldjax.sklearn import FieldClassifier, FieldNCM  # which other commands do without

    with (resources.files("fieldjax") / "data" / "vowel.csv").open() as file:
        table = pd.read_csv(file)
    x, y, speaker = table.filter(regex=r"f\d"), table.vowel, table.speaker
    old, new = speaker < 8, speaker >= 8
    methods = {
        "single rows (NCM)": FieldNCM(rule="bdr", max_iter=0),
        "the paper's TBR": FieldNCM(),
        "FieldClassifier": FieldClassifier(),
    }
    errors = pd.DataFrame(
        {
            name: model.fit(x[old], y[old], speaker[old]).predict(x[new], speaker[new]) != y[new]
            for name, model in progress(methods.items(), "Models", delay=0)
        }
    )
    by_speaker = errors.groupby(speaker[new].map("speaker {:2}".format)).mean()
    by_speaker.loc["all"] = errors.mean()
    print("Deterding's 11 vowels. Trained on speakers 0-7, and tested on 7 new speakers.")
    print(f"Percent of their {np.count_nonzero(new)} rows that are wrong:\n")
    print(
        (100 * by_speaker).rename_axis(None).to_string(float_format="{:.2f}".format, col_space=20)
    )
