"""Kernel classifiers as pure JAX functions. The public names are in `fieldjax`."""
