"""`_cases.csv`: a period's most valuable cards to review, from the partitions' candidates."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from fraudray import clock
from fraudray.arguments import Progress
from fraudray.columns import Col
from fraudray.data.labels.outcomes import CASE_ID
from fraudray.data.storage.batches import read_batch, read_each
from fraudray.data.storage.location import Location
from fraudray.history.buckets import Buckets
from fraudray.models.bundle import Bundle
from fraudray.reporting.cases import CaseViews, GroupView, cases_to_show
from fraudray.reporting.queue import queue_csv
from fraudray.runtime.resources import cluster_cpus
from fraudray.runtime.tasks import run_tasks
from fraudray.scoring.model_inputs import ModelInputs
from fraudray.scoring.output import Destination, Output, PartitionRecord, part_name
from fraudray.scoring.policy.loading import RULE
from fraudray.scoring.review.candidates import EXTENSION, TOTALS, top_cases
from fraudray.scoring.review.card_rows import card_rows
from fraudray.scoring.review.groups import find_ties, grouped
from fraudray.scoring.review.review_file import REVIEW, case_ids, review_lines
from fraudray.scoring.review.stored_features import staged_features
from fraudray.scoring.scorer import loaded

CASES = "_cases.csv"
_ROWS_HELD = 100_000  # of candidates, before they are ranked


@dataclass(frozen=True)
class Cases:
    """A period's cases."""

    lines: pa.Table  # of the file
    review: pa.Table  # the lines of `_review.csv`
    addresses: pa.Array  # of the rows that they list
    views: list[GroupView]  # for the report

    def write(self, result: Location) -> None:
        for name, lines in ((CASES, self.lines), (REVIEW, self.review)):
            (result / name).write_bytes(queue_csv(lines))


def find_cases(
    bundle: Bundle,
    buckets: Buckets,
    output: Output,
    period: int,
    records: Sequence[PartitionRecord],
    last_time: int | None,
    progress: Progress,
) -> Cases:
    """The period's top cases, in their groups. `last_time` is that of its latest row."""
    spec, filled = output.spec, [partition for partition, record in enumerate(records) if record.scored]
    by_bucket = [list(slices) for _, slices in groupby(filled, lambda partition: output.slices[partition].partition)]
    rows = _ranked(output, period, by_bucket).to_pandas() if by_bucket else pd.DataFrame()
    if rows.empty:
        none = _no_cases()
        return Cases(_lines(output, none), review_lines(spec, none), pa.array([], pa.int64()), [])
    rows[CASE_ID] = rows[Col.CASE].map(case_ids(spec, rows, last_time))
    rows["rank"] = pd.factorize(rows[Col.CASE])[0] + 1
    leads = rows.drop_duplicates(Col.CASE).set_index(Col.CASE)
    explain = partial(_reasons, bundle, output.destinations[period], pa.array(leads[Col.ADDRESS].to_numpy()))
    reasons = pd.concat(run_tasks(explain, _shared_out(leads[Col.PARTITION].unique()), "Explaining cases", progress))
    ids = rows.sort_values([Col.TIME, Col.ADDRESS]).groupby(Col.CASE)[Col.ID].agg("; ".join)
    cases, ties = leads.assign(reasons=leads[Col.ADDRESS].map(reasons), ids=ids), None
    if output.with_policy:
        raised = rows[[Col.CASE, RULE]].fillna({RULE: "(otherwise)"}).drop_duplicates()
        cases["rules"] = raised.groupby(Col.CASE)[RULE].agg("; ".join)
    if spec.entities:
        ties = find_ties(output, period, by_bucket, rows, progress)
        cases = cases.join(grouped(cases.index.tolist(), ties))
        ties = ties.join(cases[["rank", "group"]], on=Col.CASE)
    lines, shown = _lines(output, cases), cases_to_show(cases)
    places = sorted(zip((output.slices[at].partition for at in shown[Col.PARTITION]), shown.index, strict=True))
    read = partial(card_rows, buckets, bundle.manifest.features)
    cards = pd.concat(run_tasks(read, _shared_out(places), "Reading the cases' cards", progress))
    shown_lines = dict(zip(shown.index, lines.take(shown["rank"].to_numpy() - 1).to_pylist(), strict=True))
    views = CaseViews(spec, rows, cards, ties).groups(shown_lines)
    return Cases(lines, review_lines(spec, rows), pa.array(rows[Col.ADDRESS].to_numpy()), views)


def _shared_out(items: ArrayLike) -> list[np.ndarray]:
    """The items in one run for each CPU."""
    return [part for part in np.array_split(items, cluster_cpus() or 1) if len(part)]


def _ranked(output: Output, period: int, by_bucket: Sequence[Sequence[int]]) -> pa.Table:
    """The top cases' listed rows. A case is whole only once every slice of its bucket is there."""
    done = output.destinations[period].done
    staged = read_each(read_batch, [done / part_name(number, EXTENSION) for slices in by_bucket for number in slices])
    held: list[pa.Table] = []
    for slices in by_bucket:
        held += [pa.table(next(staged)) for _ in slices]
        if slices is by_bucket[-1] or sum(map(len, held[1:])) > max(len(held[0]), _ROWS_HELD):
            held = [top_cases(pa.concat_tables(held), output.cases, output)]
    return held[0]


def _reasons(bundle: Bundle, destination: Destination, leads: pa.Array, partitions: Sequence[int]) -> pd.Series:
    """The reasons for the rows of these partitions whose addresses are among the `leads`, by address."""
    staged = (staged_features(destination, partition) for partition in partitions)
    rows = pa.concat_tables(part.filter(pc.is_in(part[Col.ADDRESS], leads)) for part in staged)
    model, predictor = bundle.manifest, loaded("served", bundle.id, lambda: bundle).predictor
    reasons = ModelInputs.of(rows, model.features).reasons(np.arange(len(rows)), predictor, model)
    texts = ["; ".join(reason["text"] for reason in top) for top in reasons.to_pylist()]
    return pd.Series(texts, rows[Col.ADDRESS].to_numpy())


def _no_cases() -> pd.DataFrame:
    numbers = [*TOTALS, "rank", "group", "score", "own_amount", Col.TIME, Col.ADDRESS]
    texts = dict.fromkeys(["rules", "reasons", "ids", "shares", CASE_ID, Col.ID], "string")
    return pd.DataFrame(columns=[*numbers, *texts]).astype(dict.fromkeys(numbers, "int64") | texts)


def _lines(output: Output, cases: pd.DataFrame) -> pa.Table:
    """The columns of the file. Without amounts, an expected loss is a number of frauds."""
    spec = output.spec
    columns: dict[str, object] = {"rank": pa.array(range(1, len(cases) + 1), pa.int64())}
    if spec.entities:
        columns |= {"group": cases["group"].astype("Int64"), "shares": cases["shares"]}
    if spec.amount:
        columns |= {name: cases[name].round(2) for name in ("expected_loss", Col.AMOUNT)}
    else:
        columns["expected_frauds"] = cases["expected_loss"].round(6)
    if spec.amount and spec.reporting_currency:
        columns["currency"] = pa.repeat(spec.reporting_currency, len(cases))
    columns |= {name: cases[name] for name in ("transactions", "alerts", "highest_score")}
    for name in ("first_time", "last_time") if spec.time else ():
        seconds = clock.wall_clock(cases[name].to_numpy(), spec.timezone) // clock.SECOND
        columns[name] = pa.array(seconds, pa.timestamp("s"))
    columns |= {"rules": cases["rules"]} if output.with_policy else {}
    return pa.table(columns | {name: cases[name] for name in ("reasons", "ids", CASE_ID)})
