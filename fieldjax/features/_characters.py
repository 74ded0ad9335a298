"""Handwritten characters as pen strokes, held in flat arrays."""

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import ArrayLike


@dataclasses.dataclass(frozen=True, eq=False)
class Characters:
    """A sequence of characters. `characters[i]` is a list of strokes, each `[points, 2]`."""

    points: np.ndarray  # [points, 2]: x and y, in the order of writing
    first_point: np.ndarray  # [strokes + 1]: where each stroke starts in `points`
    first_stroke: np.ndarray  # [characters + 1]: where each character starts in `first_point`
    labels: np.ndarray  # [characters] strings

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> list[np.ndarray]:
        index = range(len(self))[index]
        strokes = range(self.first_stroke[index], self.first_stroke[index + 1])
        return [self.points[self.first_point[s] : self.first_point[s + 1]] for s in strokes]

    def __iter__(self) -> Iterator[list[np.ndarray]]:
        return (self[index] for index in range(len(self)))


def from_strokes(characters: Iterable[Iterable[ArrayLike]]) -> Characters:
    """Packs characters that are lists of strokes. Their labels are empty."""
    strokes: list[np.ndarray] = []
    first_stroke = [0]
    for index, character in enumerate(characters):
        for stroke in character:
            points = np.asarray(stroke, float)
            if points.ndim != 2 or points.shape[1] != 2:
                raise ValueError(
                    f"Character {index} has a stroke of shape {points.shape}. "
                    "A character is a list of strokes, each of shape [points, 2]."
                )
            if not np.isfinite(points).all():
                raise ValueError(f"Character {index} has a point that is NaN or infinite.")
            strokes.append(points)
        first_stroke.append(len(strokes))
    return Characters(
        np.concatenate([np.empty((0, 2)), *strokes]),
        np.cumsum([0, *map(len, strokes)]),
        np.array(first_stroke),
        np.full(len(first_stroke) - 1, ""),
    )
