"""`_review.csv`: a line for each transaction of each case, in which an analyst writes its outcome."""

import hashlib
import re

import pandas as pd
import pyarrow as pa

from fraudray import clock
from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.data.labels.outcomes import CASE_ID, LABEL_OF, OUTCOME, TRANSACTION_TIME, case_id
from fraudray.data.storage.location import Location
from fraudray.reporting.queue import unused_name

REVIEW = "_review.csv"
# A spreadsheet would save these ids as 1.23457E+11, or as dates.
_REWRITTEN = r"^(-?\d{12,}|\d+(?:[-/:.,]\d+)+)$"
_AN_OUTCOME = re.compile("|".join(rf"\b{word}\b" for word in LABEL_OF).encode(), re.IGNORECASE)


def case_ids(spec: Spec, rows: pd.DataFrame, last_time: int | None) -> pd.Series:
    """The id of each case, given its rows and the run's latest time. No order of files or partitions changes it."""
    day = None if last_time is None else clock.to_datetime(last_time, spec.timezone).date()
    firsts = rows.sort_values([Col.TIME, Col.ID]).groupby(Col.CASE)[Col.ID].first()
    # Ids may repeat, as when they restart each day.
    repeats = firsts.groupby(firsts).cumcount()
    return (firsts + repeats.map(lambda count: f"#{count}" if count else "")).map(lambda first: case_id(day, first))


def review_lines(spec: Spec, rows: pd.DataFrame) -> pa.Table:
    """The file's columns, given the cases' rows with their `rank` and `case_id`."""
    rows = rows.sort_values(["rank", Col.TIME, Col.ADDRESS])
    ids = pa.array(rows[Col.ID].str.replace(_REWRITTEN, r"'\1", regex=True), pa.string())
    columns = {"rank": pa.array(rows["rank"], pa.int64()), CASE_ID: pa.array(rows[CASE_ID], pa.string())}
    if spec.time:
        seconds = clock.wall_clock(rows[Col.TIME].to_numpy(), spec.timezone) // clock.SECOND
        columns[TRANSACTION_TIME] = pa.array(seconds, pa.timestamp("s"))
    if spec.amount:
        columns[Col.AMOUNT] = pa.array(rows["own_amount"].round(2), pa.float64())
    columns |= {"score": pa.array(rows["score"].round(4), pa.float64()), OUTCOME: pa.nulls(len(rows), pa.string())}
    name = spec.id or "transaction"
    return pa.table({name: ids} | {unused_name(own, [name]): values for own, values in columns.items()})


def keep_filled_reviews(replaced: Location, result: Location) -> None:
    """Copy the review files that were filled in where they lay, so that scoring a day again loses no outcome."""
    for name in replaced.files(recursive=False):
        if name.startswith("_review") and name.endswith(".csv"):
            content = (replaced / name).read_bytes()
            if _AN_OUTCOME.search(content.replace(b"\0", b"")):  # which UTF-16 has between letters
                (result / f"_review-{hashlib.sha256(content).hexdigest()[:8]}.csv").write_bytes(content)
