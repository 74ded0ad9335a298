"""The estimator to recommend."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array
from sklearn.utils import gen_batches
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import check_is_fitted

from fieldjax.core._batches import Fields, map_fields, map_rows
from fieldjax.core._compile import lean_jit
from fieldjax.core._numerics import CHUNK, argmax
from fieldjax.core._status import Status
from fieldjax.sklearn._base import FieldEstimator, Inputs, Output, report_statuses
from fieldjax.sklearn._rehearsal import rehearse
from fieldjax.sklearn._stream import FieldStream
from fieldjax.sklearn._training import Trainer, calibrated, group_means
from fieldjax.sklearn._validation import encode_known, warn
from fieldjax.style._candidates import MANY_CLASSES
from fieldjax.style._classify import (
    StyleModel,
    classify_field,
    classify_rows,
    remove_style,
    style_size,
)
from fieldjax.style._embedding import MOST_FEATURES, Embedding


def _as_output(log_probabilities: Array, output: str) -> Array:
    return argmax(log_probabilities) if output == "labels" else jax.nn.softmax(log_probabilities)


def _in_parts(embed: Callable[[np.ndarray], Any], x: np.ndarray, order: np.ndarray) -> np.ndarray:
    """`embed(x[order])`, without its float64 copies of the whole table."""
    parts = gen_batches(len(x), max(CHUNK // 8 // x.shape[1], 256))
    return np.concatenate([embed(x[order[part]]) for part in parts])


@functools.partial(lean_jit, static_argnames="output")
def _rows(model: StyleModel, output: str, x: Array) -> Array:
    return _as_output(classify_rows(model, x) + model.log_class_weights, output)


@functools.partial(lean_jit, static_argnames="output")
def _fields(model: StyleModel, means: Array, output: str, rows: tuple, weights: Array) -> tuple:
    def one_field(weights: Array, x: Array, known: Array | None, *columns: Array) -> tuple:
        verdict, prior = classify_field(model, x, weights, known), model.experts.raw_prior
        about = {"status": verdict.info.status}
        if output == "rows":
            return remove_style(prior, x, weights, verdict, columns[0], means) - columns[0], about
        if output == "diagnostics":
            return (), about | {
                "steps": verdict.info.steps,
                "style_size": style_size(prior, x, weights, verdict),
                "changed": verdict.changed,
                "training_mix": verdict.training_mix,
            }
        return _as_output(verdict.weighted(model), output), about

    return jax.vmap(one_field)(weights, *rows)


class FieldClassifier(FieldEstimator):
    """Adapts to each new field as far as held-out training fields show that it pays.

    It needs no tuning and no preparation of the columns.

    Args:
      class_mix: "auto" lets each field's evidence decide between the training mix of classes and
        a free one. "as_trained" declares that every field has the training mix. Proportions, as a
        dict by class or in the order of `classes_`, declare another.
      class_weight: None, "balanced", or a dict by class. It scales the probabilities.
      field_column: the name or position of a column of X that holds the field ids.

    Attributes:
      adapts_: False where adapting did not help on held-out fields, so that rows go one by one.
      validation_: the errors on those fields, by kind of field, adapted and as single rows.
    """

    _largest_value = 1e150  # the columns are standardised in float64

    def __init__(
        self,
        class_mix: Any = "auto",
        class_weight: Any = None,
        field_column: str | int | None = None,
    ) -> None:
        self.class_mix, self.class_weight = class_mix, class_weight
        self.field_column = field_column

    def _numbers_to_adapt(self, features: int) -> int:
        # Each expert has an opinion on every row and class.
        by_class = 10 + 8 * len(self.model_.experts.anchors)
        return 10 * min(features, MOST_FEATURES) + by_class * len(self.classes_)

    def _fit(self, rows: Inputs, y: np.ndarray) -> None:
        x, fields = rows.x, rows.training_fields
        mix, classes = self._proportions(), len(self.classes_)
        declared = mix is not None or self.class_mix == "as_trained"
        log_weights = self._log_class_weights(y) + (
            0 if mix is None else np.where(mix > 0, 0, -1e4)
        )
        embedding = Embedding.fit(x)
        self._class_means = group_means(embedding.scores(x), y, classes)

        several = len(fields.ids) > 1
        if not several:  # random parts stand in for fields, to calibrate single rows
            parts = np.random.default_rng(0).permutation(len(y)) % 4
            fields = Fields(np.unique(parts), parts)
        views = 3 if several and mix is None and classes < MANY_CLASSES else 1
        trainer = Trainer(embedding(x), y, fields, views)
        lessons = rehearse(trainer, declared, several)
        experts = trainer.fit(np.ones(len(y), bool), final=True)
        experts, trust = calibrated(experts, lessons.temperatures, lessons.tempers), lessons.trust
        if mix is not None:  # only now, because the rehearsed fields have the training mix
            experts = dataclasses.replace(experts, mix=np.maximum(mix, 1e-9).astype(np.float32))
        # A declared mix is knowledge that the training fields need not confirm.
        self.adapts_ = mix is not None or lessons.helps
        self.validation_ = lessons.errors
        model = StyleModel(
            embedding, experts, trust, np.array(self.adapts_), log_weights.astype(np.float32)
        )
        self.model_ = jax.device_get(model)
        if several and not self.adapts_:
            warn("Adapting did not help on held-out training fields: rows will go one by one.")

    def _proportions(self) -> np.ndarray | None:
        """The declared mix in the order of `classes_`, if it is given as numbers."""
        mix, classes = self.class_mix, self.classes_.tolist()
        if isinstance(mix, str) and mix in ("auto", "as_trained"):
            return None
        if isinstance(mix, Mapping | pd.Series):
            if strangers := set(mix.keys()) - set(classes):
                raise ValueError(f"class_mix names {strangers.pop()!r}, which is not a class.")
            mix = [mix.get(label, 0) for label in classes]
        shares = np.asarray(mix)
        numeric = shares.dtype.kind in "iuf" and shares.shape == (len(classes),)
        if not (numeric and (shares >= 0).all() and 0 < shares.sum() < np.inf):
            raise ValueError(
                f'class_mix must be "auto", "as_trained", or a proportion of at least 0 for each '
                f"of the {len(classes)} classes, not {self.class_mix!r}."
            )
        return shares / shares.sum()

    def _log_class_weights(self, y: np.ndarray) -> np.ndarray:
        weight = self.class_weight
        if isinstance(weight, Mapping):
            number = {label: k for k, label in enumerate(self.classes_.tolist())}
            if strangers := set(weight) - set(number):
                raise ValueError(f"class_weight names {strangers.pop()!r}, which is not a class.")
            weight = {number[label]: value for label, value in weight.items()}
        weights = compute_class_weight(weight, classes=np.arange(len(self.classes_)), y=y)
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise ValueError(f"class_weight must hold numbers of at least 0, not {weight!r}.")
        return np.log(np.maximum(weights, 1e-300))

    def _apply(self, rows: Inputs, known: np.ndarray, output: Output) -> np.ndarray:
        x, fields = rows.x, rows.fields
        if output == "rows":
            cleaned, embedding = x.copy(), self.model_.embedding
            if fields:
                moves = self._by_field(x, fields, known, output)[0]
                cleaned[:, embedding.columns] += moves * embedding.scale
            return cleaned
        if fields and (self.adapts_ or (known >= 0).any()):
            return self._by_field(x, fields, known, output)[0]
        classify = functools.partial(_rows, jax.device_put(self.model_), output)
        return map_rows(classify, self.model_.embedding(x), max(self._class_means.shape))

    def _by_field(self, x: np.ndarray, fields: Fields, known: np.ndarray, output: str) -> tuple:
        # Rounding can tip a near tie, so rows go in an order that depends on their values alone.
        # The embedding's product rounds by position too, so this comes first.
        order = np.argsort(np.ascontiguousarray(x).view(np.uint32).sum(1), kind="stable")
        known, fields = known[order], Fields(fields.ids, fields.of_row[order])
        embedding = self.model_.embedding
        rows = (
            _in_parts(embedding, x, order),
            known if (known >= 0).any() else None,
            *([_in_parts(embedding.scores, x, order)] if output == "rows" else []),
        )
        run = functools.partial(_fields, *jax.device_put((self.model_, self._class_means)), output)
        result, about = map_fields(
            run, fields, rows, 4 * max(self.model_.experts.priors.means.shape)
        )
        # Soft labels that still drift a little at the last step are no cause for a warning.
        report_statuses(about["status"] * (about["status"] != Status.STEP_LIMIT), fields.ids)
        back = np.empty_like(order)
        back[order] = np.arange(len(order))
        return jax.tree.map(lambda a: a[back], result), about

    def diagnose(self, X: Any, groups: Any = None, known: Any = None) -> pd.DataFrame:
        """One line for each field of X.

        Returns:
          A table of `rows`; the solver's `steps` and `status`; `style_size`, which is near 1 for a
          style like the training fields'; how many labels adaptation `changed`; and
          `training_mix`, the probability that the field has the training, or declared, mix.
        """
        check_is_fitted(self)
        rows = self._read(X, groups, training=False)
        x, fields = rows.x, rows.fields
        if fields is None:
            raise ValueError("diagnose describes fields: pass groups=, or set field_column.")
        self._check_fields_fit(x, fields)
        _, about = self._by_field(
            x, fields, encode_known(known, len(x), self.classes_), "diagnostics"
        )
        about |= {"rows": fields.sizes, "status": [Status(s).name for s in about["status"]]}
        columns = ["rows", "steps", "status", "style_size", "changed", "training_mix"]
        return pd.DataFrame(about, pd.Index(fields.ids, name="field", tupleize_cols=False), columns)

    def stream(self, forget: float = 0.0) -> FieldStream:
        """Opens one new field, to be fed piece by piece.

        Args:
          forget: the share of their weight that old rows lose with each new one, for a style that
            drifts. 0.01 remembers about the last hundred.
        """
        check_is_fitted(self)
        return FieldStream(self, forget)
