"""Where the blend starts. `python -m experiments.generalise --write_prior` writes this file."""

from fieldjax.adapt.blend import Blend, Statistics, Terms

PRIOR = Blend.of(
    single=0.96,
    fixed=Terms(
        evidence=0.17,
        standardised_evidence=0.42,
        fixed_likelihood=0.29,
        standardised_likelihood=0.56,
        fixed_mix=0.1,
        standardised_mix=0.23,
    ),
    free=Terms(
        evidence=0.63,
        standardised_evidence=0.46,
        rarity=0.07,
        free_mix=0.84,
        free_likelihood=0.22,
    ),
    mix_gate=Statistics(
        shortness=-0.01,
        mix_distance=-3.32,
        narrowness=-1.02,
        fixed_mix_gain=0.45,
        fixed_mix_entropy=-4.14,
        style_gain=1.3,
    ),
    style_gate=Statistics(
        log_rows_per_class=-0.31,
        style_gain=2.51,
        log_misfit=-2.31,
    ),
    biases=(0.34, 1.41),
    log_half_size=-0.58,
)
