"""Where the blend starts. `python -m experiments.generalise --write_prior` writes this file."""

from fieldjax.adapt.blend import Hypothesis, Term, statistics, terms
from fieldjax.adapt.blend.mixture import Blend

SINGLE_ROWS: dict[Term, float] = {
    terms.raw_evidence: 0.94,
}
FIXED_MIX = Hypothesis(
    {
        terms.raw_evidence: 0.35,
        terms.standardised_evidence: 0.41,
        terms.fixed_likelihood: 0.33,
        terms.standardised_likelihood: 0.73,
        terms.fixed_mix: 0.53,
    },
    gate={
        statistics.size: 3.14,
        statistics.raw_likeness: 2.5,
        statistics.standardised_likeness: 2.41,
        statistics.sharpening: 1.98,
        statistics.excess_misfit: -2.28,
        statistics.sharing: 1.8,
    },
    bias=0.09,
)
ONE_CLASS = Hypothesis(
    {
        terms.raw_evidence: 0.19,
        terms.mean_evidence: 1.38,
        terms.rarity: 0.65,
    },
    gate={
        statistics.raw_likeness: -2.41,
        statistics.sharing: -1.79,
        statistics.size: -0.5,
        statistics.spread: -1.29,
        statistics.regret: -1.34,
    },
    bias=-2.73,
)
NO_STYLE = Hypothesis(
    {
        terms.raw_evidence: 0.58,
    },
    gate={
        statistics.excess_misfit: 0.53,
        statistics.sharing: -1.3,
    },
    bias=-2.36,
)
FREE_MIX = Hypothesis(
    {
        terms.raw_evidence: 0.3,
        terms.standardised_evidence: 0.3,
        terms.rarity: 0.64,
        terms.mean_probability: 0.27,
        terms.free_likelihood: 0.32,
        terms.free_mix: 0.3,
    },
)
HYPOTHESES = FIXED_MIX, ONE_CLASS, NO_STYLE, FREE_MIX
PRIOR = Blend.of(SINGLE_ROWS, HYPOTHESES, log_half_size=0.65)
