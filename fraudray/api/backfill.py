"""`backfill`: a folder of scores for each day in a range, from one archive."""

from contextlib import ExitStack
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

import pandas as pd

from fraudray.api.public import INSIDE_OUT, verb
from fraudray.checks.faults import BrokenInputError
from fraudray.config.options.scoring import BackfillOptions
from fraudray.data.coverage import MissingHistoryError
from fraudray.data.reading.listing import list_files
from fraudray.data.reading.span import Span, to_day
from fraudray.data.storage.publishing import claim
from fraudray.errors import FraudrayError, NotDeliveredError
from fraudray.results import Result
from fraudray.runtime.preloading import SCORING
from fraudray.runtime.resources import require_shared
from fraudray.runtime.session import output_folder, session_for
from fraudray.scoring.days import find_days, plan_days
from fraudray.scoring.inputs import open_inputs
from fraudray.scoring.manifest import KIND, ScoreResult
from fraudray.scoring.setup import pointing_to_set, require_cluster, set_up
from fraudray.scoring.shadowing.own_run import with_shadow_run
from fraudray.scoring.stages import run_plan

_DAYS_A_READING = 62  # each holds a lock while the archive is read for them all
_MOST_DAYS = 3660


@dataclass(frozen=True, repr=False)
class BackfillResult(Result):
    """The result of `backfill`.

    Attributes
    ----------
    out
        The folder of the days' folders.
    scored
        The days that this call scored, each with its result.
    current
        The days that were done already.
    stale
        The days that were left although something has changed, each with what.
    empty
        The days without a row.
    warnings
        What the command line would show.
    """

    out: str
    scored: dict[date, ScoreResult]
    current: list[date]
    stale: dict[date, str]
    empty: list[date]
    warnings: list[str]

    _in_repr = ("scored", "current", "stale", "empty", "out")

    def _shown(self, name: str) -> Any:
        return self.out if name == "out" else len(getattr(self, name))

    def to_pandas(self) -> pd.DataFrame:
        """A row for each day, with its `state`, and its counts if this call scored it."""
        states = {day: state for state in ("scored", "current", "stale", "empty") for day in getattr(self, state)}
        counts = ["rows_scored", "rows_rejected", "alerts"]
        rows = [(day, states[day], *(getattr(self.scored.get(day), name, None) for name in counts)) for day in states]
        return pd.DataFrame(sorted(rows), columns=["date", "state", *counts]).astype(dict.fromkeys(counts, "Int64"))


@verb(BackfillOptions, versions_in=INSIDE_OUT)
@pointing_to_set()
def backfill(options: BackfillOptions) -> BackfillResult:
    """Score each day of a range into its own `date=YYYY-MM-DD` folder, skipping the days that are done.

    Returns
    -------
    BackfillResult
        The days that were scored, done already, stale, or without rows.

    Raises
    ------
    NotDeliveredError
        No day of the range has a row.
    RunError
        The cluster or the object store failed. The same call resumes.
    FraudrayError
        The options, the model or the data cannot be used. If a file or a day looks broken or is missing, the days that
        do not depend on it are published first.

    Examples
    --------
    >>> days = fraudray.backfill("dumps", since="2025-02-15", until="2025-02-18", model="model", out="days")
    >>> list(days.scored)
    """
    folder, setup = output_folder(options.out), set_up(options)
    scored: dict[date, ScoreResult] = {}
    refusals: list[str] = []
    first, end = to_day("--since", options.since), to_day("--until", options.until)
    if (end - first).days > _MOST_DAYS:
        raise FraudrayError(f"A backfill covers at most {_MOST_DAYS:,} days. Split the range.")
    inputs = open_inputs(setup, list_files(options.data), Span.chosen(setup.spec, first, end))
    with session_for(SCORING, options.address, options.verbose):
        gpus = require_cluster(setup)
        days = find_days(setup, inputs, folder, first, end)
        empty = [day.date for day in days if not (day.is_published or day.period.inputs)]
        if len(empty) == len(days):
            raise NotDeliveredError(f"The data holds no row from {first} up to {end}. Nothing was written.")
        due = [
            day for day in days if day.period.inputs and (not day.is_published or (day.changes and options.redo_stale))
        ]
        for some in (due[start : start + _DAYS_A_READING] for start in range(0, len(due), _DAYS_A_READING)):
            try:
                with ExitStack() as claims:
                    stagings = [
                        claims.enter_context(claim(day.folder, KIND, True, inputs.listing.locations)) for day in some
                    ]
                    require_shared(stagings[0].lock, inputs.listing.locations[:1])
                    plan, until = plan_days(setup, inputs, some, stagings, gpus), some[-1].date + timedelta(days=1)
                    manifests = run_plan(with_shadow_run(plan, backfill, since=some[0].date, until=until))
            except (BrokenInputError, MissingHistoryError) as refusal:
                refusals.append(str(refusal))  # later days may not depend on what is broken or missing
                continue
            scored |= {day.date: ScoreResult.of(day.folder, done) for day, done in zip(some, manifests, strict=True)}
    if refusals:
        raise BrokenInputError("\n".join(refusals))
    current = [day.date for day in days if day.is_published and not day.changes]
    stale = {day.date: day.changes for day in days if day.changes and day.date not in scored}
    warnings = [*inputs.warnings, *(warning for result in scored.values() for warning in result.warnings)]
    warnings += [
        f"{day.date} was not scored: its {day.stray_rows:,} row(s) are far from the times of all other rows."
        for day in days
        if day.stray_rows
    ]
    return BackfillResult(str(folder), scored, current, stale, empty, list(dict.fromkeys(warnings)))
