"""Where the blend starts. `python -m experiments.generalise --write_prior` writes this file."""

from fieldjax.adapt.blend import Hypothesis, Term, statistics, terms
from fieldjax.adapt.blend.mixture import Blend

SINGLE_ROWS: dict[Term, float] = {
    terms.raw_evidence: 0.94,
}
FIXED_MIX = Hypothesis(
    {
        terms.raw_evidence: 0.4,
        terms.standardised_evidence: 0.34,
        terms.fixed_likelihood: 0.29,
        terms.standardised_likelihood: 0.59,
        terms.fixed_mix: 0.45,
    },
    gate={
        statistics.size: 3.07,
        statistics.raw_likeness: 1.77,
        statistics.standardised_likeness: 2.44,
        statistics.sharpening: 1.95,
        statistics.excess_misfit: -1.8,
        statistics.sharing: 2.4,
    },
    bias=0.3,
)
ONE_CLASS = Hypothesis(
    {
        terms.raw_evidence: 0.32,
        terms.mean_evidence: 0.95,
        terms.rarity: 0.64,
    },
    gate={
        statistics.raw_likeness: -1.45,
        statistics.spread: -0.63,
        statistics.regret: -1.28,
        statistics.sharing: -1.0,
    },
    bias=-2.8,
)
NO_STYLE = Hypothesis(
    {
        terms.raw_evidence: 0.9,
    },
    gate={
        statistics.sharing: -2.0,
        statistics.excess_misfit: 1.0,
    },
    bias=-1.5,
)
FREE_MIX = Hypothesis(
    {
        terms.raw_evidence: 0.25,
        terms.standardised_evidence: 0.29,
        terms.mean_probability: 0.39,
        terms.rarity: 0.42,
        terms.free_likelihood: 0.34,
        terms.free_mix: 0.23,
    },
)
HYPOTHESES = FIXED_MIX, ONE_CLASS, NO_STYLE, FREE_MIX
PRIOR = Blend.of(SINGLE_ROWS, HYPOTHESES, log_half_size=0.25)
