"""The part that scores the payments night with and without a lookup of 10M rows."""

from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.speed.bench import Bench
from benchmarks.speed.entities import START, cached_night, scoring_lake, training_lake
from benchmarks.speed.layouts import made
from fraudray.config.specs import load_spec

ROWS, VERSIONS = 10_000_000, 2


def _customers(lakes: tuple[Path, ...], rows: int, folder: Path) -> None:
    """Two versions of each of the lakes' customers, and of many more who never pay."""
    random = np.random.default_rng(0)
    paying = pa.concat_arrays(
        [pq.read_table(lake / "payments", columns=["customer_id"])["customer_id"].unique() for lake in lakes]
    )
    paying = paying.unique().drop_null().cast(pa.string())
    idle = pc.binary_join_element_wise("cus_idle", pa.arange(0, rows // VERSIONS - len(paying)).cast(pa.string()), "_")
    customers = pa.concat_arrays([paying, idle])
    for version, (first, last) in enumerate([(-700, -1), (0, 100)]):
        columns = {
            "customer_id": customers.take(random.permutation(len(customers))),
            "valid_from": np.datetime64(START, "s") + random.integers(first * 86_400, last * 86_400, len(customers)),
            "risk": random.random(len(customers)),
            "tier": pa.array(["new", "regular", "business"]).take(random.integers(0, 3, len(customers))),
        }
        pq.write_table(pa.table(columns), folder / f"part-{version}.parquet")


def lookup_night(bench: Bench) -> None:
    lakes = training_lake(bench), scoring_lake(bench)
    table = made(bench.out / "customers", partial(_customers, lakes, round(ROWS * bench.scale)))
    spec = load_spec(lakes[0] / "spec.yaml")
    changes = {
        "lookups": {"holder": {"from": table, "key": "customer_id", "as_of": "valid_from"}},
        "numeric": [*spec.numeric, "holder.risk"],
        "categorical": [*spec.categorical, "holder.tier"],
    }
    works = {
        "With four entities": cached_night(bench, "entities"),
        "And a lookup of 10M rows": cached_night(bench, "lookup", changes),
    }
    bench.compare("lookup_night", works)
