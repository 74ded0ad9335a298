"""The `.pot` files of CASIA's online handwriting databases.

A file is a run of little-endian records: its own size (u16), a GB code (4 bytes, low byte
first), the number of strokes (u16), and pairs of i16. The pair (-1, 0) ends each stroke, and
(-1, -1) ends the record.
"""

import os
import struct
from pathlib import Path

import numpy as np

from fieldjax.core._limits import check_file
from fieldjax.features._characters import Characters

_HEADER = struct.Struct("<H4sH")
_PAIR = struct.Struct("<hh")
_END_OF_STROKE, _END_OF_RECORD = _PAIR.pack(-1, 0), _PAIR.pack(-1, -1)


def read_pot(path: str | os.PathLike[str]) -> Characters:
    """Reads one writer's pen strokes from a file in CASIA's POT format.

    Args:
        path: The file.

    Returns:
        A sequence whose items are lists of strokes, each an array `[points, 2]` of x and y with
        y downward. Its `labels` is an array of one string for each character.

    Raises:
        ValueError: The file is cut or malformed. The message has its name and the offset of the
            record at fault.
    """
    check_file(Path(path), 6, "Is it a .pot file? One holds a single writer.")
    data = Path(path).read_bytes()
    labels: list[str] = []
    counts, bodies = [], []
    offset = 0
    while offset < len(data) or not labels:
        try:
            size, label, count, body = _record(data, offset)
        except ValueError as error:
            raise ValueError(f"{path}: the record at offset {offset} {error}.") from None
        labels.append(label)
        counts.append(count)
        bodies.append(body)
        offset += size
    pairs = np.frombuffer(b"".join(bodies), "<i2").reshape(-1, 2)
    ends = np.flatnonzero((pairs[:, 0] == -1) & (pairs[:, 1] == 0))
    return Characters(
        points=np.delete(pairs, ends, axis=0),
        first_point=np.append(0, ends - np.arange(len(ends))),
        first_stroke=np.cumsum([0, *counts]),
        labels=np.array(labels),
    )


def _record(data: bytes, offset: int) -> tuple[int, str, int, bytes]:
    """The size, label, number of strokes and strokes of the record at `offset`, all checked."""
    left = len(data) - offset
    if left < _HEADER.size:
        raise ValueError(f"is cut: {left} bytes are left of a header of {_HEADER.size}")
    size, code, count = _HEADER.unpack_from(data, offset)
    if size < _HEADER.size + _PAIR.size or size % _PAIR.size:
        raise ValueError(f"claims {size} bytes, which no record of a .pot file can have")
    if size > left:
        raise ValueError(f"is cut: it claims {size} bytes, and {left} are left")

    end = offset + size - _PAIR.size
    body = data[offset + _HEADER.size : end]
    pairs = np.frombuffer(body, "S4")  # NumPy compares these with trailing zeros stripped
    if not data.startswith(_END_OF_RECORD, end) or (pairs == _END_OF_RECORD).any():
        raise ValueError(f"claims {size} bytes, but its end mark (-1, -1) is not there")
    if body and not body.endswith(_END_OF_STROKE):
        raise ValueError("lacks the mark (-1, 0) after its last stroke")
    if (found := np.count_nonzero(pairs == _END_OF_STROKE)) != count:
        raise ValueError(f"claims {count} strokes, and has {found}")

    label = code[::-1].strip(b"\0").decode("gbk", errors="replace")
    if len(label) != 1 or label == "\N{REPLACEMENT CHARACTER}" or any(code[2:]):
        raise ValueError(f"has the label {code.hex(' ')}, which is no GB code")
    return size, label, count, body
