"""Held-out errors of the paper's rules, for many settings in one compiled program."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from fieldjax.core._numerics import map_chunks
from fieldjax.core._pytree import pytree
from fieldjax.field._class_model import ClassModel
from fieldjax.field._fbm import fit_fbm
from fieldjax.field._mqdf import Mqdf
from fieldjax.field._rules import bdr, tbr, voted_log_density


@pytree
class Folds:
    """Padded fields, and the rows of them that each fold trains and tests on."""

    x: Array  # [fields, rows, features]
    y: Array  # [fields, rows]
    train: Array  # [folds, fields, rows] weights
    test_fields: Array  # [folds, tested] field numbers
    test: Array  # [folds, tested, rows] weights


@functools.partial(jax.jit, static_argnames=("rule", "batch"))
def held_out_errors(
    models: ClassModel,
    folds: Folds,
    settings: dict[str, Array],
    rounds: Array,
    rule: str,
    batch: int,
) -> Array:
    """Counts of wrong rows, as [settings, folds, len(rounds)].

    Args:
      models: the class model of each fold's raw training rows, stacked.
      folds: the data.
      settings: equally long arrays of beta, gamma and any of the model's own fields.
      rounds: rising numbers of FBM rounds. Each goes on from the one before.
      rule: a decision rule's name.
      batch: how many runs to vmap at a time.
    """

    def run(setting: dict[str, Array], fold: Array) -> Array:
        penalties = {name: setting.pop(name) for name in ("beta", "gamma")}
        model = dataclasses.replace(jax.tree.map(lambda a: a[fold], models), **setting)
        train, tested, test = folds.train[fold], folds.test_fields[fold], folds.test[fold]

        def go_on(model: ClassModel, more: Array) -> tuple[ClassModel, Array]:
            (model, styles), _ = fit_fbm(model, folds.x, folds.y, train, **penalties, max_iter=more)

            def label(field: Array, weights: Array) -> Array:
                x = folds.x[field]
                if rule == "vdr":  # a held-out field has no vote: its style maps rows far away
                    away = jnp.where(train.any(1), 0, 1e15)[:, None]
                    voters = dataclasses.replace(styles, shift=styles.shift + away)
                    return voted_log_density(model, voters, x).argmax(1)
                if "fdr" in rule:
                    x = jax.tree.map(lambda a: a[field], styles)(x)
                if "tbr" in rule:
                    return tbr(model, x, weights, **penalties)[0].labels
                return bdr(model, x)

            return model, (test * (jax.vmap(label)(tested, test) != folds.y[tested])).sum()

        return lax.scan(go_on, model, jnp.diff(rounds, prepend=0))[1]

    n_folds = len(folds.train)
    runs = jax.tree.map(lambda a: jnp.repeat(a, n_folds), settings)
    fold = jnp.tile(jnp.arange(n_folds), len(settings["beta"]))
    errors = map_chunks(lambda some: jax.vmap(run)(*some), (runs, fold), batch)
    return errors.reshape(-1, n_folds, len(rounds))


@functools.partial(jax.jit, static_argnames="fit")
def fold_models(fit: Callable[..., ClassModel], folds: Folds) -> ClassModel:
    """The class model of each fold's raw training rows, stacked."""
    x, y = folds.x.reshape(-1, folds.x.shape[2]), folds.y.ravel()
    return lax.map(lambda train: fit(x, y, weights=train.ravel()), folds.train)


@jax.jit
def errors_by_shape(models: Mqdf, folds: Folds, grid: dict[str, Array]) -> Array:
    """Counts of wrong rows under each fold's plain MQDF, for each `n_axes` and `smoothing`."""

    def one_fold(fold: tuple[Mqdf, Array, Array]) -> Array:
        model, tested, test = fold
        x, y = folds.x[tested].reshape(test.size, -1), folds.y[tested].ravel()
        labels = lax.map(lambda shape: bdr(dataclasses.replace(model, **shape), x), grid)
        return ((labels != y) * test.ravel()).sum(1)

    return lax.map(one_fold, (models, folds.test_fields, folds.test)).sum(0)
