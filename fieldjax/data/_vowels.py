"""Loads the vowel table."""

from importlib import resources

import numpy as np


def load_vowels() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Loads Deterding's vowel table: 15 speakers, who each say 11 vowels six times.

    The field paper trains on speakers 0 to 7, and tests on the others.

    Returns:
      The features [990, 10], the number of each row's vowel [990], and that of its speaker [990].

    Examples:
      >>> import fieldjax
      >>> x, vowel, speaker = fieldjax.load_vowels()
      >>> x[speaker < 8].shape
      (528, 10)
    """
    with (resources.files("fieldjax.data") / "vowel.csv").open() as file:
        table = np.genfromtxt(file, delimiter=",", names=True)
    x = np.column_stack([table[f"f{k}"] for k in range(10)])
    return x, table["vowel"].astype(int), table["speaker"].astype(int)
