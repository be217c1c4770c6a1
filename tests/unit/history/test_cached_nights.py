"""Night after night, in a lake that keeps changing, a cache changes no feature, no reject and nothing that is checked.

The tasks run in this process. The reference has no cache, and sends all of its history whole, row by row.
"""

import sys
from collections import Counter, defaultdict
from dataclasses import replace
from datetime import date, timedelta
from itertools import cycle
from uuid import uuid4

import numpy as np
import pandas as pd
import pytest

from fraudray import Spec
from fraudray.data.labels.files import LabelFiles
from fraudray.data.lookups.tables import open_tables
from fraudray.data.reading.rows import spec_columns
from fraudray.data.reading.rule_inputs import RuleInputs
from fraudray.data.reading.span import Span
from fraudray.data.reading.values.compared import FOR_RULES, ComparedColumn
from fraudray.data.storage import packing
from fraudray.data.storage.location import Location
from fraudray.features.feature_set import FeatureSet
from fraudray.features.totals import rolled_up
from fraudray.history import cached_parsing, demand, entity_buckets, entity_routing, entries, read_plan, wanted_rows
from fraudray.history.bucketing import bucket_rows
from fraudray.history.buckets import PartitionSlice
from fraudray.history.cache import Cache
from fraudray.history.feature_pipeline import FeaturePipeline
from fraudray.history.read_plan import ReadPlan, pieces_within
from fraudray.history.reader import Reader
from tests.support.lakes import sources_of

FIRST, ROWS, NIGHTS = date(2025, 3, 24), 240, range(4, 10)  # clocks go forward in London on the 30th
KEYS = {"id": "id", "time": "t", "card": "pan", "amount": "amount", "category": "mcc", "numeric": ["risk"]}
KEYS |= {"entities": {"device": "device"}, "lookback": "3d", "timezone": "Europe/London"}
LARGEST = {"by": "device", "op": "max", "of": "amount", "last": "50h"}
STATUS = RuleInputs({}, {}, {}, [ComparedColumn(FOR_RULES + "status", "status", "", False, frozenset(["paid"]))])


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    monkeypatch.setenv("FRAUDRAY_KEY", "a key for this test")
    monkeypatch.setattr(entries, "_ROWS_A_SEGMENT", 16)
    monkeypatch.setattr(cached_parsing, "_FEWEST_IN_PLACE_ON_DISK", 5)
    monkeypatch.setattr(wanted_rows, "_FEWEST_PAST_ROWS", 2)
    stand_ins = {"run_tasks": lambda work, items, *_, **__: list(map(work, items)), "cluster_cpus": lambda: 1}
    stand_ins["keep_freed_memory"] = lambda: None
    for module in (module for name, module in list(sys.modules.items()) if name.startswith("fraudray.history.")):
        for name in stand_ins.keys() & vars(module).keys():
            monkeypatch.setattr(module, name, stand_ins[name])


class Lake:
    """Daily dumps with late rows, a table of shops and a feed of labels, and what befalls them."""

    def __init__(self, folder, seed):
        self.folder, self.random, self.shops = folder, np.random.default_rng(seed), []
        (folder / "payments").mkdir()
        self.change_shop(-30)

    @property
    def files(self):
        return sorted((self.folder / "payments").rglob("*.parquet"))

    def write(self, rows, day, name):
        (folder := self.folder / "payments" / f"date={FIRST + timedelta(day)}").mkdir(exist_ok=True)
        rows.to_parquet(folder / f"{name}.parquet", row_group_size=150)

    def deliver(self, day):
        random = self.random
        late_days = random.integers(1, 3, ROWS) * (random.random(ROWS) < 0.04)
        minutes = pd.to_timedelta((day - late_days) * 1440 + random.integers(0, 138, ROWS) * 10, "m")
        rows = {"id": [f"{day}-{n}" for n in range(ROWS)], "t": pd.Timestamp(FIRST, tz="UTC") + minutes, "v": 1}
        for name, count in {"pan": 90, "device": 12, "shop": 4, "mcc": 3}.items():
            rows[name] = pd.Series(random.integers(0, count, ROWS)).map(f"{name}{{}}".format)
            rows[name] = rows[name].mask(random.random(ROWS) < 0.03)
        rows["device"] = rows["device"].mask(random.random(ROWS) < 0.5, "busy")
        rows["ip"] = pd.Series(random.integers(0, 1500, ROWS)).map("ip{}".format)
        rows["amount"] = np.where(random.random(ROWS) < 0.01, np.nan, random.integers(1, 40, ROWS) * 2.5)
        rows |= {"risk": random.random(ROWS), "status": random.choice(["paid", "declined"], ROWS)}
        self.write(pd.DataFrame(rows), day, "dump")
        frauds = pd.concat(map(pd.read_parquet, self.files))["id"].drop_duplicates().sample(60, random_state=random)
        frauds.to_frame().assign(y=1).to_csv(self.folder / "labels.csv", index=False)

    def earlier_rows(self, count):
        rows = pd.read_parquet(file := self.random.choice(self.files[-6:]))
        return rows.sample(min(count, len(rows)), random_state=self.random), file

    def send_again(self, day):
        self.write(self.earlier_rows(20)[0], day, "again")

    def correct(self, day):
        rows, _ = self.earlier_rows(20)
        moved = rows["t"] + pd.to_timedelta(self.random.choice([0, 0, 30, -1500], len(rows)), "m")
        self.write(
            rows.assign(amount=rows["amount"] + 1, device="device0", ip=f"ip{day}", t=moved, v=day), day, "corrections"
        )

    def contradict(self, _):
        rows, file = self.earlier_rows(5)
        rows.assign(risk=2.0).to_parquet(file.with_name("rival.parquet"))

    def rewrite(self, _):
        rows, file = self.earlier_rows(ROWS - 10)
        rows.assign(amount=rows["amount"] * 2).to_parquet(file)

    def delete(self, _):
        self.random.choice(self.files[:-3]).unlink()

    def change_shop(self, day):
        self.shops += [(f"shop{n}", FIRST + timedelta(day - 2), self.random.random()) for n in range(4)]
        shops = pd.DataFrame(self.shops, columns=["shop", "since", "size"]).drop_duplicates(["shop", "since"])
        shops.to_csv(self.folder / "shops.csv", index=False)


def plan_of(lake, spec, day):
    """The night's own folder, against all the others. Now and then, it is only some hours, or has a policy."""
    tonight = [file for file in lake.files if file.parent.name == f"date={FIRST + timedelta(day)}"]
    inputs, history = sources_of(tonight, spec), sources_of([file for file in lake.files if file not in tonight], spec)
    whole = Span.of_day(FIRST + timedelta(day), "UTC")
    late, early = lake.random.integers(0, 2 * 86_400_000_000), lake.random.integers(2) * 30_000_000_000
    span = Span(whole.start - int(late), whole.stop - int(early))
    pieces = pieces_within(Span() if spec.version else span.with_past(spec), inputs, history)
    labels = None
    if spec.uses_labels:
        until, accepted = FIRST + timedelta(day), ["--accept-shared-ids"]  # as a correction may move a row far
        labels = LabelFiles.to_join(lake.folder / "labels.csv", spec, None, until, accepted)
    return ReadPlan(
        *(spec, pieces, [span], span.with_past(spec), Location.parse(lake.folder), 1, labels),
        lookups=open_tables(spec, spec_columns(spec)),
        for_rules=STATUS if lake.random.random() < 0.5 else None,
    )


def outcome_of(plan, after_reading=lambda: None):
    """The features and the problem of each wanted row, all that the checks get, and how the cache was used."""
    history = bucket_rows(replace(plan, scratch=plan.scratch / uuid4().hex), lambda *_: None)
    after_reading()
    buckets, stats, features = history.buckets, history.stats, FeatureSet.fit(plan.spec, defaultdict(Counter))
    slices = buckets.slices(stats.by_partition)
    pipeline = FeaturePipeline.prepare(buckets, slices, features, lambda *_: None, needs_past=not plan.narrow_history)
    by_place, faults = {}, Counter()
    for number in range(len(pipeline.slices)):
        rows = pipeline.read(number)
        places = list(zip(rows.table["file"].to_pylist(), rows.table["row"].to_pylist(), strict=True))
        matrix = pipeline.matrix(number, rows, rows.positions)
        by_place |= {places[at]: line.tobytes() for at, line in zip(rows.order[rows.positions], matrix, strict=True)}
        by_place |= {places[at]: rows.problem[at] for at in rows.rejected}
        faults += buckets.history_faults(rows) + buckets.faults(rows, rows.rejected)
    summaries = stats.summaries
    parts = [
        {key: (own.counts.tolist(), samples_of(own)) for key, own in by_key.items()}
        for by_key in (summaries.files, summaries.history_days, summaries.input_days)
    ]
    counts = stats.rows, stats.seen, stats.history_rows, stats.history_problems, stats.usable, stats.frauds
    return (
        by_place,
        faults,
        parts,
        summaries.file_days,
        counts,
        history.labels and history.labels.counts,
    ), stats.cached + Counter(in_place=len(stats.in_place), stored=bool(pipeline.wanted_rows))


def plain_outcome_of(plan, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(demand, "_MOST_CELLS", 0)
        patch.setattr(entity_buckets, "_ROWS_A_BUSY_KEY", 10**9)
        patch.setattr(entity_routing, "summed_span", lambda *_: Span(0, 0))
        return outcome_of(plan)[0]


def count_rolled(patch, used):
    def counted(events, edges):
        used.update(rolled=len(events["key"]))
        return rolled_up(events, edges)

    for module in (entity_routing, entity_buckets):
        patch.setattr(module, "rolled_up", counted)


def samples_of(summary):
    return {role: (own.hashes.tolist(), own.rows.tolist(), own.lengths) for role, own in summary.samples.items()}


@pytest.mark.parametrize("kind", ["aggregates", "version", "labels", "lookups", "no id", "no card"])
def test_a_cached_night_equals_one_without_a_cache(kind, tmp_path, monkeypatch):
    shops = {"shops": {"from": str(tmp_path / "shops.csv"), "key": "shop", "as_of": "since"}}
    keys = {
        "aggregates": {"aggregates": {"largest": LARGEST}, "hindsight": "day"},
        "version": {"version": "v"},
        "labels": {"label": "y", "label_delay": "1d"},
        "lookups": {"lookups": shops, "tracked": ["shops.size"]},
        "no id": {"id": None},
        "no card": {"card": None},
    }
    lake, spec, used = Lake(tmp_path, list(keys).index(kind)), Spec(**KEYS | keys[kind]), Counter()
    events = [lake.send_again, lake.correct, lake.contradict, lake.rewrite, lake.delete, lake.change_shop]
    for day in range(NIGHTS.start):
        lake.deliver(day)
    for day in NIGHTS:
        lake.deliver(day)
        for event in events[day % 3 :: 3]:
            event(day)
        plan = plan_of(lake, spec, day - int(lake.random.random() < 0.25))  # or the night before, once more
        cached = replace(
            plan, narrow_history=True, cache=Cache.checked(tmp_path / "cache", spec), partitions=day % 3 + 1
        )
        with monkeypatch.context() as patch:
            patch.setattr(packing, "_FEWEST_ROWS_A_READER", 1)
            patch.setattr(read_plan, "ROWS_A_PARTITION", 100)
            count_rolled(patch, used)
            outcome, counts = outcome_of(cached)
        for part, expected in zip(outcome, plain_outcome_of(plan, monkeypatch), strict=True):
            assert part == expected, day
        assert len(outcome[0]) > ROWS / 3
        used.update(counts)
    assert used["reused"] > used["parsed"] / 2 and used["rolled"] > ROWS and used["stored"] > 2
    assert kind in ("version", "labels") or used["in_place"] > 5


@pytest.mark.parametrize("mishap", ["deleted", "damaged", "cut", "swapped", "written again"])
def test_entries_that_are_lost_after_the_reading_change_nothing(mishap, tmp_path, monkeypatch):
    shops = {"shops": {"from": str(tmp_path / "shops.csv"), "key": "shop", "as_of": "since"}}
    keys = {"lookback": "9d", "lookups": shops, "tracked": ["shops.size"], "id": None}  # some rows lack a card too
    lake, spec = Lake(tmp_path, 0), Spec(**KEYS | keys)
    for day in range(6):
        lake.deliver(day)
        lake.send_again(day)
    plan = plan_of(lake, spec, 5)
    cached = replace(plan, narrow_history=True, cache=Cache.checked(tmp_path / "cache", spec), partitions=3)
    expected = plain_outcome_of(plan, monkeypatch)
    outcome_of(cached)
    files = sorted((tmp_path / "cache" / "_entries").iterdir())
    contents = [file.read_bytes() for file in files]

    def befall():
        for file, own, other in zip(files, contents, contents[1:] + contents[:1], strict=True):
            changed = {"damaged": own[:-5000] + bytes(8) + own[-4992:], "cut": own[:-5000], "swapped": other}
            file.write_bytes(changed[mishap]) if mishap in changed else file.unlink()
        if mishap == "written again":  # by a job that sees other shops
            lake.change_shop(2)
            outcome_of(replace(cached, lookups=open_tables(spec, spec_columns(spec))))

    again, read_again = Counter(), Reader.read_again

    def counted(reader, piece, partition):
        again.update([(str(piece.source), piece.groups)])
        return read_again(reader, piece, partition)

    monkeypatch.setattr(Reader, "read_again", counted)
    outcome, counts = outcome_of(cached, befall)
    assert outcome == expected and counts["in_place"] > 3
    assert set(again.values()) == {1}  # the first task mends an entry for the others


@pytest.mark.parametrize("kind", ["plain", "declared", "version", "hindsight", "merchant", "merchant alone"])
def test_the_keys_in_demand_and_totals_stand_for_all_of_an_entity_s_history(kind, tmp_path, monkeypatch):
    spent = {"by": "ip", "op": "sum", "of": "amount", "last": "21d"}
    waited = {"by": "device", "op": "seconds_since", "last": "22d"}
    keys = {
        "plain": {"tracked": ["risk"], "numeric": []},
        "declared": {"aggregates": {"largest": LARGEST, "spent": spent, "waited": waited}},
        "version": {"version": "v"},
        "hindsight": {"hindsight": "day"},
        "merchant": {"merchant": "shop", "label": "y", "label_delay": "1d"},  # which counts as an entity, for labels
    }
    keys["merchant alone"] = keys["merchant"] | {"entities": {}}
    spec = Spec(**KEYS | {"entities": {"device": "device", "ip": "ip"}, "lookback": "24d"} | keys[kind])
    lake, used = Lake(tmp_path, list(keys).index(kind)), Counter()
    for day in range(27):
        lake.deliver(day)
        lake.correct(day)
    monkeypatch.setattr(demand, "_ROWS_FOR_A_WANTED", 1)
    choices = cycle([True, True, False])  # partitions may decide differently
    monkeypatch.setattr(entity_routing, "is_worth_adding_up", lambda keys, _: len(keys) and next(choices))
    for day, rows_a_partition in ((26, 400_000), (25, 400_000), (25, 100)):  # whose rows a later folder corrects
        plan = replace(plan_of(lake, spec, day), partitions=2, narrow_history=True)
        with monkeypatch.context() as patch:
            patch.setattr(read_plan, "ROWS_A_PARTITION", rows_a_partition)
            count_rolled(patch, used)
            outcome = outcome_of(plan)[0]
        assert outcome[0] == plain_outcome_of(plan, monkeypatch)[0]
        assert not spec.entities or used.pop("rolled") > 0


def test_only_the_keys_of_rows_that_may_be_scored_are_in_demand(tmp_path):
    lake, spec = Lake(tmp_path, 0), Spec(**KEYS | {"entities": {"ip": "ip"}, "lookback": "9d"})
    for day in range(9):
        lake.deliver(day)
    buckets = bucket_rows(
        replace(plan_of(lake, spec, 8), scratch=Location.parse(tmp_path / "s")), lambda *_: None
    ).buckets
    rows = buckets.read(PartitionSlice(0))
    keys = rows.columns["entity.ip"]
    is_needed, is_tonight_s = buckets.demand.may_need(keys), np.isin(keys, keys[rows.positions])
    assert is_needed[is_tonight_s].all()
    assert is_needed[~is_tonight_s].mean() < 0.1
