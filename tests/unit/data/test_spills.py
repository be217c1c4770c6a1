"""Spills give each reader its own rows, in order and bit for bit, from fewer bytes."""

import numpy as np
import pyarrow as pa
import pytest

from fraudray.clock import DAY, NO_TIME, SECOND
from fraudray.data.numbering import numbered
from fraudray.data.storage.location import Location
from fraudray.data.storage.spills import Spill


def columns_of_every_kind(random, rows):
    hashes = random.integers(0, 2**64, rows, np.uint64)
    seconds = 20_000 * DAY + random.integers(0, 90 * 86_400, rows) * SECOND
    return {
        "card": hashes,
        "row": np.arange(rows),
        "category": random.choice(hashes[:40], rows),
        "seconds": seconds,
        "microseconds": seconds + random.integers(0, SECOND, rows),
        "before_1970": -seconds,
        "file": random.integers(-30, 0, rows, np.int32),
        "signed": random.integers(-3, 3, rows, np.int16),
        "ends": random.choice([NO_TIME, 2**63 - 1], rows),
        "problem": np.zeros(rows, np.int16),
        "flag": random.choice(np.float32([0, 1]), rows),
        "odd": random.choice(np.float32([0, -0.0, np.nan, np.inf]), rows),
        "amount": random.random(rows, np.float32),
    }


def read_back(rows, readers, count, folder):
    spill = Spill.written(Location.parse(folder) / "spill", rows, readers, count)
    return spill, [pa.table(spill.read(Location.parse(folder), reader)) for reader in range(count)]


@pytest.mark.parametrize("seed", range(8))
def test_each_reader_gets_every_bit_of_its_rows(seed, tmp_path):
    random = np.random.default_rng(seed)
    size, count = [50, 30_000][seed > 0], int(random.integers(1, 6))
    numbers = columns_of_every_kind(random, size)
    for values in numbers.values() if seed % 2 else ():  # one that no sample sees, just off the grid or far from it
        bits = values.view(f"u{values.itemsize}")
        bits[random.integers(size)] ^= bits.dtype.type(1 << int(random.integers(8 * values.itemsize)))
    others = {"id": [f"t{n}" for n in range(size)], "wanted": random.random(size) < 0.5}
    others |= {"kept": pa.array(np.arange(size), mask=random.random(size) < 0.1)}
    rows, readers = pa.table(numbers | others), random.integers(count, size=size)
    rows = pa.concat_tables([rows[:7], rows[7:7], rows[7:]])
    for reader, own in enumerate(read_back(rows, readers, count, tmp_path)[1]):
        assert own.schema == rows.schema
        assert own.select(others).equals(rows.select(others).filter(readers == reader))
        for name, values in numbers.items():
            assert own[name].to_numpy().tobytes() == values[readers == reader].tobytes(), name


@pytest.mark.parametrize(
    ("name", "width"), [("category", 1), ("row", 2), ("seconds", 4), ("file", 1), ("flag", 1), ("card", 8)]
)
def test_a_column_takes_no_more_bytes_than_it_needs(name, width, tmp_path):
    random = np.random.default_rng(0)
    rows = pa.table(columns_of_every_kind(random, 30_000)).select([name])
    spill, _ = read_back(rows, random.integers(0, 2, len(rows)), 2, tmp_path)
    assert round(spill.edges[-1] / len(rows)) == width


@pytest.mark.parametrize("different", [1, 1024, 1025, 70_000])
def test_keys_are_numbered_as_they_first_occur(different):
    random = np.random.default_rng(different)
    keys = random.choice(random.integers(0, 2**64, different, np.uint64), 200_000)
    (kinds, distinct), expected = numbered(keys), pa.array(keys).dictionary_encode()
    np.testing.assert_array_equal(kinds, expected.indices)
    np.testing.assert_array_equal(distinct, expected.dictionary)
