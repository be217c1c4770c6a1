"""What the reading tasks learn about the rows that pass through them. Small, and mergeable."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from fraudray.checks.counting import Summaries
from fraudray.checks.lookup_matches import MatchCounts
from fraudray.config.specs import Spec
from fraudray.data.coverage import Activity
from fraudray.data.labels.joining import JoinRecord
from fraudray.data.labels.maturity import Delays
from fraudray.data.reading.rows import problems
from fraudray.errors import FraudrayError
from fraudray.history.demand import Demand
from fraudray.history.entries import Segments
from fraudray.history.read_plan import Piece

MOST_CATEGORIES = 200_000
# Stands for a span's number where a row has no readable time, and so belongs to every span of its file.
TIMELESS = -1


class Excess(NamedTuple):
    """More unusable rows than `--max-rejects` allows."""

    rows: int
    message: str


@dataclass
class ReadStats:
    """The counts of one batch of rows or, added up, of a whole run."""

    # Input rows by (span, file, problem); problem 0 is a usable row.
    rows: Counter[tuple[int, int, int]] = field(default_factory=Counter)
    # All rows read from each file, by its name.
    seen: Counter[str] = field(default_factory=Counter)
    by_partition: Counter[int] = field(default_factory=Counter)  # input rows
    history_rows: int = 0
    history_problems: Counter[tuple[str, int]] = field(default_factory=Counter)
    wanted: Activity = field(default_factory=Activity)
    usable: Activity = field(default_factory=Activity)  # wanted or not
    applying: Activity = field(default_factory=Activity)  # the rows that can get a label, where labels make features
    labelled: Activity = field(default_factory=Activity)
    frauds: Activity = field(default_factory=Activity)
    label_lags: Delays = field(default_factory=Counter)
    label_joins: list[JoinRecord] = field(default_factory=list)  # which rows matched one of `--labels`
    categories: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    text_types: dict[str, set[pa.DataType]] = field(default_factory=dict)
    summaries: Summaries = field(default_factory=Summaries)  # for the checks by file and by day
    matches: MatchCounts = field(default_factory=MatchCounts)  # of the input rows, in each lookup
    demand: Demand = field(default_factory=Demand)
    # With a cache: the rows `reused` and `parsed`, and the entries left `unwritten`.
    cached: Counter[str] = field(default_factory=Counter)
    in_place: list[tuple[Piece, Segments]] = field(default_factory=list)  # the entries whose rows are not spilt

    def add(self, other: "ReadStats") -> None:
        self.rows.update(other.rows)
        self.seen.update(other.seen)
        self.cached.update(other.cached)
        self.in_place += other.in_place
        self.summaries.add(other.summaries)
        self.matches.add(other.matches)
        self.demand.add(other.demand)
        self.by_partition.update(other.by_partition)
        self.history_rows += other.history_rows
        self.history_problems.update(other.history_problems)
        self.wanted = Activity.merged([self.wanted, other.wanted])
        self.usable = Activity.merged([self.usable, other.usable])
        self.applying = Activity.merged([self.applying, other.applying])
        self.labelled = Activity.merged([self.labelled, other.labelled])
        self.frauds = Activity.merged([self.frauds, other.frauds])
        self.label_lags.update(other.label_lags)
        self.label_joins += other.label_joins
        for column, fitting in other.text_types.items():
            self.text_types[column] = self.text_types.get(column, fitting) & fitting
        for role, counts in other.categories.items():
            self.categories[role].update(counts)
            if len(self.categories[role]) > MOST_CATEGORIES:
                raise FraudrayError(
                    f"'{role.removeprefix('input.')}' has over {MOST_CATEGORIES:,} different values, the limit "
                    "for a category. It is probably an identifier; take it out of the spec."
                )

    def refuse_too_many_rejects(self, spec: Spec, inputs: Sequence[str], limit: float) -> None:
        """Refuse a span, or a history, with over `limit` of its rows unusable."""
        for excess in (*self.excess_by_span(spec, inputs, limit).values(), self.excess_in_history(spec, limit)):
            if excess:
                raise FraudrayError(excess.message)

    def excess_by_span(self, spec: Spec, inputs: Sequence[str], limit: float) -> dict[int, Excess]:
        """The spans with over `limit` of their rows unusable, by number.

        Rows without a time belong to no span, so they are weighed against the files that hold a span's rows.
        """
        by_span: defaultdict[int, Counter[tuple[int, int]]] = defaultdict(Counter)
        for (span, file, problem), count in self.rows.items():
            by_span[span][file, problem] = count
        timeless = by_span.pop(TIMELESS, Counter())
        unplaced = Counter[int]()
        for (file, _), count in timeless.items():
            unplaced[file] += count
        lost = {file for file, count in unplaced.items() if count * 2 > self.seen[inputs[file]]}  # might hold any span
        excess = {}
        for span, rows in (by_span or {0: Counter()}).items():
            files = {file for file, _ in rows} | lost
            bad = Counter({key: n for key, n in rows.items() if key[1]})
            share = bad.total() / max(rows.total(), 1)
            share += sum(unplaced[file] for file in files) / max(sum(self.seen[inputs[file]] for file in files), 1)
            bad.update({key: n for key, n in timeless.items() if key[0] in files})
            if share > limit and limit < 1:
                (file, problem), _ = bad.most_common(1)[0]
                excess[span] = _too_many(spec, "input", bad.total(), min(share, 1), limit, inputs[file], problem)
        return excess

    def excess_in_history(self, spec: Spec, limit: float) -> Excess | None:
        share = self.history_problems.total() / max(self.history_rows + self.history_problems.total(), 1)
        if share <= limit:
            return None
        worst = self.history_problems.most_common(1)[0][0]
        return _too_many(spec, "history", self.history_problems.total(), share, limit, *worst)


def _too_many(spec: Spec, kind: str, rows: int, share: float, limit: float, file: str, problem: int) -> Excess:
    column, reason = problems(spec)[problem - 1]
    keys = {"not a number": "decimal", "missing or not an amount": "decimal", "not a date": "birth_date_format"}
    key = "time_format or time_unit" if reason == "missing or not a time" else keys.get(reason)
    other_cure = f", set {key} in the spec if it only has another format" if key else ""
    other_cure = ", add the currency to the spec's rates" if column and column == spec.currency_column else other_cure
    return Excess(
        rows,
        f"{rows:,} {kind} rows ({share:.1%}) cannot be used, which is over the limit of {limit * 100:g}%. "
        f"The commonest cause is in {file}: {f'column {column!r} is' if column else 'lines have the'} {reason}. "
        f"Fix the file{other_cure}, or raise --max-rejects.",
    )
