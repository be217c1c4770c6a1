"""The rule for copies, against a slow and plain statement of it. It needs no Ray."""

import numpy as np
import pyarrow as pa
import pytest

from fraudray.clock import DAY, HOUR
from fraudray.data.keys import keys_of
from fraudray.data.reading.rows import DUPLICATE
from fraudray.data.reading.span import Span
from fraudray.history.copies import CONFLICT, SUPERSEDED, CopyRule, Origin

ORIGINS = {
    0: Origin("b", 0),
    1: Origin("a", 0),
    2: Origin("date=5/a", 5),
    3: Origin("date=6/a", 6),
    -1: Origin("history", 0),
    -2: Origin("date=5/history", 5),
    -3: Origin("date=7/history", 7),
}
TONIGHT = Span(DAY, 2 * DAY)


def random_rows(seed, with_version, size=400):
    random = np.random.default_rng(seed)
    files, times = random.choice(list(ORIGINS), size), DAY + random.choice([-1, 0, 0, 0, HOUR, 3 * HOUR], size)
    columns = {
        "row": np.arange(size),
        "problem": random.choice([0, 5], size, p=[0.95, 0.05]).astype(np.int16),
        "id": pa.array(random.integers(0, 70, size).astype(str), mask=random.random(size) < 0.05),
        "card": random.choice([0, 1, 1, 1], size).astype(np.uint64),
        "time": times,
        "amount": random.choice([1, 1, 1, np.nan], size).astype(np.float32),
        "label": random.integers(-1, 2, size).astype(np.int8),
        "file": files.astype(np.int32),
        "wanted": (files >= 0) & TONIGHT.holds(times),
    }
    return pa.table(columns | ({"version": random.integers(0, 2, size)} if with_version else {}))


def content(row):
    return row["card"], row["time"], str(row["amount"])


def transactions(rows):
    def are_copies(one, other):
        is_near = one["card"] == other["card"] and abs(one["time"] - other["time"]) <= HOUR
        return one["id"] is not None and one["id"] == other["id"] and ("version" in one or is_near)

    found = []
    for row in rows:
        joined = [copies for copies in found if any(are_copies(row, other) for other in copies)]
        found = [copies for copies in found if not any(copies is its for its in joined)]
        found.append([row, *(other for copies in joined for other in copies)])
    return found


def newest(copies):
    highest = max((row.get("version", 0) for row in copies), default=0)
    copies = [row for row in copies if row.get("version", 0) == highest]
    latest = max((ORIGINS[row["file"]].folder_day for row in copies), default=0)
    return [row for row in copies if ORIGINS[row["file"]].folder_day in (0, latest)]


def plainly(rows):
    """The transactions that count, as (id, content, label, whether it is scored), and the rows in conflict."""
    counted, in_conflict = [], set()
    for copies in transactions([row for row in rows if not row["problem"]]):
        leading = [row for row in newest(copies) if row["file"] >= 0] or newest(copies)
        if len(set(map(content, leading))) > 1:
            in_conflict |= {row["row"] for row in copies}
            continue
        label = max((row["label"] for row in newest([row for row in copies if row["label"] >= 0])), default=-1)
        is_scored = any(row["wanted"] for row in copies) and TONIGHT.holds(leading[0]["time"])
        counted.append((str(copies[0]["id"]), content(leading[0]), label, is_scored))
    return sorted(counted), in_conflict


@pytest.mark.parametrize("by_version", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_the_rule_means_what_it_says_in_any_order(seed, by_version):
    rows, rule = random_rows(seed, by_version), CopyRule("card", by_version, ORIGINS, [TONIGHT])
    settled = rule.apply(rows).sort_by("row").to_pylist()
    counted = [(str(row["id"]), content(row), row["label"], row["wanted"]) for row in settled if not row["problem"]]
    assert (sorted(counted), {row["row"] for row in settled if row["problem"] == CONFLICT}) == plainly(rows.to_pylist())
    assert {row["problem"] for row in settled} == {0, 5, DUPLICATE, SUPERSEDED, CONFLICT}
    # Each row's place is still there once, so each input row is either scored or rejected.
    places = ["row", "file", "wanted"]
    assert [{name: row[name] for name in places} for row in settled] == rows.select(places).to_pylist()
    shuffled = rows.take(np.random.default_rng(seed).permutation(len(rows)))
    assert str(rule.apply(shuffled).sort_by("row").to_pylist()) == str(settled)


def problems_of(**columns):
    size = len(next(iter(columns.values())))
    columns = {"file": np.zeros(size, np.int32), "wanted": [True] * size, "problem": np.zeros(size, np.int16)} | columns
    table = pa.table(columns | {"row": np.arange(size)})
    return CopyRule("card", False, ORIGINS).apply(table)["problem"].to_pylist()


def test_without_an_id_nothing_is_a_copy():
    assert problems_of(amount=[1.0, 1.0]) == [0, 0]


def test_without_a_card_or_a_time_the_id_decides():
    assert problems_of(id=["a", "a", "b", "b", "c"], amount=[1, 1, 1, 2, 1]) == [0, DUPLICATE, CONFLICT, CONFLICT, 0]


def test_an_id_has_one_key_in_a_batch_of_any_size():
    ids = pa.array([None, *(f"é{number}" * (number % 9) for number in range(3000))])[1:]
    assert keys_of(ids).tolist() == [*keys_of(ids[:1500]), *keys_of(ids[1500:])]


@pytest.mark.parametrize(("by_version", "problems"), [(False, [0, 0, DUPLICATE]), (True, [SUPERSEDED, 0, DUPLICATE])])
def test_a_refund_is_no_copy_of_the_purchase_whose_id_it_has(by_version, problems):
    columns = {"row": [0, 1, 2], "id": ["a"] * 3, "time": [DAY, DAY + 1, DAY + 1], "applies": [True, False, False]}
    columns |= {"card": np.ones(3, np.uint64), "problem": np.zeros(3, np.int16), "file": np.zeros(3, np.int32)}
    columns |= {"wanted": [True] * 3} | ({"version": [1, 2, 2]} if by_version else {})
    assert CopyRule("card", by_version, ORIGINS).apply(pa.table(columns))["problem"].to_pylist() == problems


@pytest.mark.parametrize(("later", "problems"), [(60, [0, 0]), (0, [SUPERSEDED, 0])])
def test_a_later_row_of_the_opposite_sign_is_a_refund_and_one_at_the_same_time_a_correction(later, problems):
    columns = {"row": [0, 0], "id": ["a", "a"], "time": [DAY, DAY + later], "amount": [9.5, -9.5], "wanted": [True] * 2}
    columns |= {"card": np.ones(2, np.uint64), "problem": np.zeros(2, np.int16), "file": np.array([2, 3], np.int32)}
    assert CopyRule("card", False, ORIGINS).apply(pa.table(columns))["problem"].to_pylist() == problems


@pytest.mark.parametrize(
    ("applies", "later", "files", "problems"),
    [
        ([False, True], 0, [2, 3], [SUPERSEDED, 0]),
        ([True, False], 0, [2, 3], [0, 0]),
        ([False, True], 60, [2, 3], [0, 0]),
        ([False, True], 0, [3, 3], [0, 0]),
    ],
)
def test_a_pending_row_is_superseded_once_it_is_delivered_as_approved(applies, later, files, problems):
    columns = {"id": ["a", "a"], "time": [DAY, DAY + later], "applies": applies, "amount": [9.5, 11]}
    assert problems_of(**columns, file=np.array(files, np.int32)) == problems
