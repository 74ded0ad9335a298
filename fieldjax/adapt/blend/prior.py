"""Where the blend starts. `python -m experiments.generalise --write_prior` writes this file."""

from fieldjax.adapt.blend import Hypothesis, Term, statistics, terms
from fieldjax.adapt.blend.mixture import Blend

SINGLE_ROWS: dict[Term, float] = {
    terms.raw_evidence: 0.94,
}
FIXED_MIX = Hypothesis(
    {
        terms.raw_evidence: 0.37,
        terms.standardised_evidence: 0.33,
        terms.fixed_likelihood: 0.3,
        terms.standardised_likelihood: 0.58,
        terms.fixed_mix: 0.42,
    },
    gate={
        statistics.size: 2.95,
        statistics.raw_likeness: 2.74,
        statistics.sharpening: 2.21,
        statistics.excess_misfit: -2.81,
        statistics.sharing: 1.85,
    },
    bias=-0.49,
)
ONE_CLASS = Hypothesis(
    {
        terms.raw_evidence: 0.29,
        terms.mean_evidence: 1.22,
        terms.rarity: 0.56,
    },
    gate={
        statistics.size: 0.63,
        statistics.raw_likeness: -2.58,
        statistics.sharing: -1.51,
        statistics.spread: -1.03,
        statistics.regret: -1.27,
    },
    bias=-2.13,
)
NO_STYLE = Hypothesis(
    {
        terms.raw_evidence: 0.64,
    },
    gate={
        statistics.excess_misfit: 0.7,
        statistics.sharing: -1.8,
    },
    bias=-1.57,
)
FREE_MIX = Hypothesis(
    {
        terms.raw_evidence: 0.38,
        terms.standardised_evidence: 0.29,
        terms.rarity: 0.32,
        terms.free_likelihood: 0.33,
        terms.free_mix: 0.4,
    },
)
HYPOTHESES = FIXED_MIX, ONE_CLASS, NO_STYLE, FREE_MIX
PRIOR = Blend.of(SINGLE_ROWS, HYPOTHESES, log_half_size=0.15)
