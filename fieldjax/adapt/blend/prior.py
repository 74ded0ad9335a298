"""Where the blend starts. `python -m experiments.generalise --write_prior` writes this file."""

from fieldjax.adapt.blend import Hypothesis, Term, statistics, terms
from fieldjax.adapt.blend.mixture import Blend

SINGLE_ROWS: dict[Term, float] = {
    terms.raw_evidence: 0.93,
}
FIXED_MIX = Hypothesis(
    {
        terms.raw_evidence: 0.37,
        terms.standardised_evidence: 0.34,
        terms.fixed_likelihood: 0.31,
        terms.standardised_likelihood: 0.61,
        terms.fixed_mix: 0.46,
    },
    gate={
        statistics.size: 2.54,
        statistics.raw_likeness: 2.16,
        statistics.standardised_likeness: 2.3,
        statistics.sharpening: 2.15,
        statistics.excess_misfit: -2.64,
        statistics.sharing: 1.87,
    },
    bias=-0.23,
)
ONE_CLASS = Hypothesis(
    {
        terms.raw_evidence: 0.26,
        terms.mean_evidence: 1.28,
        terms.rarity: 0.48,
    },
    gate={
        statistics.size: 0.72,
        statistics.raw_likeness: -2.63,
        statistics.sharing: -1.52,
        statistics.spread: -1.01,
        statistics.regret: -1.3,
    },
    bias=-2.23,
)
NO_STYLE = Hypothesis(
    {
        terms.raw_evidence: 0.63,
    },
    gate={
        statistics.excess_misfit: 0.68,
        statistics.sharing: -1.85,
    },
    bias=-1.52,
)
FREE_MIX = Hypothesis(
    {
        terms.raw_evidence: 0.33,
        terms.standardised_evidence: 0.29,
        terms.rarity: 0.58,
        terms.mean_probability: 0.27,
        terms.free_likelihood: 0.32,
        terms.free_mix: 0.26,
    },
)
HYPOTHESES = FIXED_MIX, ONE_CLASS, NO_STYLE, FREE_MIX
PRIOR = Blend.of(SINGLE_ROWS, HYPOTHESES, log_half_size=0.01)
