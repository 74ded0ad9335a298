"""The tables of the kernel paper, by Caputo."""
