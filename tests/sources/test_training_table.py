"""The plan, the folds and the validation episodes. All of this is NumPy on the host."""

import numpy as np
import pytest

from fieldjax.classify._regimes import CLASS_REGIMES, WHOLE_FIELDS, class_episodes
from fieldjax.sources._arguments import check_training_data
from fieldjax.sources._plan import MANY_CLASSES, plan_for
from fieldjax.sources._training_table import training_table


def table_of(x, y, field):
    return training_table(check_training_data(x, y, field), y, ordered=False, seed=0)[1]


def sessions(sources, each):
    """Twelve rows in each session. A source's sessions share its shift."""
    random, row = np.random.default_rng(0), np.arange(sources * each * 12)
    source, y = row // (12 * each), row % 3
    x = np.eye(3, 8)[y] + 3 * random.normal(size=(sources, 8))[source]
    return x + random.normal(size=x.shape), y, source, row // 12


@pytest.mark.parametrize(("sources", "named"), [(3, True), (8, True), (5, False)])
def test_the_sessions_of_a_source_share_a_fold_even_if_nobody_names_it(sources, named):
    x, y, source, session = sessions(sources, 4)
    table = table_of(x, y, np.c_[source, session] if named else session)
    assert table.plan.folds == len(np.unique(table.fold)) == min(sources, 5)
    assert len(set(zip(table.given.field[:, -1] // 4, table.fold, strict=True))) == sources


def test_a_class_of_one_field_is_not_validated():
    x, y, _, field = sessions(8, 1)
    table = table_of(x, np.where(np.arange(96) < 4, 3, y), field)
    assert table.held_out.tolist() == np.flatnonzero(table.y < 3).tolist()


def test_episodes_are_what_their_regimes_say(vowel):
    table = table_of(vowel.train.x, vowel.train.y, vowel.train.g)
    episodes = class_episodes(table)
    assert sorted(episodes.rows[episodes.of(WHOLE_FIELDS)]) == list(range(528))
    for places in episodes.fields.rows():
        rows, name = episodes.rows[places], CLASS_REGIMES[episodes.regime[places[0]]].name
        assert len(set(rows)) == len(rows)
        assert len(set(table.field[rows])) == 1 or "pooled" in name
        assert len(set(table.y[rows])) == 1 or name not in ("one class", "pooled class")


def test_the_plan_follows_the_sizes():
    usual, one_field = (plan_for(rows=500, features=10, classes=11, fields=n) for n in (8, 1))
    many = plan_for(rows=50_000, features=10, classes=MANY_CLASSES, fields=8)
    assert [plan.views for plan in (usual, one_field, many)] == [2, 1, 1]
    assert usual.final.trees > 0 == many.final.trees
    assert "in the raw view" in many.describe("MQDF") and "your own" in usual.describe(None)
