"""Where the blend starts. `python -m experiments.generalise --write_prior` writes this file."""

from fieldjax.adapt.blend import Blend, Statistics, Terms

PRIOR = Blend.of(
    single=0.91,
    fixed=Terms(
        evidence=0.24,
        standardised_evidence=0.44,
        fixed_likelihood=0.28,
        standardised_likelihood=0.62,
        fixed_mix=0.12,
        standardised_mix=0.29,
    ),
    free=Terms(
        evidence=0.49,
        standardised_evidence=0.07,
        rarity=0.24,
        free_mix=0.88,
        free_likelihood=0.28,
    ),
    mix_gate=Statistics(
        shortness=-0.31,
        mix_distance=-3.96,
        spread=0.93,
        fixed_mix_gain=0.55,
        fixed_mix_entropy=-5.04,
        style_gain=1.18,
    ),
    style_gate=Statistics(
        log_rows_per_class=-0.58,
        style_gain=1.6,
        log_misfit=-2.98,
    ),
    biases=(1.06, 2.22),
    log_half_size=-0.65,
)
