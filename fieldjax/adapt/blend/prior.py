"""Where the blend starts. `python -m experiments.generalise --write_prior` writes this file."""

from fieldjax.adapt.blend import Hypothesis, Term, statistics, terms
from fieldjax.adapt.blend.mixture import Blend

SINGLE_ROWS: dict[Term, float] = {
    terms.raw_evidence: 0.94,
}
FIXED_MIX = Hypothesis(
    {
        terms.raw_evidence: 0.36,
        terms.standardised_evidence: 0.32,
        terms.fixed_likelihood: 0.25,
        terms.standardised_likelihood: 0.78,
        terms.fixed_mix: 0.35,
    },
    gate={
        statistics.size: 2.97,
        statistics.raw_likeness: 2.71,
        statistics.sharpening: 2.35,
        statistics.excess_misfit: -2.73,
        statistics.sharing: 1.8,
    },
    bias=-0.37,
)
ONE_CLASS = Hypothesis(
    {
        terms.raw_evidence: 0.28,
        terms.mean_evidence: 1.24,
        terms.rarity: 0.5,
    },
    gate={
        statistics.size: 0.65,
        statistics.raw_likeness: -2.67,
        statistics.sharing: -1.64,
        statistics.spread: -1.02,
        statistics.regret: -1.26,
    },
    bias=-2.2,
)
NO_STYLE = Hypothesis(
    {
        terms.raw_evidence: 0.62,
    },
    gate={
        statistics.excess_misfit: 0.65,
        statistics.sharing: -1.64,
    },
    bias=-1.75,
)
FREE_MIX = Hypothesis(
    {
        terms.raw_evidence: 0.35,
        terms.standardised_evidence: 0.28,
        terms.rarity: 0.26,
        terms.free_likelihood: 0.37,
        terms.free_mix: 0.42,
    },
)
HYPOTHESES = FIXED_MIX, ONE_CLASS, NO_STYLE, FREE_MIX
PRIOR = Blend.of(SINGLE_ROWS, HYPOTHESES, log_half_size=0.18)
