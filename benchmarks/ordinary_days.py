"""Whether the checks by file and by day let every ordinary day pass, and how often they catch a broken one.

python benchmarks/ordinary_days.py DATA OUT ordinary|faults|backfill [SET...] [--layouts NAME...] [--cards all|tenth]

`ordinary` and `faults` give the checks their counts directly, without Ray or files. `backfill` writes the files and
runs the verb. Each set's model is trained once, on all the cards, and kept in OUT.
"""

import argparse
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import fraudray
from fraudray import clock
from fraudray.checks.baseline import Baseline
from fraudray.checks.counting import Summaries, summarise
from fraudray.checks.delivery import CompletenessCheck, repeated_delivery
from fraudray.checks.faults import Fault, describe
from fraudray.checks.layout import RunLayout
from fraudray.checks.search import find_faults
from fraudray.data.reading.listing import list_files
from fraudray.data.reading.rows import fields, read_rows
from fraudray.data.reading.source import inspect_all
from fraudray.data.storage.location import Location
from fraudray.models.bundle import load_bundle

DAYS_A_READING = 62  # as in a backfill
NIGHTS_A_FAULT = 10


@dataclass(frozen=True)
class DataSet:
    """A public set, its test period, and the column behind each way to partition it."""

    training: str
    files: list[str]
    since: str
    until: str
    columns: dict[str, str]


SETS = {
    "sparkov": DataSet(
        "sparkov/fraudTrain.parquet",
        ["sparkov/fraudTrain.parquet", "sparkov/fraudTest.parquet"],
        "2020-06-21",
        "2021-01-01",
        {"category": "category", "state": "state"},
    ),
    "handbook": DataSet(
        "handbook/transactions.parquet", ["handbook/transactions.parquet"], "2018-05-10", "2018-10-01", {}
    ),
    "payments": DataSet(
        "payments/payments",
        ["payments/payments"],
        "2025-02-01",
        "2025-06-30",
        {"channel": "channel", "country": "country", "currency": "currency", "category": "mcc", "type": "type"},
    ),
}


def train(name: str, data: Path, out: Path) -> None:
    options: dict[str, Any] = {"until": "2018-05-10"} if name == "handbook" else {}
    if name == "payments":
        options = {"spec": data / "payments/spec.yaml", "labels": data / "payments/chargebacks", "until": "2025-05-01"}
        options |= {"labels_until": "2025-09-01", "drop_entities": False}
    fraudray.train(data / SETS[name].training, out=out, settings={"trees": 10}, **options)


class Lake:
    """One set's rows, as the files have them (`raw`) and as reading gives them (`typed`)."""

    def __init__(self, name: str, data: Path, out: Path, cards: str) -> None:
        self.set, self.title, self.model = SETS[name], f"{name}, {cards}", out / f"{name}-model"
        if not self.model.exists():
            train(name, data, self.model)
        model = load_bundle(Location.parse(self.model)).manifest
        self.spec = spec = model.features.spec
        self.baseline = Baseline(model.features, model.profile, model.training.rows_a_day, model.training.without_card)
        self.days = range(*(clock.day_number(pd.Timestamp(day).date()) for day in (self.set.since, self.set.until)))
        self.lookback = -(-spec.past_span // clock.DAY)

        # The payments' columns are not all named by their spec, since some are derived.
        columns = (
            None if name == "payments" else list({*spec.input_columns, str(spec.label), *self.set.columns.values()})
        )
        raw = pd.concat([pd.read_parquet(data / file, columns=columns) for file in self.set.files], ignore_index=True)
        times = pd.to_datetime(raw[spec.time], utc=True)
        # Payments lie in folders by the day of their arrival.
        arrival = pd.to_datetime(raw.pop("dt").astype(str), utc=True) if "dt" in raw else times
        raw = raw.assign(day=(arrival - pd.Timestamp(0, tz="UTC")).dt.days, hour=times.dt.hour)
        is_chosen = pd.factorize(raw[spec.card], sort=True)[0] % (10 if cards == "tenth" else 1) == 0
        self.raw = raw[is_chosen & (raw["day"] >= self.days.start - self.lookback - 2)].reset_index(drop=True)
        self._scratch = out / f"{name}-{cards}.parquet"

    @cached_property
    def typed(self) -> pa.Table:
        self.raw.to_parquet(self._scratch, compression=None)
        return self.read(self._scratch)

    def read(self, path: Path) -> pa.Table:
        [source] = inspect_all(list_files(path).files, self.spec)
        roles = [field.role for field in fields(self.spec) if field.role not in ("id", "label")]
        return pa.concat_tables(
            read_rows(source, range(len(source.group_rows)), self.spec, roles, with_compared=True)
        ).combine_chunks()

    @property
    def layouts(self) -> list[str]:
        """A name that ends in `?` is partitioned in the same way, but its paths do not say by what."""
        partitioned = [*self.set.columns, "hour"]
        return ["daily", "shards", *partitioned, *(f"{name}?" for name in partitioned)]

    def files(self, layout: str) -> Iterator[tuple[int, str, np.ndarray]]:
        """Each file's day, path and rows."""
        column = self.set.columns.get(layout.rstrip("?"), "hour")
        keys = {"daily": self.raw.index * 0, "shards": self.raw.index % 4}.get(layout, self.raw[column])
        for number, ((day, key), rows) in enumerate(sorted(self.raw.groupby(["day", keys]).indices.items())):
            is_named = layout in (*self.set.columns, "hour")
            name = f"{column}={key}/part-0" if is_named else f"part-{number}"
            yield int(day), f"dt={clock.day_of(day)}/{name}.parquet", rows

    def summarised(self, name: str, rows: pa.Table, is_input: bool) -> Summaries:
        return summarise(self.spec, name, rows, np.full(len(rows), is_input), rows["problem"].to_numpy() == 0)

    def by_day(self, layout: str) -> dict[int, Summaries]:
        """The summaries of each day's files, as history."""
        days = defaultdict[int, Summaries](Summaries)
        for day, name, rows in self.files(layout):
            days[day].add(self.summarised(name, self.typed.take(rows), False))
        return days

    def layout_of(self, history: list[Summaries], inputs: list[Summaries]) -> RunLayout:
        run = Summaries()
        for part in history:
            run.add(part)
        for part in inputs:
            run.add(Summaries(part.files, part.file_days, set(part.files), part.history_days))
        return RunLayout(run, self.baseline.features.vocabularies)

    def judge_night(self, history: list[Summaries], inputs: list[Summaries], day: int) -> tuple[list[Fault], str]:
        """A night's faults under --expect-rows, and all that it would be told."""
        layout = self.layout_of(history, inputs)
        faults = find_faults(layout, self.baseline)
        late = repeated_delivery(layout, day) or CompletenessCheck(layout, self.baseline, None).finding()
        return faults, " ".join(describe(faults, layout).values()) or late or ""


def ordinary(lake: Lake, layout: str, given: argparse.Namespace) -> None:
    days, stopped = lake.by_day(layout), defaultdict[str, list[str]](list)
    for first in lake.days[::DAYS_A_READING]:
        own = range(first, min(first + DAYS_A_READING, lake.days.stop))
        run = lake.layout_of([days[day] for day in range(first - lake.lookback, first)], [days[day] for day in own])
        stopped["backfill"] += describe(find_faults(run, lake.baseline), run).values()
    for day in lake.days[:: given.every]:
        for kind, back in (("nights", lake.lookback), ("lone nights", 0)):
            if told := lake.judge_night([days[past] for past in range(day - back, day)], [days[day]], day)[1]:
                stopped[kind].append(told)
    counts = ", ".join(f"{kind} {len(stopped[kind])}" for kind in ("backfill", "nights", "lone nights"))
    print(f"{lake.title}, {layout}: {len(lake.days)} days; stopped: {counts}", flush=True)
    for kind, texts in stopped.items():
        print(*(f"    {kind}: {text}\n" for text in texts[:3]), sep="", end="")


def breakages(lake: Lake) -> dict[str, Callable[[pa.Table], pa.Table]]:
    """The ways to break typed rows."""

    def changed(role: str, change: Callable) -> Callable[[pa.Table], pa.Table]:
        return lambda rows: rows.drop_columns(role).append_column(role, [change(rows[role].combine_chunks())])

    def renamed(spell: Callable[[str], str | None]) -> Callable[[pa.DictionaryArray], pa.Array]:
        return lambda values: pa.array(
            [text and spell(text) for text in values.to_pylist()], pa.string()
        ).dictionary_encode()

    def without(start: int, stop: int) -> Callable[[pa.Table], pa.Table]:
        return lambda rows: rows.filter(~np.isin(rows["time"].to_numpy() // clock.HOUR % 24, range(start, stop)))

    ways = {
        f"amounts x {by}": changed("amount", lambda values, by=by: values.to_numpy() * by)
        for by in (100, 0.001, 10, -1)
    }
    for role in ("card", "merchant", "category"):
        if getattr(lake.spec, role):
            # Of the same length, which is the harder case.
            ways[f"{role} respelt"] = changed(role, renamed(lambda text: "".join(chr(ord(c) ^ 64) for c in text)))
            ways[f"{role} constant"] = changed(role, renamed(lambda _: "same"))
            ways[f"{role} emptied"] = changed(role, renamed(lambda _: None))
    for by in (-8, -5, 3, 9):
        ways[f"clock {by:+} h"] = changed("time", lambda times, by=by: times.to_numpy() + by * clock.HOUR)
    for start, stop in ((6, 24), (12, 24), (18, 24), (0, 13), (10, 14)):
        ways[f"lacks {start} to {stop} h"] = without(start, stop)
    return ways | {"lacks 4 rows in 5": lambda rows: rows.take(np.arange(0, len(rows), 5))}


def injected_faults(lake: Lake, layout: str, _: argparse.Namespace) -> None:
    """Break one file of the night, or of ten days before it. Clocks and missing rows affect all of that day's files."""
    days, files, random = lake.by_day(layout), defaultdict(list), np.random.default_rng(0)
    for day, name, rows in lake.files(layout):
        files[day].append((name, rows))
    print(f"{lake.title}, {layout}: of {NIGHTS_A_FAULT} nights, caught in the input / in the history")
    for way, change in breakages(lake).items():
        caught, misplaced = [0, 0], 0
        for night in random.choice(lake.days, NIGHTS_A_FAULT, replace=False).tolist():
            for place, day in enumerate([night] if way.startswith("lacks") else [night, night - 10]):
                victim, changed = files[day][random.integers(len(files[day]))][0], days | {day: Summaries()}
                broken = [name for name, _ in files[day]] if way.startswith(("clock", "lacks")) else [victim]
                for name, rows in files[day]:
                    table = lake.typed.take(rows)
                    changed[day].add(lake.summarised(name, change(table) if name in broken else table, False))
                history = [changed[past] for past in range(night - lake.lookback, night)]
                faults, told = lake.judge_night(history, [changed[night]], night)
                caught[place] += bool(told)
                misplaced += any(fault.file not in broken if fault.file else fault.days != {day} for fault in faults)
        print(f"    {way:<20}{caught[0]:>3} /{caught[1]:>3}" + f"   {misplaced} also blamed another" * bool(misplaced))


def backfill(lake: Lake, layout: str, given: argparse.Namespace) -> None:
    shutil.rmtree(folder := given.out / "backfill", ignore_errors=True)
    table = pa.Table.from_pandas(lake.raw.drop(columns=["day", "hour"]), preserve_index=False)
    for _, name, rows in lake.files(layout):
        (path := folder / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table.take(rows), path)
    period: dict[str, Any] = {"since": lake.set.since, "until": lake.set.until}
    done = fraudray.backfill(folder / "in", model=lake.model, out=folder / "out", reasons=False, **period)
    print(f"{lake.title}, {layout}: {len(done.scored)} of {len(lake.days)} days published", flush=True)


def main() -> None:
    works = {"ordinary": ordinary, "faults": injected_faults, "backfill": backfill}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("work", choices=works)
    parser.add_argument("sets", nargs="*", default=list(SETS))
    parser.add_argument("--layouts", nargs="+")
    parser.add_argument("--cards", nargs="+", choices=["all", "tenth"], default=["all", "tenth"])
    parser.add_argument("--every", type=int, default=1, help="Judge only every Nth day as a night of its own.")
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    for name in given.sets:
        for cards in given.cards:
            lake = Lake(name, given.data, given.out, cards)
            for layout in lake.layouts:
                if not given.layouts or layout in given.layouts:
                    works[given.work](lake, layout, given)


if __name__ == "__main__":
    main()
