"""Broken files that no longer matter, because later files have corrected their rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fraudray.arguments import Progress
from fraudray.checks.faults import Fault
from fraudray.columns import Col
from fraudray.history.bucketing import History
from fraudray.history.buckets import Buckets, PartitionSlice
from fraudray.history.copies import SUPERSEDED
from fraudray.runtime.tasks import run_tasks

_LEFT_OVER = 0.02  # of a file's rows: a day that is exported again may lack the late rows of other days


def without_corrected(faults: Sequence[Fault], history: History, progress: Progress) -> list[Fault]:
    """The faults, less those of files that have hardly a row left. It reads the buckets only if a file has a fault."""
    buckets, summaries = history.buckets, history.stats.summaries
    if not (buckets.spec.id and buckets.has_rows and any(fault.file for fault in faults)):
        return list(faults)
    # Without spans, no winner takes a delivered row's place, so each row keeps the number of its own file.
    count = partial(_rows_that_count, replace(buckets, rule=replace(buckets.rule, spans=())))
    left = sum(run_tasks(count, range(buckets.shuffle.partitions), "Finding corrections", progress), Counter[str]())
    may_win = summaries.files.keys() - summaries.input_files if buckets.spec.version else set()

    def is_corrected(file: str) -> bool:
        days = summaries.file_days[file]
        # With `version`, winners have taken those places already, so such a file's rows may count under another's name.
        in_doubt = sum(days[day] for day in summaries.input_days) if file in may_win else 0
        return left[file] + in_doubt <= _LEFT_OVER * days.total()

    return [fault for fault in faults if not (fault.file and is_corrected(fault.file))]


def _rows_that_count(buckets: Buckets, partition: int) -> Counter[str]:
    rows = buckets.read(PartitionSlice(partition)).table
    files = rows[Col.FILE].to_numpy()[rows[Col.PROBLEM].to_numpy() != SUPERSEDED]
    numbers, counts = np.unique(files, return_counts=True)
    names = (buckets.rule.origins[number].name for number in numbers.tolist())
    return Counter(dict(zip(names, counts.tolist(), strict=True)))
