"""Takes the units, the gaps and the excess width out of a table."""

import jax.numpy as jnp
import numpy as np

from fieldjax.adapt.columns.gaps import Imputer
from fieldjax.adapt.columns.tails import Tails
from fieldjax.core._numerics import as_float, full_precision
from fieldjax.core._pytree import Leaf, pytree, static
from fieldjax.core._sizes import chunk_rows


@pytree
class Embedding:
    """Standard scores of the columns that matter and, for a wide table, their principal axes.

    A NumPy array is prepared on the host, and centred in float64 so that an offset costs no digits.
    """

    width: int = static()  # of the table
    columns: Leaf  # those that vary
    mean: Leaf
    scale: Leaf
    furthest: Leaf  # that a standard score may lie
    tails: Tails | None
    kept: Leaf  # the places among `columns` of those that are neither noise nor a repeat
    imputer: Imputer | None  # without one, a gap takes its column's mean
    axes: Leaf | None

    def check_width(self, width: int) -> None:
        if width != self.width:
            raise ValueError(f"The rows have {width} features, and training had {self.width}.")

    @full_precision
    def __call__(self, x: Leaf) -> Leaf:
        def embed(x: Leaf) -> Leaf:
            x = self._filled(self.scores(x)[:, self.kept])
            return x if self.axes is None else x @ self.axes

        if isinstance(x, np.ndarray) and isinstance(self.mean, np.ndarray):
            return np.concatenate([embed(part) for part in in_parts(x)])
        return embed(jnp.asarray(x))

    def seen(self, x: Leaf) -> Leaf:
        """The share of each row's cells that are not missing, among the columns that are used."""
        x = x if isinstance(x, np.ndarray) and isinstance(self.mean, np.ndarray) else jnp.asarray(x)
        return (x == x)[:, self.columns[self.kept]].mean(1, dtype="float32")

    def scores(self, x: Leaf) -> Leaf:
        """The standard scores of all `columns`, with their gaps."""
        scores = (x.take(self.columns, 1) - self.mean) / self.scale
        scores = scores.clip(-self.furthest, self.furthest)
        scores = scores.astype(np.float32) if isinstance(x, np.ndarray) else as_float(scores)
        return self.tails(scores) if self.tails else scores

    def filled_scores(self, x: np.ndarray) -> np.ndarray:
        def filled(scores: np.ndarray) -> np.ndarray:
            scores[:, self.kept] = self._filled(scores[:, self.kept])
            return np.nan_to_num(scores)

        return np.concatenate([filled(self.scores(part)) for part in in_parts(x)])

    def moved(self, x: np.ndarray, after: np.ndarray) -> np.ndarray:
        """A copy of `x`, moved in its own units so that it has other `filled_scores`."""
        moved, before = x.copy(), self.filled_scores(x)
        if self.tails:
            before, after = self.tails.inverse(before), self.tails.inverse(after)
        moved[:, self.columns] += (after - before) * self.scale
        return moved

    def _filled(self, scores: Leaf) -> Leaf:
        if self.imputer:
            return self.imputer(scores)
        return (np if isinstance(scores, np.ndarray) else jnp).nan_to_num(scores)


def in_parts(x: np.ndarray) -> list[np.ndarray]:
    """So that no float64 copy of a whole table is made."""
    size = chunk_rows(8 * x.shape[1], least=256)
    return [x[start : start + size] for start in range(0, len(x), size)]
