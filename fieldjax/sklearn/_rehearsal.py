"""Rehearses prediction on held-out training fields, whole, thinned and tiny, to set the trust."""

import dataclasses
import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from fieldjax.core._calibration import fit_temperature
from fieldjax.core._compile import lean_jit
from fieldjax.core._progress import progress
from fieldjax.sklearn._training import Trainer, calibrated
from fieldjax.style._anchor import Anchor
from fieldjax.style._candidates import MANY_CLASSES
from fieldjax.style._experts import Experts, Opinions, consult
from fieldjax.style._trust import REGIMES, Trust, blend, cautious_trust, fit_trust, single_rows

_TEMPERS = 0.15, 0.4, 1.0
_FOLDS = 5
_FIELDS = dict(zip(REGIMES, (48, 12, 28, 16, 20, 40), strict=True))  # at most
_ROWS = dict(zip(REGIMES, (6144, 2048, 3072, 2048, 2048, 512), strict=True))
_RIVALS = 7  # classes kept beside the true one
_fit_trust = lean_jit(fit_trust)


@dataclasses.dataclass(frozen=True)
class Scene:
    """Rows of one held-out field, to be classified together."""

    regime: str
    fold: int
    rows: np.ndarray


@dataclasses.dataclass(frozen=True)
class Lessons:
    """What the rehearsal settled."""

    temperatures: np.ndarray
    tempers: np.ndarray
    trust: Trust
    errors: dict[str, dict[str, float]]  # by regime, with and without adaptation
    helps: bool


def _cut(
    regime: str, rows: np.ndarray, trainer: Trainer, random: np.random.Generator
) -> np.ndarray:
    """A field of the given regime, from a whole one."""
    labels = trainer.y[rows]
    if regime == "similar classes":  # these are the easiest to mistake for a style
        apart = ((trainer.means - trainer.means[random.choice(labels)]) ** 2).sum(1)
        return rows[apart[labels] <= np.quantile(apart, random.uniform(0.1, 0.5))]
    if regime == "half":
        return rows[random.random(len(rows)) < random.uniform(0.5, 0.9)]
    if regime == "skewed":
        shares = random.gamma(random.choice([0.3, 0.6, 1.5]), size=labels.max() + 1)[labels] + 1e-9
        return rows[random.random(len(rows)) < shares / shares.max()]
    if regime == "one class":
        return rows[labels == random.choice(labels)]
    return random.permutation(rows)[: random.integers(2, 9)] if regime == "tiny" else rows


def _scenes(trainer: Trainer, folds: int, used: int, regimes: tuple[str, ...]) -> Iterator[Scene]:
    random, y, wholes = np.random.default_rng(0), trainer.y, []
    for rank in [r for r in range(min(len(trainer.fields.ids), 240)) if r % folds < used][:60]:
        elsewhere = np.bincount(y[trainer.rank % folds != rank % folds], minlength=trainer.classes)
        rows = random.permutation(np.flatnonzero((trainer.rank == rank) & (elsewhere[y] > 0)))
        rows = rows[np.argsort(y[rows], kind="stable")]
        most = max(1024, 2 ** trainer.classes.bit_length())
        if len(rows):  # a large field is thinned evenly, which keeps its mix
            wholes.append((rank % folds, rows[:: -(-len(rows) // most)]))
    for regime in regimes if wholes else ():
        spent = 0
        for k in range(min(_FIELDS[regime], len(wholes)) if regime == "whole" else _FIELDS[regime]):
            fold, whole = wholes[k % len(wholes)]
            if len(rows := _cut(regime, whole, trainer, random)):
                yield Scene(regime, fold, rows)
            spent += len(rows)
            if spent >= _ROWS[regime] and k >= used:
                break


@lean_jit
def _rehearse(experts: Experts, x: Array, y: Array, weights: Array) -> Opinions:
    """The opinions on each row's true class, then on its strongest rivals."""
    found, _, _ = consult(experts, x, weights, jnp.full_like(y, -1), experts.no_earlier_rows())
    strength = found.single[0] + found.free[0] + found.held.mean(0) + found.free[1]
    others = jnp.where(jax.nn.one_hot(y, strength.shape[1], dtype=bool), -jnp.inf, strength)
    classes = jnp.column_stack([y, jax.lax.top_k(others, min(_RIVALS, others.shape[1] - 1))[1]])
    names = "single", "free", "held"
    kept = {k: jnp.take_along_axis(getattr(found, k), classes[None], 2) for k in names}
    return dataclasses.replace(found, **kept)


@lean_jit
def _anchor_scores(anchor: Anchor, x: Array) -> Array:
    return anchor(x)


def _perform(trainer: Trainer, casts: list[Experts], scenes: list[Scene], top: int) -> Opinions:
    """The opinions on all scenes, row by row. Scenes are padded to three sizes at most."""
    small = int(np.clip(2 ** (trainer.classes.bit_length() - 2), 8, 32))  # too small to hold a mix
    worth_compiling = top * trainer.x.shape[1] > 4096
    parts, sizes = [], [*[small] * worth_compiling, *[top // 4] * (top > 128), top]
    for scene in progress(scenes, "Rehearsing"):
        n = len(scene.rows)
        index = np.resize(scene.rows, next(size for size in sizes if size >= n))
        weights = (np.arange(len(index)) < n).astype(np.float32)
        found = jax.device_get(
            _rehearse(casts[scene.fold], trainer.x[index], trainer.y[index], weights)
        )
        parts.append(jax.tree.map(functools.partial(_by_row, n), found))
    return jax.tree.map(lambda *a: np.concatenate(a, int(a[0].ndim == 3)), *parts)


def _by_row(n: int, a: np.ndarray) -> np.ndarray:
    return a[:, :n] if a.ndim == 3 else np.broadcast_to(a, (n, *a.shape))


def _temperature(trainer: Trainer, casts: list[Experts], wholes: list[Scene], view: int) -> float:
    scores, labels = [], []
    for fold in {scene.fold for scene in wholes}:
        rows = np.concatenate([scene.rows for scene in wholes if scene.fold == fold])
        rows = np.random.default_rng(0).permutation(rows)[:1024]
        score = functools.partial(_anchor_scores, casts[fold].anchors[view])
        scores.append(np.asarray(score(trainer.views[view][np.resize(rows, 1024)]))[: len(rows)])
        labels.append(trainer.y[rows])
    return fit_temperature(np.concatenate(scores), np.concatenate(labels))


def _soft_errors(log_probabilities: np.ndarray) -> np.ndarray:
    """Errors with near ties counted in part, which is steadier than counting them whole."""
    margin = log_probabilities[..., 0] - log_probabilities[..., 1:].max(-1)
    return (1 - np.tanh(margin / 2)).mean(-1) / 2


def rehearse(trainer: Trainer, declared: bool, real_fields: bool) -> Lessons:
    """Chooses the anchors' temperatures and, where the fields are real, the tempers and trust."""
    count, views = len(trainer.fields.ids), len(trainer.views)
    folds = min(count, _FOLDS)
    used = 1 if trainer.classes >= MANY_CLASSES else folds if count < 40 else 2
    regimes = REGIMES[:1] if declared or not real_fields else REGIMES
    scenes = list(_scenes(trainer, folds, used, regimes))
    trust = cautious_trust(views).without(free=declared, bias=50 if declared else -50)
    untried = Lessons(np.full(views, 0.2), np.full(1 + views, 0.4), trust, {}, helps=False)
    if not scenes:
        return untried
    wholes = [scene for scene in scenes if scene.regime == "whole"]
    top = max(2 ** (max(len(scene.rows) for scene in scenes) - 1).bit_length(), 8)
    casts = [trainer.fit(trainer.rank % folds != fold) for fold in progress(range(used), "Folds")]
    temperatures = np.array([_temperature(trainer, casts, wholes, view) for view in range(views)])

    if not real_fields:
        return dataclasses.replace(untried, temperatures=temperatures)

    def perform(tempers: np.ndarray, scenes: list[Scene]) -> Opinions:
        ready = [jax.device_put(calibrated(cast, temperatures, tempers)) for cast in casts]
        return _perform(trainer, ready, scenes, top)

    errors = []
    for temper in _TEMPERS:
        found = perform(np.full(1 + views, temper), wholes)
        free = found.single[0] + found.free.sum(0)
        errors.append(_soft_errors(np.concatenate([free[None], found.held[:views]])))
    tempers = np.array(_TEMPERS)[np.argmin(errors, 0)]

    found = perform(tempers, scenes)
    # Thinning makes every uneven field a small one. Real ones may be large, so some pose as such.
    posing = [
        s.regime == "one class" or (s.regime in ("skewed", "similar classes") and k % 3 == 0)
        for k, s in enumerate(scenes)
    ]
    found.cues[np.repeat(posing, [len(s.rows) for s in scenes]), 0] = 0
    regime = np.concatenate([[REGIMES.index(s.regime)] * len(s.rows) for s in scenes])
    index = np.resize(
        np.random.default_rng(0).permutation(len(regime)), 2 ** min(len(regime).bit_length(), 14)
    )
    found = jax.tree.map(lambda a: a[:, index] if a.ndim == 3 else a[index], found)
    weights = (regime[index] == np.arange(len(REGIMES))[:, None]).astype(np.float32)
    weights /= np.maximum(weights.sum(1, keepdims=True), 1)
    trust = jax.device_get(_fit_trust(found, weights, np.float32(len(wholes)), declared))

    if not all(np.isfinite(weights).all() for weights in jax.tree.leaves(trust)):
        raise ValueError("Training overflowed float32. Look for extreme values in the features.")

    adapted, plain = jax.device_get(_both(trust, found))
    wrong = {"adapted": adapted.argmax(1) > 0, "single rows": plain.argmax(1) > 0}
    report = {
        r: {k: float(weights[i] @ w) for k, w in wrong.items()} for i, r in enumerate(regimes)
    }
    gain = weights[0] @ (np.exp(adapted[:, 0]) - np.exp(plain[:, 0]))
    fewer = report["whole"]["adapted"] <= report["whole"]["single rows"]
    helps = fewer and gain > 0.02 * weights[0] @ (1 - np.exp(plain[:, 0]))
    return Lessons(temperatures, tempers, trust, report, bool(helps))


@lean_jit
def _both(trust: Trust, opinions: Opinions) -> tuple[Array, Array]:
    return blend(trust, opinions), single_rows(trust, opinions.single)
