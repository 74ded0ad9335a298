"""What each command does."""

import json
import warnings
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fieldjax._saving import load_with_source, save_with_source
from fieldjax.cli._flags import FLAGS
from fieldjax.cli._inputs import Labelled, read_class_mix, read_labelled, read_unlabelled
from fieldjax.cli._main import tell
from fieldjax.core._progress import progress
from fieldjax.io._atomic import replacing
from fieldjax.io._images import printable
from fieldjax.io._output import write_table
from fieldjax.io._table import listed
from fieldjax.sklearn import FieldClassifier, FieldNCM, FieldQDF, KernelCSC, SpinGlassMRF

_MODELS = {"ncm": FieldNCM, "qdf": FieldQDF, "csc": KernelCSC, "sgmrf": SpinGlassMRF}


def _estimator(data: Labelled) -> Any:
    cues = data.source.get("cues")
    name = FLAGS.model or ("csc" if cues else "field")
    if name == "field":
        return FieldClassifier(class_mix=read_class_mix(data.y))
    if FLAGS.class_mix is not None:
        raise ValueError(f"--class_mix applies to --model=field only, and this model is {name}.")
    return KernelCSC(cues=cues) if cues and name == "csc" else _MODELS[name]()


def _check_output(path: str | None, *inputs: str) -> None:
    """Refuses before the work, rather than after it."""
    if path is None:
        return
    target = Path(path)
    if target.is_dir() or not target.resolve().parent.is_dir():
        raise ValueError(f"Cannot write {path!r}: it must be a file in a folder that exists.")
    if target.is_file() and any(map(target.samefile, inputs)):
        raise ValueError(f"Writing to {path} would overwrite an input.")


def fit(train: str) -> None:
    if FLAGS.out is None:
        raise ValueError("Say where to save the model with --out=FILE.")
    _check_output(FLAGS.out, train)
    data = read_labelled(train)
    model = _estimator(data)
    if hasattr(model, "field_column"):
        if data.groups is None:
            message = (
                "There is no --field, so the model learns no styles. Name the sources' column."
            )
            warnings.warn(message, stacklevel=1)
        model.fit(data.x, data.y, groups=data.groups)
        model._source = data.source
    else:
        model.fit(data.x, data.y)
        model._source = data.source | {"field": []}  # it treats rows one by one
    save_with_source(model, FLAGS.out, model._source)
    fields = "" if data.groups is None else f", {len(pd.unique(data.groups))} fields"
    if "cues" in data.source:
        tell(f"Used the cues {listed(list(data.source['cues']))}.")
    else:
        tell(f"Used {data.x.shape[1]} feature columns: {listed(list(data.x), most=100)}.")
    tell(
        f"Saved a {type(model).__name__} of {len(data.x)} rows{fields} "
        f"and {len(model.classes_)} classes to {FLAGS.out}."
    )


def _load(path: str) -> Any:
    model, source = load_with_source(path)
    if not hasattr(model, "fit"):
        raise ValueError(f"{path} holds a stream, which only Python can resume.")
    model._source = source
    return model


def predict(model_path: str, path: str) -> None:
    _check_output(FLAGS.out, model_path, path)
    model = _load(model_path)
    rows = read_unlabelled(path, model)
    results = pd.DataFrame({"prediction": model.predict(rows.x, **rows.options)})
    if FLAGS.proba:
        names = [f"p_{label}" for label in model.classes_]
        results = results.join(
            pd.DataFrame(model.predict_proba(rows.x, **rows.options), None, names)
        )
    ids = rows.ids.rename(columns={name: f"input_{name}" for name in results})
    write_table(ids.reset_index(drop=True).join(results), FLAGS.out)


def transform(model_path: str, path: str) -> None:
    _check_output(FLAGS.out, model_path, path)
    model = _load(model_path)
    if not hasattr(model, "transform"):
        raise ValueError(f"transform needs a field model, and this is a {type(model).__name__}.")
    rows = read_unlabelled(path, model)
    assert rows.table is not None  # only kernel models read images
    cells = rows.table.cells.copy()
    features = list(map(rows.table.find, model.get_feature_names_out()))
    cells[features] = model.transform(rows.x, **rows.options)
    write_table(cells, FLAGS.out)


def evaluate(path: str) -> None:
    from fieldjax.cli import _evaluation

    _check_output(FLAGS.report, path)
    data = read_labelled(path)
    study = _evaluation.cross_validate(_estimator(data), data, FLAGS.folds, bool(FLAGS.report))
    figures = _evaluation.summarise(study)
    print(json.dumps(figures, indent=1) if FLAGS.json else _evaluation.as_text(figures))
    if FLAGS.report:
        from fieldjax.cli import _report  # matplotlib loads slowly

        page = _report.page(study, figures, printable(Path(path).resolve().name))
        with replacing(FLAGS.report) as file:
            file.write(page.encode())
        tell(f"Wrote the report to {FLAGS.report}.")


def demo() -> None:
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
