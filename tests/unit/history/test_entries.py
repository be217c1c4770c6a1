"""A cache entry gives each partition its own rows, or raises."""

import os

import numpy as np
import pyarrow as pa
import pytest
from cryptography.exceptions import InvalidTag

from fraudray.clock import NO_TIME
from fraudray.data.storage.location import Location
from fraudray.history import entries
from fraudray.history.entries import Facts, open_entry, write_entry
from fraudray.history.routes import NO_ROUTE, ROUTES, partitions_of, routes_in, routes_of, with_rest_spread

KEY = os.urandom(32)


def rows_with(routes, random):
    count = len(routes)
    times = np.where(random.random(count) < 0.02, NO_TIME, random.integers(0, 200_000, count) * 10**6)
    problems = ((random.random(count) < 0.05) | (times == NO_TIME)).astype(np.int16)
    rows = {"row": np.arange(count), "problem": problems, "time": times, "id": [f"t{n}" for n in range(count)]}
    return pa.table(rows | {"category": random.integers(1, 5, count).astype(np.uint64) ** 25, "route": routes})


def written(folder, rows):
    write_entry(place := Location.parse(folder) / "name", KEY, rows, Facts.of(rows, {}, "UTC"), {"shops": "abc"})
    return place


@pytest.mark.parametrize("cards", [1, 7, 5000])
def test_any_number_of_partitions_get_their_usable_rows(cards, tmp_path, monkeypatch):
    monkeypatch.setattr(entries, "_ROWS_A_SEGMENT", 600)
    random = np.random.default_rng(cards)
    on_edges = [1, ROUTES // 2 - 1, ROUTES // 2, routes_in(1, 3).start - 1, routes_in(1, 3).start, ROUTES - 1]
    routes = np.append(random.choice(random.integers(1, ROUTES, cards), 4000), on_edges * 5).astype(np.uint32)
    entry = open_entry(written(tmp_path, rows := rows_with(routes, random)), KEY)
    assert (entry.facts.rows, entry.lookups) == (len(rows), {"shops": "abc"})
    assert pa.table(entry.rows.read()).sort_by("row").drop_columns("route").equals(rows.drop_columns("route"))
    for count in (1, 2, 3, 50):
        for partition in range(count):
            own = rows.filter((partitions_of(routes, count) == partition) & (rows["problem"].to_numpy() == 0))
            assert pa.table(entry.rows.read(routes_in(partition, count))).equals(own.sort_by("route"))


def test_an_entry_opens_whole_or_not_at_all(tmp_path, monkeypatch):
    monkeypatch.setattr(entries, "_ROWS_A_SEGMENT", 1)
    place, file = written(tmp_path, rows_with(np.ones(3, np.uint32), np.random.default_rng(0))), tmp_path / "name"
    whole, (_, a, b, _) = file.read_bytes(), open_entry(place, KEY).rows.edges.tolist()
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(0, len(whole), 7)]
    cut = [whole[:size] for size in (*range(0, len(whole), 13), a, b)]
    for damaged in (*flipped, *cut, whole[:a] + whole[b:] + whole[a:b], whole + b"\0"):
        file.write_bytes(damaged)
        with pytest.raises((InvalidTag, OSError, ValueError)):
            open_entry(place, KEY).rows.read()


def test_the_facts_of_batches_add_up():
    rows = rows_with(np.ones(500, np.uint32), np.random.default_rng(1))
    parts = [Facts.of(part, {}, "Asia/Tokyo") for part in (rows[:200], rows[:0], rows[200:])]
    assert parts[0] + parts[1] + parts[2] == Facts.of(rows, {}, "Asia/Tokyo")


def test_only_a_missing_key_has_no_route_and_such_rows_are_spread_evenly():
    assert (routes_of(np.array([0, 1, 2**33 - 1, 2**64 - 1], np.uint64)) == NO_ROUTE).tolist() == [1, 0, 0, 0]
    sizes = np.bincount(partitions_of(with_rest_spread(np.zeros(700, np.uint32), np.arange(700)), 7))
    assert np.ptp(sizes) <= 3
