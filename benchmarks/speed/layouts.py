"""The Sparkov rows, many times over or cut into other files. A folder that is there already is kept."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

_TIME = "trans_date_trans_time"
_SHAPE_COPIES, _SMALL_FILES, _BUSY_CARDS = 4, 3000, 3
_write = partial(pq.write_table, row_group_size=1 << 17, compression="zstd")  # as the originals are


def made(folder: Path, fill: Callable[[Path], object]) -> Path:
    if not folder.exists():
        (draft := folder.with_name(f"_{folder.name}")).mkdir(parents=True, exist_ok=True)
        fill(draft)
        draft.rename(folder)
    return folder


def _copy(rows: pa.Table, number: int) -> pa.Table:
    """With cards and ids of its own."""
    own = {
        "cc_num": pc.add(rows["cc_num"], number),
        "trans_num": pc.binary_replace_slice(rows["trans_num"], 0, 2, f"{number:02x}"),
    }
    return pa.table({name: own.get(name, rows[name]) for name in rows.column_names})


def fewer_cards(data: Path, out: Path, share: float) -> Path:
    def fill(folder: Path) -> None:
        cards = pq.read_table(data / "sparkov", columns=["cc_num"])["cc_num"].unique()
        cards = cards.take(np.random.default_rng(0).permutation(len(cards))[: max(round(len(cards) * share), 1)])
        for file in (data / "sparkov").glob("*.parquet"):
            _write(pq.read_table(file, filters=pc.field("cc_num").isin(cards)), folder / file.name)

    return made(out / "sparkov", fill)


def august(sparkov: Path, out: Path, copies: int) -> Path:
    """A `date=` folder for each day of August 2020, in order of time. Each copy of a row has its own card and id."""
    random, endings = np.random.default_rng(0), pa.array([f"{number:03x}" for number in range(copies)])

    def copied(rows: pa.Table) -> pa.Table:
        numbers = random.permuted(np.tile(np.arange(copies), (len(rows), 1)), axis=1).ravel()
        rows = rows.take(np.arange(len(rows)).repeat(copies))
        stems = pc.utf8_slice_codeunits(rows["trans_num"], 3).cast(pa.string())
        own = {"cc_num": pc.add(rows["cc_num"], numbers)}
        own["trans_num"] = pc.binary_join_element_wise(stems, endings.take(numbers), "")
        return pa.table({name: own.get(name, rows[name]) for name in rows.column_names})

    def fill(folder: Path) -> None:
        rows = pq.read_table(sparkov / "fraudTest.parquet").sort_by(_TIME)
        for day in (f"2020-08-{number:02}" for number in range(1, 32)):
            (folder / f"date={day}").mkdir(exist_ok=True)
            _write(copied(rows.filter(pc.starts_with(rows[_TIME], day))), folder / f"date={day}/part-0.parquet")

    return made(out / f"august-{copies}", fill)


def enlarged(sparkov: Path, out: Path, copies: int) -> Path:
    def write_copy(folder: Path, name: str, rows: pa.Table, number: int) -> None:
        _write(_copy(rows, number), folder / f"{name}-{number:02}.parquet")

    def fill(folder: Path) -> None:
        for source in sparkov.glob("*.parquet"):
            with ThreadPoolExecutor(2) as threads:
                list(threads.map(partial(write_copy, folder, source.stem, pq.read_table(source)), range(copies)))

    return made(out / f"copies-{copies}", fill)


def daily(sparkov: Path, out: Path) -> tuple[Path, Path]:
    """A file for each day of the two years, and only the last 31 of those."""

    def fill(last: int, folder: Path) -> None:
        rows = pq.read_table(sparkov).sort_by(_TIME)
        days, counts = pc.utf8_slice_codeunits(rows[_TIME], 0, 10).value_counts().flatten()
        spans = pairwise([0, *np.cumsum(counts)])
        for day, (start, stop) in list(zip(days, spans, strict=True))[-last:]:
            _write(rows[start:stop], folder / f"{day}.parquet")

    return made(out / "days", partial(fill, 731)), made(out / "month", partial(fill, 31))


def shapes(sparkov: Path, out: Path) -> dict[str, Path]:
    ordinary = enlarged(sparkov, out, _SHAPE_COPIES)

    def small_files(folder: Path) -> None:
        rows = pq.read_table(ordinary)
        for number, (start, stop) in enumerate(pairwise(np.linspace(0, len(rows), _SMALL_FILES + 1, dtype=int))):
            _write(rows[start:stop], folder / f"{number:04}.parquet")

    def busy_cards(folder: Path) -> None:
        rows = pq.read_table(ordinary)
        lots = np.random.default_rng(0).integers(0, 2 * _BUSY_CARDS, len(rows))
        cards = np.where(lots < _BUSY_CARDS, 4_000_000_000_000_001 + lots, rows["cc_num"])
        _write(rows.drop_columns("cc_num").append_column("cc_num", [cards]), folder / "all.parquet")

    return {
        f"{2 * _SHAPE_COPIES} Parquet files": ordinary,
        "one Parquet file": made(out / "one", lambda to: _write(pq.read_table(ordinary), to / "all.parquet")),
        "one CSV file": made(out / "csv", lambda to: pyarrow.csv.write_csv(pq.read_table(ordinary), to / "all.csv")),
        f"{_SMALL_FILES:,} Parquet files": made(out / "small", small_files),
        f"half of the rows on {_BUSY_CARDS} cards": made(out / "busy", busy_cards),
    }
