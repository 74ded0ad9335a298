"""One field whose rows arrive over time. The latest stay at hand, and older ones become sums."""

import dataclasses

import jax
import numpy as np

from fieldjax.adapt.answers.batches import NewRows
from fieldjax.adapt.answers.feed import MOST_LAG, arrival_links
from fieldjax.adapt.plan import BATCH_ROWS
from fieldjax.adapt.regression.drift import revisited
from fieldjax.adapt.regression.memory import RegressionMemory
from fieldjax.adapt.regression.model import Answer, RegressionModel, explain_embedded
from fieldjax.core._batches import Fields, take
from fieldjax.core._pytree import Leaf, pytree
from fieldjax.core._sizes import power_of_two


@pytree
class Window:
    """Rows, with the oldest first."""

    x: Leaf  # embedded
    seen: Leaf  # the share of each row's cells that are not missing
    weights: Leaf
    known: Leaf  # in the target's units, like the next
    evidence: Leaf | None
    links: Leaf


@pytree
class Flow:
    """A field so far."""

    window: Window | None
    memory: RegressionMemory | None  # of the rows before the window
    times: Leaf | None  # of the latest rows, which show the usual step
    profile: RegressionMemory | None = None  # it counts only as far as the window bears it out


@jax.jit
def _explained(model: RegressionModel, *field: Leaf) -> tuple[Answer, RegressionMemory]:
    found = explain_embedded(model, *field)
    return found.answer, found.memory


def with_profile(
    model: RegressionModel, flow: Flow, memory: RegressionMemory | None
) -> RegressionMemory | None:
    """`memory`, and as much of the profile as still holds."""
    if flow.profile is None:
        return memory
    assert flow.window is not None
    one = Fields.numbered(np.zeros(len(flow.window.x), int))
    stacked = jax.tree.map(lambda sums: sums[None], flow.profile)
    profile = take(revisited(model, flow.window.x, flow.window.seen, one, stacked), np.array(0))
    return memory + profile if memory else profile


def answered(
    model: RegressionModel, flow: Flow, leaving: int, resident: RegressionModel
) -> tuple[Answer, RegressionMemory]:
    """For the window, and the memory with its first rows, so many as are `leaving`.

    `resident` is the model on the device.
    """
    assert flow.window is not None
    count = len(flow.window.x)
    places = np.arange(max(power_of_two(count), BATCH_ROWS))
    rows = take(flow.window, places % count)
    scores = (
        a if a is None else model.target.scores(a).astype("f4") for a in (rows.known, rows.evidence)
    )
    weights, is_leaving = rows.weights * (places < count), (places < leaving).astype(np.float32)
    earlier = with_profile(model, flow, flow.memory)
    field = rows.x, rows.seen, weights, *scores, rows.links, earlier, is_leaving
    answer, memory = jax.device_get(_explained(resident, *field))
    return take(answer, places[:count]), flow.memory + memory if flow.memory else memory


def advance(
    model: RegressionModel, flow: Flow, new: NewRows, forget: float, resident: RegressionModel
) -> tuple[Flow, Answer, np.ndarray]:
    """Takes in the rows. The answer and the known targets are for the old window and then them."""
    links, times = arrival_links(flow.times, new)
    kept = ((1 - forget) ** np.arange(len(links), -1, -1)).astype(np.float32)
    x, seen = model.embedding(new.x), model.embedding.seen(new.x)
    window = Window(x, seen, kept[1:], new.known, new.evidence, links)
    if old := flow.window:
        old = dataclasses.replace(old, weights=kept[0] * old.weights)
        window = jax.tree.map(lambda *both: np.concatenate(both), old, window)
    window.links[0] = 0
    memory, profile = jax.tree.map(lambda sums: kept[0] * sums, (flow.memory, flow.profile))
    count = len(window.x)
    leaving = max(count - MOST_LAG, 0)
    answer, memory = answered(model, Flow(window, memory, times, profile), leaving, resident)
    staying = take(window, np.arange(leaving, count))
    return Flow(staying, memory, times, profile), answer, window.known
