"""A trained class model under one of the paper's rules, for NumPy rows in ragged fields."""

import dataclasses
import functools

import jax
import numpy as np
from jax import Array

from fieldjax.core._batches import Fields, map_fields, map_rows
from fieldjax.field._class_model import ClassModel, NearestMean
from fieldjax.field._mqdf import Mqdf
from fieldjax.field._rules import bdr, shortlisted, tbr, vdr, voted_log_density
from fieldjax.field._shortlist import SCREENED, spread
from fieldjax.field._snt import Style

RULES = "bdr", "vdr", "fdr", "tbr", "fdr+tbr"
SHORTLIST_FROM = 8 * SCREENED  # classes
_SHORTLIST_TRIALS = 256  # rows, on which the shortlist is compared with the exact rule
_SHORTLIST_MISSES = 0.02  # the share of them on which it may differ


def needs_styles(rule: str) -> bool:
    """Whether a rule uses the training fields' styles, which are d² numbers for each field."""
    return rule not in ("bdr", "tbr")


def as_computed(x: np.ndarray) -> np.ndarray:
    """`x` in the type that JAX will use."""
    return x.astype(jax.dtypes.canonicalize_dtype(x.dtype), copy=False)


def class_count(model: NearestMean | Mqdf) -> int:
    return len(model.means if isinstance(model, NearestMean) else model.axes)


def can_shortlist(model: NearestMean | Mqdf, x: np.ndarray) -> bool:
    """Whether the classes are many, and the nearest means nearly always hold the best of them."""
    many = class_count(model) >= SHORTLIST_FROM
    if isinstance(model, NearestMean) or not many:
        return many
    sample = x[np.random.default_rng(0).choice(len(x), _SHORTLIST_TRIALS)]
    misses = np.not_equal(bdr(model, sample), bdr(model, sample, shortlist=True))
    return bool(misses.mean() < _SHORTLIST_MISSES)


@dataclasses.dataclass(frozen=True)
class Predictor:
    """All that a rule needs. An `output` is "labels", "probabilities" or the normalised "rows"."""

    rule: str
    model: NearestMean | Mqdf
    styles: Style | None  # of the training fields, stacked
    beta: float
    gamma: float
    shortlist: bool
    temperature: float = 1.0

    def single_rows(self, x: np.ndarray, output: str) -> np.ndarray:
        """BDR or VDR. `output` may also be "scores": the log densities."""
        if output == "rows":
            return x.copy()
        state = jax.device_put((self.model, self.styles if self.rule == "vdr" else None))
        rule = functools.partial(_single_rows, *state, self.temperature, output, self.shortlist)
        scored = SCREENED if self.shortlist and output == "labels" else class_count(self.model)
        return map_rows(rule, as_computed(x), max(x.shape[1], scored))

    def transfer(
        self, x: np.ndarray, fields: Fields, known: np.ndarray, output: str
    ) -> tuple[np.ndarray, np.ndarray]:
        """TBR: the `output` of each row, and the status of each field."""
        settings = np.array([self.beta, self.gamma, self.temperature], np.float32)
        model = jax.device_put(self.model)
        rule = functools.partial(_transfer, model, settings, output, self.shortlist)
        width = max(x.shape[1], class_count(self.model))
        return map_fields(rule, fields, (as_computed(x), known), width)

    def in_training_styles(self, x: np.ndarray, fields: Fields, style_of: np.ndarray) -> np.ndarray:
        """FDR's map (eq. 11). `style_of` is each field's place in `styles`, or -1 to leave it."""
        assert self.styles is not None
        z = x.copy()
        for bucket in fields.buckets():
            seen = bucket[style_of[bucket] >= 0]
            index, _ = fields.padded(seen, fields.sizes[bucket[0]])
            matrix, shift = self.styles.matrix[style_of[seen]], self.styles.shift[style_of[seen]]
            z[index] = x[index] @ matrix + shift[:, None]
        return z


@functools.partial(jax.jit, static_argnames=("output", "shortlist"))
def _single_rows(
    model: ClassModel,
    voters: Style | None,
    temperature: Array,
    output: str,
    shortlist: bool,
    x: Array,
) -> Array:
    if output == "labels":
        if voters is None:
            return bdr(model, x, shortlist=shortlist)
        return vdr(model, voters, x, shortlist=shortlist)
    if shortlist and (voters is not None or isinstance(model, Mqdf)):
        classes = jax.eval_shape(model.log_density, x).shape[1]
        # All classes off a row's list share the density of its last.
        scores = spread(*shortlisted(model, voters, x), classes, gap=np.log(classes))
    else:
        scores = model.log_density(x) if voters is None else voted_log_density(model, voters, x)
    if output == "scores":
        return scores
    return jax.nn.softmax((scores - scores.max(1, keepdims=True)) / temperature)  # huge ones too


@functools.partial(jax.jit, static_argnames=("output", "shortlist"))
def _transfer(
    model: ClassModel,
    settings: Array,
    output: str,
    shortlist: bool,
    rows: tuple[Array, Array],
    weights: Array,
) -> tuple[Array, Array]:
    beta, gamma, temperature = settings

    def one_field(x: Array, known: Array, weights: Array) -> tuple[Array, Array]:
        found, info = tbr(
            model, x, weights, beta=beta, gamma=gamma, known=known, shortlist=shortlist
        )
        if output == "probabilities":
            result = _single_rows(model, None, temperature, output, shortlist, found.rows)
            return result, info.status
        return getattr(found, output), info.status

    if shortlist:
        return jax.lax.map(lambda field: one_field(*field), (*rows, weights))
    return jax.vmap(one_field)(*rows, weights)
