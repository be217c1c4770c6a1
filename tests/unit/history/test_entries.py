"""A cache entry gives each partition its own rows, or raises."""

import os

import numpy as np
import pyarrow as pa
import pytest
from cryptography.exceptions import InvalidTag

from fraudray.clock import NO_TIME
from fraudray.data.storage.location import Location
from fraudray.history import entries
from fraudray.history.entries import RowFacts, open_entry, write_entry
from fraudray.history.routes import NO_ROUTE, ROUTES, partitions_of, routes_in, routes_of, with_rest_spread

KEY = os.urandom(32)


def rows_with(routes, random):
    count = len(routes)
    times = np.where(random.random(count) < 0.02, NO_TIME, random.integers(0, 200_000, count) * 10**6)
    problems = ((random.random(count) < 0.05) | (times == NO_TIME)).astype(np.int16)
    rows = {"row": np.arange(count), "problem": problems, "time": times, "id": [f"t{n}" for n in range(count)]}
    return pa.table(rows | {"category": random.integers(1, 5, count).astype(np.uint64) ** 25, "route": routes})


def written(folder, rows, bucketed=True):
    place, facts = Location.parse(folder) / "name", RowFacts.of(rows, {}, "UTC")
    write_entry(place, KEY, rows, facts, {"shops": "abc"}, bucketed)
    return place


@pytest.mark.parametrize("cards", [1, 7, 5000])
def test_any_number_of_partitions_get_their_usable_rows(cards, tmp_path, monkeypatch):
    monkeypatch.setattr(entries, "_ROWS_A_SEGMENT", 600)
    monkeypatch.setattr(entries, "_FIRST_READ", 10 * cards)  # which may not hold the footer
    random = np.random.default_rng(cards)
    on_edges = [1, ROUTES // 2 - 1, ROUTES // 2, routes_in(1, 3).start - 1, routes_in(1, 3).start, ROUTES - 1]
    routes = np.append(random.choice(random.integers(1, ROUTES, cards), 4000), on_edges * 5).astype(np.uint32)
    entry = open_entry(written(tmp_path, rows := rows_with(routes, random)), KEY)
    assert (entry.facts.rows, entry.lookups) == (len(rows), {"shops": "abc"})
    assert pa.table(entry.segments.whole()).sort_by("row").drop_columns("route").equals(rows.drop_columns("route"))
    for count in (1, 2, 3, 50):
        for partition in range(count):
            own = rows.filter((partitions_of(routes, count) == partition) & (rows["problem"].to_numpy() == 0))
            assert pa.table(entry.segments.within(routes_in(partition, count))).equals(own.sort_by("route"))


@pytest.mark.parametrize("bucketed", [False, True])
def test_rows_that_are_to_be_spilt_come_in_the_order_of_their_secret_keys(bucketed, tmp_path):
    random = np.random.default_rng(0)
    rows = rows_with(random.integers(1, ROUTES, 9000, np.uint32), random)
    rows = rows.append_column("card", [random.choice(random.integers(0, 2**64, 500, np.uint64), len(rows))])
    read = open_entry(written(tmp_path, rows, bucketed), KEY).segments.whole()
    assert read["card"].to_pylist() == sorted(rows["card"].to_pylist())


def test_an_entry_opens_whole_or_not_at_all(tmp_path, monkeypatch):
    monkeypatch.setattr(entries, "_ROWS_A_SEGMENT", 1)
    place, file = written(tmp_path, rows_with(np.ones(3, np.uint32), np.random.default_rng(0))), tmp_path / "name"
    whole, (_, a, b, c) = file.read_bytes(), open_entry(place, KEY).segments.edges.tolist()
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(0, len(whole), 7)]
    cut = [whole[:size] for size in (*range(0, len(whole), 13), a, b)]
    for damaged in (*flipped, *cut, whole[:a] + whole[b:c] + whole[a:b] + whole[c:], whole + b"\0"):
        file.write_bytes(damaged)
        with pytest.raises((InvalidTag, OSError, ValueError)):
            open_entry(place, KEY).segments.whole()


def test_the_facts_of_batches_add_up():
    rows = rows_with(np.ones(500, np.uint32), np.random.default_rng(1))
    parts = [RowFacts.of(part, {}, "Asia/Tokyo") for part in (rows[:200], rows[:0], rows[200:])]
    assert parts[0] + parts[1] + parts[2] == RowFacts.of(rows, {}, "Asia/Tokyo")


def test_only_a_missing_key_has_no_route_and_such_rows_are_spread_evenly():
    assert (routes_of(np.array([0, 1, 2**33 - 1, 2**64 - 1], np.uint64)) == NO_ROUTE).tolist() == [1, 0, 0, 0]
    routes = with_rest_spread(np.zeros(700, np.uint32), np.arange(700))
    assert routes.all() and np.ptp(np.bincount(partitions_of(routes, 7))) <= 3
