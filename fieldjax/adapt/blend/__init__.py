"""How the runs of inference are weighed: a mixture of experts, each a log-linear pool.

    p(class | row) = Σ_h π_h softmax(Σ_t w_ht term_t(row)),    π = gates(statistics(field))

`terms.py` and `statistics.py` have the inputs, `prior.py` the weights that were learned across
tables, and `fit.py` moves those as far as one table's held-out fields bear out.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from jax import Array

from fieldjax.adapt.candidates import Candidates
from fieldjax.adapt.style.gaussian import StylePrior


class Explanation(NamedTuple):
    """All that is known of one field. For rows without a field, only the first four."""

    x: Array  # [rows, features], embedded
    evidence: Array  # [views, rows, candidates] log probabilities
    among: Candidates
    geometry: StylePrior  # of the classes, in the raw view
    shown: Any = None  # `Shown`
    signs: Any = None  # `Signs`, as means over the source's rows
    found: Any = None  # `Found`
    runs: Any = None  # `Runs`
    views: Any = None  # `Views`
    mix: Any = None  # [classes]: the training or the declared one
    usual_size: Any = None  # independent rows in a smallish training field
    earlier_counts: Any = None


Term = Callable[[Explanation], Array]  # logits [rows, candidates]
Statistic = Callable[[Explanation], Array]  # one number


@dataclasses.dataclass(frozen=True)
class Hypothesis:
    """One kind of field. Its gate opens with the sigmoid of `bias` plus the weighted statistics."""

    terms: Mapping[Term, float]
    gate: Mapping[Statistic, float] = dataclasses.field(default_factory=dict)
    bias: float = 0.0


def last(stacked: Any, index: int) -> Any:
    """That run or view or, where a model has fewer, its last."""
    return stacked[min(index, len(stacked) - 1)]
