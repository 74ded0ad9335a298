"""What each command does."""

import csv
import io
import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fieldjax import sklearn as estimators
from fieldjax.cli._demo import demo
from fieldjax.cli._flags import COVERAGE, FLAGS
from fieldjax.cli._images import is_for_images
from fieldjax.cli._inputs import field_numbers
from fieldjax.cli._messages import tell
from fieldjax.cli._new_rows import ModelInput, read_new, read_new_in_batches
from fieldjax.cli._training_rows import Training, read_bounds, read_class_mix, read_training
from fieldjax.core._wording import first_few
from fieldjax.sklearn._regressor import FieldRegressor
from fieldjax.storage._atomic import replacing
from fieldjax.storage._saving import load_with_source, save, save_with_source
from fieldjax.tables._images import printable
from fieldjax.tables._output import write_batches, write_table
from fieldjax.tables._text import listed

__all__ = [
    "demo",
    "diagnose",
    "evaluate",
    "fit",
    "predict",
    "profile",
    "score",
    "suggest",
    "transform",
]
_MODELS = {"ncm": "FieldNCM", "qdf": "FieldQDF", "csc": "KernelCSC", "sgmrf": "SpinGlassMRF"}


def fit(path: str) -> None:
    if FLAGS.out is None:
        raise ValueError("Say where to save the model with --out=FILE.")
    _check_output(FLAGS.out, path)
    data = read_training(path)
    (model, y), source = _estimator(data), data.source
    _tell_columns(data)
    if hasattr(model, "field_column"):
        if data.groups is None:
            message = (
                "There is no --field, so the model learns no styles. Name the sources' column."
            )
            warnings.warn(message, stacklevel=1)
        model.fit(data.x, pd.Series(y, data.x.index), groups=data.groups, **_stored(data))
        _restore_types(model, y, data.y)
    else:
        model.fit(data.x, y)
        source = source | {"field": []}  # it treats rows one by one
    save_with_source(model, FLAGS.out, source)
    fields = "" if (field := field_numbers(data.groups)) is None else f", {field.max() + 1} fields"
    classes = "" if FLAGS.target else f" and {len(model.classes_)} classes"
    tell(f"Saved a {type(model).__name__} of {len(data.x)} rows{fields}{classes} to {FLAGS.out}.")


def evaluate(path: str) -> None:
    from fieldjax import evaluation  # the commands that only apply a model do without it

    _check_output(FLAGS.report, path)
    data = read_training(path)
    model, y = _estimator(data)
    if hasattr(model, "field_column") and data.groups is None:
        raise ValueError(
            "evaluate holds out whole groups: name their column with --field. "
            "For rows that have none, use --model=csc."
        )
    _tell_columns(data)
    options = {"folds": FLAGS.folds, "hold_out": data.hold_out} | _stored(data) | _depth()
    _show(evaluation.evaluate(model, data.x, y, data.groups, **options), path)


def score(model_path: str, path: str) -> None:
    from fieldjax import evaluation

    _check_output(FLAGS.report, model_path, *filter(None, [FLAGS.profiles]), path)
    model, source = _load(model_path)
    rows = read_new(path, model, source, labelled=True)
    options = {name: value for name, value in rows.options.items() if name != "known"}
    _show(evaluation.score(model, rows.x, rows.y, **options, **_depth()), path)


def predict(model_path: str, path: str) -> None:
    asked = {"_assess": "--coverage"} if FLAGS.coverage else {}
    asked |= {"predict_proba": "--proba"} if FLAGS.proba else {}
    asked |= {"novelty": "--novelty"} if FLAGS.novelty else {}
    model, source = _load_for(model_path, path, asked)
    batches, specimen = read_new_in_batches(path, model, source)
    shares = ["novelty"] * FLAGS.novelty + (_probability_columns(model) if FLAGS.proba else [])
    write_batches((_predicted(model, rows) for rows in batches), FLAGS.out, shares, specimen)


def transform(model_path: str, path: str) -> None:
    model, rows = _open(model_path, path, "transform")
    assert rows.table is not None  # only kernel models read images
    names = list(model.get_feature_names_out())
    cleaned = pd.DataFrame(model.transform(rows.x, **rows.options)).set_axis(names, axis=1)
    cells = rows.table.cells.copy()
    for name, column in rows.table.find(names).items():
        if rows.x[name].dtype.kind == "f":  # categories stay as they were written
            cells[column] = cleaned[name].to_numpy(float)
    write_table(cells, FLAGS.out)


def diagnose(model_path: str, path: str) -> None:
    model, rows = _open(model_path, path, "diagnose", needs_fields=True)
    lines = model.diagnose(rows.x, **rows.options)
    names = [", ".join(map(str, v)) if isinstance(v, tuple) else v for v in lines.index]
    lines = _beside(pd.DataFrame({"field": names}), lines.reset_index(drop=True))
    write_table(lines, FLAGS.out, rounded=list(lines.drop(columns="field").select_dtypes("float")))


def suggest(model_path: str, path: str) -> None:
    model, rows = _open(model_path, path, "suggest", needs_fields=True)
    assert rows.table is not None
    at = model.suggest(rows.x, **rows.options, n=FLAGS.n)
    at = at[np.argsort(np.asarray(field_numbers(rows.options["groups"]))[at], kind="stable")]
    cells = (rows.table.cells if FLAGS.keep is None else rows.ids).iloc[at]
    table = _beside(cells, pd.DataFrame({"row": cells.index}))
    write_table(table.iloc[:, np.roll(np.arange(table.shape[1]), 1)], FLAGS.out)


def profile(model_path: str, path: str) -> None:
    if FLAGS.out is None:
        raise ValueError("Say where to save the profiles with --out=FILE.")
    model, rows = _open(model_path, path, "profile", needs_fields=True)
    profiles = model._profile_each(rows.x, **rows.options)
    save(profiles, FLAGS.out)
    tell(f"Saved the profiles of {first_few(map(repr, profiles))} to {FLAGS.out}.")


def _predicted(model: Any, rows: ModelInput) -> pd.DataFrame:
    if isinstance(model, FieldRegressor):
        values, ends = model._assess(rows.x, **rows.options, coverage=FLAGS.coverage or COVERAGE)
        interval = {"low": ends[:, 0], "high": ends[:, 1]} if FLAGS.coverage else {}
        return _beside(rows.ids, pd.DataFrame({"prediction": values} | interval))
    p, sets, novelty = _ask(model, rows)
    labels = model.predict(rows.x, **rows.options) if p is None else model.classes_[p.argmax(1)]
    results = pd.DataFrame({"prediction": labels})
    if FLAGS.coverage:
        results["set"] = _as_text(sets, model.classes_)
    if FLAGS.novelty:
        results["novelty"] = novelty
    if FLAGS.proba:
        shares = pd.DataFrame(p, columns=_probability_columns(model))
        if model.classes_.dtype.kind in "iuf":
            shares = shares.iloc[:, np.argsort(model.classes_)]
        results = results.join(shares)
    return _beside(rows.ids, results)


def _probability_columns(model: Any) -> list[str]:
    return [f"p_{label}" for label in model.classes_]


def _ask(model: Any, rows: ModelInput) -> tuple[Any, Any, Any]:
    """Probabilities, sets and novelty, or None where the flags need none."""
    if FLAGS.coverage:
        return model._assess(rows.x, **rows.options, coverage=FLAGS.coverage, novelty=FLAGS.novelty)
    p = model.predict_proba(rows.x, **rows.options) if FLAGS.proba else None
    return p, None, model.novelty(rows.x, **rows.options) if FLAGS.novelty else None


def _estimator(data: Training) -> tuple[Any, np.ndarray]:
    """The model that the flags ask for, and the labels to train it on."""
    cues = data.source.get("cues")
    name = FLAGS.model or ("csc" if cues else "field")
    if name != "field":
        settings = {"cues": cues} if cues and name == "csc" else {}
        return getattr(estimators, _MODELS[name])(**settings), data.y
    shared = {
        "ordered": FLAGS.ordered,
        "time_column": data.time,
        "check_leakage": not FLAGS.trust_evidence,
    }
    if FLAGS.target:
        own = {"bounds": read_bounds(), "on_unfamiliar": FLAGS.on_unfamiliar}
        return estimators.FieldRegressor(**shared, **own), data.y
    # Its random draws follow the order of the classes, and 10 sorts before 2 only as text. With
    # text for labels, a Parquet file gives the very model that the same table does as CSV.
    y = pd.Series(data.y).astype(str).to_numpy(object)
    return estimators.FieldClassifier(read_class_mix(y), **shared), y


def _stored(data: Training) -> dict[str, pd.DataFrame]:
    return {} if data.evidence is None else {"evidence": data.evidence}


def _restore_types(model: Any, text: np.ndarray, labels: np.ndarray) -> None:
    """Gives a model that was trained on `text` the `labels` that it stands for."""
    if isinstance(model, estimators.FieldClassifier):
        first = pd.Series(text).drop_duplicates()
        typed = pd.Series(labels[first.index], first)
        model.classes_ = typed[model.classes_].to_numpy(labels.dtype)
        if isinstance(model.class_mix, dict):
            names = typed[list(model.class_mix)].tolist()
            model.class_mix = dict(zip(names, model.class_mix.values(), strict=True))


def _tell_columns(data: Training) -> None:
    if "cues" in data.source:
        tell(f"Used the cues {listed(list(data.source['cues']))}.")
        return
    names, categories = [name for name in data.x if name != data.time], data.source["categorical"]
    kinds = f" These hold categories: {listed(categories, most=100)}." * bool(categories)
    tell(f"Used {len(names)} feature columns: {listed(names, most=100)}.{kinds}")


def _check_output(path: str | None, *inputs: str) -> None:
    """Refuses before the work, rather than after it."""
    if path is None:
        return
    target = Path(path)
    if target.is_dir() or not target.resolve().parent.is_dir():
        raise ValueError(f"Cannot write {path!r}: it must be a file in a folder that exists.")
    if target.is_file() and any(map(target.samefile, inputs)):
        raise ValueError(f"Writing to {path} would overwrite an input.")
    is_inside = any(target.resolve().is_relative_to(Path(each).resolve()) for each in inputs)
    if is_inside and target.suffix.lower() == ".parquet" and not is_for_images(Path(inputs[-1])):
        raise ValueError(f"{path} would become a part of the input. Write it outside that folder.")


def _load(path: str) -> tuple[Any, dict[str, Any]]:
    model, source = load_with_source(path)
    if not (hasattr(model, "classes_") or isinstance(model, FieldRegressor)):
        raise ValueError(f"{path} holds no model, but profiles, a stream or a bare pytree.")
    if hasattr(model, "field_column"):
        model.on_unfamiliar = FLAGS.on_unfamiliar
    return model, source


def _open(
    model_path: str, path: str, method: str, needs_fields: bool = False
) -> tuple[Any, ModelInput]:
    """The model, which must have the command's `method`, and its input."""
    model, source = _load_for(model_path, path, {method: method})
    return model, read_new(path, model, source, needs_fields=needs_fields)


def _load_for(model_path: str, path: str, methods: dict[str, str]) -> tuple[Any, dict[str, Any]]:
    """The model must have the `methods`, which the user asked for by these names."""
    _check_output(FLAGS.out, model_path, *filter(None, [FLAGS.profiles]), path)
    methods = methods | ({"profile": "--profiles"} if FLAGS.profiles else {})
    model, source = _load(model_path)
    for method, asked in methods.items():
        if not hasattr(model, method):
            kind = "a model of --model=field" if hasattr(model, "field_column") else "a field model"
            kind = "a model of classes" if isinstance(model, FieldRegressor) else kind
            name = "regressor" if isinstance(model, FieldRegressor) else type(model).__name__
            raise ValueError(f"{asked} needs {kind}, and this is a {name}.")
    return model, source


def _beside(given: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
    """The user's columns, renamed where ours have their names, and then ours."""
    taken, names = {*given, *results}, {}
    for name in set(given) & set(results):
        names[name] = f"input_{name}"
        while names[name] in taken:
            names[name] = f"input_{names[name]}"
    return pd.concat([given.rename(columns=names).reset_index(drop=True), results], axis=1)


def _as_text(sets: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Each set's labels with bars between them. One that holds a bar is quoted, as in CSV."""

    def written(members: np.ndarray) -> str:
        line = io.StringIO()
        csv.writer(line, delimiter="|").writerow(classes[members])
        return line.getvalue().removesuffix("\r\n")

    distinct, which = np.unique(sets, axis=0, return_inverse=True)
    return np.array(list(map(written, distinct)), object)[which.ravel()]


def _depth() -> dict[str, Any]:
    coverage = FLAGS.coverage or COVERAGE
    return {"coverage": coverage, "thorough": bool(FLAGS.report), "positive": FLAGS.positive}


def _show(result: Any, path: str) -> None:
    print(json.dumps(result.figures, indent=1) if FLAGS.json else result, flush=True)
    if FLAGS.report:
        page = result.to_html(printable(Path(path).resolve().name))
        with replacing(FLAGS.report) as file:
            file.write(page.encode())
        tell(f"Wrote the report to {FLAGS.report}.")
