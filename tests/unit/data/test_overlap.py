import threading
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fraudray.data.reading.formats import parquet
from fraudray.data.reading.listed import Listed
from fraudray.data.reading.source import inspect
from fraudray.data.storage import overlap
from fraudray.data.storage.location import Location
from fraudray.data.storage.overlap import begun_ahead, overlapped, reading_ahead, upload, writing_behind


class CountedFile:
    def __init__(self, content):
        self.content, self.requests = content, []

    def size(self):
        return len(self.content)

    def read_at(self, size, start):
        self.requests.append((start, start + size))
        return self.content[start : start + size]


def test_work_overlaps_but_stays_in_order_and_close_ahead():
    together, begun = threading.Barrier(4), []

    def work(number):
        begun.append(number)
        together.wait(30) if number < 4 else None
        return number

    with closing(overlapped(work, range(100), 4)) as results:
        assert [next(results) for _ in range(10)] == list(range(10))
    assert max(begun) < 13


def test_the_first_failure_in_order_is_raised():
    with pytest.raises(ValueError, match="'b'"):
        list(overlapped(int, "12b4c"))


@pytest.mark.parametrize("at_once", [1, 3])
def test_streams_that_are_begun_ahead_lose_nothing(at_once):
    lengths = [2, 0, 1, 5, 0]
    streams = begun_ahead((iter(range(length)) for length in lengths), at_once)
    assert list(map(list, streams)) == [list(range(length)) for length in lengths]


def test_uploads_behind_a_block_overlap_and_fail_it():
    together, sent = threading.Barrier(3), []
    with writing_behind():
        for _ in range(3):
            upload(lambda: sent.append(together.wait(30)))
    assert sorted(sent) == [0, 1, 2]
    with pytest.raises(ZeroDivisionError), writing_behind():
        upload(lambda: 1 / 0)


@pytest.mark.parametrize("seed", range(20))
def test_any_read_of_a_file_that_is_read_ahead_is_right(seed, monkeypatch):
    monkeypatch.setattr(overlap, "BLOCK_BYTES", 70)
    monkeypatch.setattr(overlap, "_LONGEST_GAP", 10)
    random = np.random.default_rng(seed)
    file = CountedFile(random.bytes(1000))
    ranges = [(start, start + int(random.integers(150))) for start in random.integers(-50, 1000, 8).tolist()]
    with reading_ahead(file, ranges) as fetched:
        for start in sorted(random.integers(1000, size=30).tolist(), key=lambda at: at + random.integers(200)):
            size = int(random.integers(200))
            assert fetched.read_at(size, start) == file.content[start : start + size]


def test_the_chosen_parts_of_a_remote_parquet_file_cost_a_request_a_block(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    rows = pa.table({name: random.random(20_000) for name in "abc"} | {"d": [{"x": 1, "y": "z"}] * 20_000})
    pq.write_table(rows, tmp_path / "a.parquet", 2000)
    local, files = Location.parse(tmp_path / "a.parquet"), []
    remote = Location(local.filesystem, local.path, "remote")

    def counted(_, ranges):
        files.append(CountedFile(local.read_bytes()))
        return reading_ahead(files[0], ranges)

    monkeypatch.setattr(parquet, "reading_ahead", counted)
    for module in (parquet, overlap):
        monkeypatch.setattr(module, "BLOCK_BYTES", 100_000)
    batches = list(inspect(Listed(remote, *remote.stamp(remote.info()))).read(["d", "c", "a"], range(3, 9)))
    for name in "acd":
        assert pa.chunked_array([batch.columns[name] for batch in batches]) == rows[name][6000:18_000]
    assert len(files[0].requests) == 4
