"""Where the blend starts. `python -m experiments.generalise --write_prior` writes this file."""

from fieldjax.classify._blend import Blend, GateStatistics, Terms

PRIOR = Blend.of(
    single=0.96,
    fixed=Terms(
        evidence=0.18,
        standardised_evidence=0.47,
        fixed_likelihood=0.35,
        standardised_likelihood=0.66,
        fixed_mix=0.13,
        standardised_mix=0.25,
    ),
    free=Terms(
        evidence=0.55,
        standardised_evidence=0.28,
        rarity=0.11,
        free_mix=0.82,
        free_likelihood=0.27,
    ),
    mix_gate=GateStatistics(
        shortness=-0.01,
        mix_distance=-2.22,
        narrowness=-0.62,
        fixed_mix_gain=0.27,
        fixed_mix_entropy=-2.51,
        style_gain=0.71,
    ),
    style_gate=GateStatistics(
        log_rows_per_class=-0.34,
        style_gain=2.16,
        log_misfit=-2.67,
    ),
    biases=(0.53, 1.81),
    log_half_size=-0.38,
)
