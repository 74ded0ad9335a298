import os
import re
import struct
from pathlib import Path

import numpy as np
import pytest

from fieldjax import read_pot

WRITTEN = [
    ("中", [[(10, 20), (30, 20)], [(20, 0)], [(20, 5), (20, 40), (-1, 7)]]),
    ("啊", [[(32767, -32768), (0, -1), (0, 0)]]),
    ("A", []),
    ("一", [[(1, 1), (9, 1)]]),
]


def record(label, strokes):
    pairs = [point for stroke in strokes for point in (*stroke, (-1, 0))] + [(-1, -1)]
    body = np.array(pairs, "<i2").tobytes()
    return struct.pack("<H4sH", 8 + len(body), label.encode("gbk")[::-1], len(strokes)) + body


RECORDS = [record(*character) for character in WRITTEN]
FILE = b"".join(RECORDS)
STARTS = np.cumsum([0, *map(len, RECORDS)])


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "1001-c.pot").write_bytes(data)
        return read_pot(tmp_path / "1001-c.pot")

    return read


def test_reads_what_was_written(read):
    assert RECORDS[0][2:6] == bytes.fromhex("d0d60000")
    characters = read(FILE)
    assert characters.labels.tolist() == [label for label, _ in WRITTEN]
    strokes = [[list(map(tuple, stroke)) for stroke in character] for character in characters]
    assert strokes == [strokes for _, strokes in WRITTEN]
    np.testing.assert_array_equal(characters[-1], [[(1, 1), (9, 1)]])


def test_a_cut_names_the_file_and_the_record(read):
    for size in set(range(len(FILE))) - set(STARTS[1:]):
        start = STARTS[size >= STARTS][-1]
        with pytest.raises(ValueError, match=rf"1001-c\.pot: the record at offset {start} is cut"):
            read(FILE[:size])


@pytest.mark.parametrize(
    ("at", "damage", "message"),
    [
        (0, b"\0\0", "claims 0 bytes"),
        (0, b"\xfc\xff", "claims 65532 bytes"),
        (0, struct.pack("<H", len(RECORDS[1]) + len(RECORDS[2])), "end mark"),
        (2, b"\xff\xff", "no GB code"),
        (2, b"\0\0", "no GB code"),
        (4, b"\1", "no GB code"),
        (6, b"\xff\xff", "claims 65535 strokes, and has 1"),
        (20, b"\0\0", "after its last stroke"),
    ],
)
def test_a_malformed_record_is_named(read, at, damage, message):
    at += STARTS[1]
    with pytest.raises(ValueError, match=f"offset {STARTS[1]} .*{message}"):
        read(FILE[:at] + damage + FILE[at + len(damage) :])


def test_random_damage_is_refused_or_read_exactly(read):
    random, refused = np.random.default_rng(0), 0
    for _ in range(400):
        at, removed, added = random.integers([len(FILE), 5, 5])
        data = FILE[:at] + random.bytes(added) + FILE[at + removed :]
        try:
            characters = read(data)
        except ValueError as error:
            refused += 1
            assert int(re.search(r"pot: the record at offset (\d+)", str(error))[1]) in STARTS
        else:  # a damaged coordinate is still a coordinate
            assert b"".join(map(record, characters.labels, characters)) == data
    assert 200 < refused < 400


def test_a_real_writer():
    path = Path(os.environ.get("FIELDJAX_DATA", ""), "casia", "1101-c.pot")
    if not path.exists():
        pytest.skip("FIELDJAX_DATA does not hold casia/1101-c.pot")
    characters = read_pot(path)
    assert len(set(characters.labels)) > 3690
    assert b"".join(map(record, characters.labels, characters)) == path.read_bytes()
