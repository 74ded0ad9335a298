"""The kernel estimators, which classify rows one by one."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from fieldjax.checks import UnfamiliarFieldError
from fieldjax.checks._faults import swapped_columns
from fieldjax.checks._range import TrainingRange, fit_range
from fieldjax.checks._wild import are_codes
from fieldjax.core._process import check_process
from fieldjax.core._progress import verbosely
from fieldjax.kernel._prediction import KernelModel, describe_classes, map_logits
from fieldjax.kernel._training import fit_uniform, fit_weighted
from fieldjax.sklearn._inputs import ColumnLike, RandomStateLike, TableLike
from fieldjax.sklearn._labels import accuracy, encode_labels
from fieldjax.sklearn._validation import (
    as_features,
    check_columns,
    check_probabilities_fit,
    find_wild_cells,
    warn,
    with_means,
)
from fieldjax.tables._columns import as_dense
from fieldjax.tables._frames import check_indexes

MAX_CUES = 32
MAX_PROTOTYPES = 8192
_FAR_FROM_ZERO = 100  # times its range: in float32, such a column would lose its differences


class _KernelClassifier(ClassifierMixin, BaseEstimator):
    """What the kernel estimators share. Subclasses supply `_fit`."""

    max_prototypes: int
    random_state: RandomStateLike
    _column_names: list[str] = []  # noqa: RUF012
    _training_range: TrainingRange | None = None

    def _fit(
        self, x: np.ndarray, labels: np.ndarray, classes: np.ndarray, rng: np.random.Generator
    ) -> tuple[KernelModel, np.ndarray]:
        """The model, and each cue's part of a typical distance for each class."""
        raise NotImplementedError

    @verbosely
    def fit(self, X: TableLike, y: ColumnLike) -> Self:
        """Learns the kernels from labelled rows.

        Args:
            X: [rows, features] of finite numbers.
            y: [rows] labels of any type.

        Returns:
            The fitted estimator.

        Raises:
            ValueError: X has a gap or text, a label is missing, or there is only one class.
        """
        self.__dict__.pop("classes_", None)  # a failed fit must not pass for a model
        check_indexes(X=X, y=y)
        x = self._read(X, training=True)
        classes, labels = encode_labels(y, x)
        limit = self.max_prototypes
        if not (isinstance(limit, int | np.integer) and len(classes) <= limit <= MAX_PROTOTYPES):
            raise ValueError(
                f"max_prototypes must be a whole number from the number of classes, "
                f"{len(classes)}, to {MAX_PROTOTYPES}, not {limit!r}."
            )
        x = self._without_wild_cells(x, X)
        usual = fit_range(x, labels, None, np.arange(x.shape[1]))
        # New rows are taken to come from the same source, so the range needs no margin for others.
        self._training_range = usual and dataclasses.replace(usual, margin=1.0)
        low, high = x.min(0), x.max(0)
        self._origin = np.where(np.abs(low) > _FAR_FROM_ZERO * (high - low), low, 0)
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        self.model_, self._cue_parts = self._fit(self._shifted(x), labels, classes, rng)
        self.classes_ = classes
        return self

    @verbosely
    def predict(self, X: TableLike) -> np.ndarray:
        """Labels rows one by one.

        Args:
            X: [rows, features], with the columns of training.

        Returns:
            The most probable class of each row.

        Raises:
            UnfamiliarFieldError: Columns seem to be swapped.
        """
        x = self._new_rows(X)
        return self.classes_[map_logits(self.model_, x, lambda logits: logits.argmax(1))]

    @verbosely
    def predict_proba(self, X: TableLike) -> np.ndarray:
        """Computes class probabilities. The argument is that of `predict`.

        Returns:
            Probabilities [rows, classes], in the order of `classes_`.
        """
        x = self._new_rows(X)
        check_probabilities_fit(len(x), len(self.classes_))
        return map_logits(self.model_, x, lambda logits: softmax(logits.astype(float), axis=1))

    def score(self, X: TableLike, y: ColumnLike, sample_weight: ColumnLike | None = None) -> float:
        """Measures the accuracy of `predict`.

        Args:
            X: [rows, features].
            y: [rows] the true labels.
            sample_weight: [rows]. By default, all rows count alike.

        Returns:
            The share of rows that are labelled rightly.
        """
        check_indexes(X=X, y=y, sample_weight=sample_weight)
        return accuracy(self.predict(X), y, self.classes_, sample_weight)

    def describe(self) -> pd.DataFrame:
        """Lists what each class learned.

        Returns:
            A table with a row for each class. `prototypes` is how many training rows it keeps.
            Under the paper's rules, `a`, `b` and `rho` are its kernel of eq. 9, and `reference`
            marks the reference class. With learned prototype weights, `narrowness` is its ρ over
            that of a typical class. With several cues, each has a column for its share of the
            class's distance.
        """
        check_is_fitted(self)
        cues = getattr(self, "cues", None)
        names = list(cues) if isinstance(cues, Mapping) else None
        columns = describe_classes(self.model_, self._cue_parts, names)
        return pd.DataFrame(columns, pd.Index(self.classes_, name="class", tupleize_cols=False))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _read(self, X: TableLike, training: bool) -> np.ndarray:
        check_process()
        if isinstance(X := as_dense(X), pd.DataFrame):
            check_columns(self, X, training)
            return as_features(self, X)
        x = as_features(self, X)  # its errors say more than the next one's
        check_columns(self, x, training)
        return x

    @property
    def _names(self) -> list[Any]:
        return list(getattr(self, "feature_names_in_", range(self.n_features_in_)))

    def _without_wild_cells(self, x: np.ndarray, X: TableLike) -> np.ndarray:
        wild, notice = find_wild_cells(x, X, self._names)
        if not notice:
            return x
        if are_codes(x[wild]).any():  # which new rows would have too
            raise ValueError(
                f"{notice} Fill the gaps, as by SimpleImputer, or use FieldClassifier."
            )
        warn(f"{notice} They count as the training mean.")
        return with_means(x, wild)

    def _shifted(self, x: np.ndarray) -> np.ndarray:
        return np.subtract(x, self._origin, out=np.empty(x.shape, np.float32), casting="same_kind")

    def _new_rows(self, X: TableLike) -> np.ndarray:
        check_is_fitted(self)
        x, usual = self._read(X, training=False), self._training_range
        if usual and (swapped := [self._names[at] for at in swapped_columns(usual, x)]):
            raise UnfamiliarFieldError(
                f"Values seem swapped in columns {', '.join(map(repr, swapped))}: put the columns "
                "in their training order.",
                columns=swapped,
            )
        return self._shifted(x)


class SpinGlassMRF(_KernelClassifier):
    """The spin glass Markov random field of eq. 8: one kernel for all classes.

    The class with the greatest mean of K² over its prototypes wins. The kernel's (a, b, ρ) are
    learned on a leave-one-out loss, and `describe` shows them. Features are used as given.

    Args:
        max_prototypes: Above this many rows, a sample from each class becomes the prototypes.
        random_state: The seed of that sample, and of the batches of learning.
        verbose: whether long steps of `fit` and `predict` show progress bars.
    """

    def __init__(
        self,
        *,
        max_prototypes: int = 3072,
        random_state: RandomStateLike = 0,
        verbose: bool = False,
    ) -> None:
        self.max_prototypes = max_prototypes
        self.random_state = random_state
        self.verbose = verbose

    def _fit(
        self, x: np.ndarray, labels: np.ndarray, classes: np.ndarray, rng: np.random.Generator
    ) -> tuple[KernelModel, np.ndarray]:
        return fit_uniform(x, labels, self.max_prototypes, rng, shared=True)


class KernelCSC(_KernelClassifier):
    """The kernel class-specific classifier: it learns a kernel for each class, with no grid search.

    Args:
        cues: Widths of consecutive blocks of columns, or a mapping from their names, which
            `describe` shows, to their widths. Each class learns its own weights over them. By
            default, all columns are one block.
        prototype_weights: "learned" gives each prototype a weight, scales the columns as needed,
            and lets kernels differ by class only as far as held-out rows gain by it. "uniform" is
            the paper's eq. 18, on the features as given.
        reference: For "uniform", the label of the reference class. By default it is chosen.
        cascade: For "uniform", let a cheap first pass shortlist the classes where they are many.
        max_prototypes: Above this many rows, a sample from each class becomes the prototypes.
            Learned weights are still fitted to all rows.
        random_state: The seed of the samples that learning takes.
        verbose: whether long steps of `fit` and `predict` show progress bars.

    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> model = KernelCSC().fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.95
    True
    >>> model.describe().prototypes.tolist()
    [30, 35, 24]
    """

    def __init__(
        self,
        *,
        cues: Sequence[int] | Mapping[str, int] | None = None,
        prototype_weights: Literal["learned", "uniform"] = "learned",
        reference: Any = None,
        cascade: bool = True,
        max_prototypes: int = 3072,
        random_state: RandomStateLike = 0,
        verbose: bool = False,
    ) -> None:
        self.cues = cues
        self.prototype_weights = prototype_weights
        self.reference = reference
        self.cascade = cascade
        self.max_prototypes = max_prototypes
        self.random_state = random_state
        self.verbose = verbose

    def _fit(
        self, x: np.ndarray, labels: np.ndarray, classes: np.ndarray, rng: np.random.Generator
    ) -> tuple[KernelModel, np.ndarray]:
        cues, weights = self._checked_cues(x.shape[1]), self.prototype_weights
        if weights not in ("learned", "uniform"):
            raise ValueError(f"prototype_weights must be 'learned' or 'uniform', not {weights!r}.")
        if weights == "learned":
            if self.reference is not None:
                raise ValueError("A reference class needs prototype_weights='uniform'.")
            return fit_weighted(x, labels, self.max_prototypes, rng, cues=cues)
        known = classes.tolist()
        if self.reference is not None and self.reference not in known:
            raise ValueError(
                f"reference={self.reference!r} is not a class. They start {known[:5]}."
            )
        reference = None if self.reference is None else known.index(self.reference)
        return fit_uniform(
            x,
            labels,
            self.max_prototypes,
            rng,
            reference=reference,
            cascade=self.cascade,
            cues=cues,
        )

    def _checked_cues(self, columns: int) -> tuple[int, ...]:
        given = [*self.cues.values()] if isinstance(self.cues, Mapping) else self.cues
        widths = np.atleast_1d(columns if given is None else given).tolist()
        whole = all(isinstance(width, int) and width > 0 for width in widths)
        if not whole or sum(widths) != columns:
            raise ValueError(
                f"cues must be positive whole widths that add up to X's {columns} columns, "
                f"not {self.cues!r}."
            )
        if len(widths) > MAX_CUES:
            raise ValueError(f"There are {len(widths)} cues, and the limit is {MAX_CUES}.")
        return tuple(widths)
