"""The tables of the field paper, by Zhang, Huang and Liu."""
