"""Fits of `FieldClassifier` at a fifth of the cost, for tests that are not about its accuracy."""

import contextlib
from dataclasses import replace
from unittest import mock

import numpy as np

from fieldjax.classify import _training
from fieldjax.classify._regimes import WHOLE_FIELDS, class_episodes
from fieldjax.sources import _training_table
from fieldjax.sources._plan import plan_for


def _small_plan(**sizes):
    plan = plan_for(**sizes)
    if plan.shortlists:
        return plan
    small = replace(plan.final, centres=128, trees=8)
    return replace(plan, validated_folds=2, for_fold=small, final=small)


def _few_episodes(*arguments):
    if (episodes := class_episodes(*arguments)) is None:
        return None
    kept = episodes.take(episodes.of(WHOLE_FIELDS) | (episodes.episode % 7 == 0))
    return replace(kept, episode=np.unique(kept.episode, return_inverse=True)[1])


@contextlib.contextmanager
def fitting(light):
    """Every stage of a light fit runs, but on fewer folds, episodes, centres and trees."""
    with (
        mock.patch.object(_training_table, "plan_for", _small_plan if light else plan_for),
        mock.patch.object(_training, "class_episodes", _few_episodes if light else class_episodes),
    ):
        yield
