"""Review files: a run's `_review.csv`, in which analysts have written what they decided.

A case's id holds the day of its run, so the file says when its outcomes became known wherever it is moved.
"""

import hashlib
import re
from contextlib import suppress
from datetime import date
from itertools import islice
from typing import Final

import numpy as np
import pyarrow as pa

from fraudray import clock
from fraudray.data.reading.batch import ColumnError
from fraudray.data.reading.source import Source
from fraudray.data.reading.values.statuses import BLANK, shown, status_words
from fraudray.errors import FraudrayError

CASE_ID: Final = "case_id"
OUTCOME: Final = "outcome"
TRANSACTION_TIME: Final = "transaction_time"
LABEL_OF = {"fraud": 1, "legitimate": 0}
_A_CASE_ID = re.compile(r"case-(?:(\d{4})(\d\d)(\d\d)-)?[0-9a-f]{12}")


def case_id(day: date | None, first_transaction: str) -> str:
    """The id of a case, from the last day of its run and the id of its first transaction. It holds no key."""
    digest = hashlib.sha256(first_transaction.encode()).hexdigest()[:12]
    return f"case-{day:%Y%m%d}-{digest}" if day else f"case-{digest}"


def is_review(source: Source) -> bool:
    """Whether a file has outcomes of our cases. A dispute system's export may have the same two columns."""
    if len(source.find([CASE_ID, OUTCOME])) < 2:
        return False
    for batch in islice(source.read([CASE_ID], range(len(source.group_rows))), 1):
        with suppress(ColumnError):
            names = status_words(batch.columns[CASE_ID]).dictionary.to_pylist()
            return not batch.size or any(map(_A_CASE_ID.fullmatch, names))
    return not any(source.group_rows)


def outcome_labels(source: Source, outcomes: pa.Array, rows: np.ndarray) -> np.ndarray:
    """1 for a fraud, 0 for a legitimate transaction, and -1 for an empty outcome. `rows` are places in the file."""
    words = status_words(outcomes)
    meanings = np.array([(LABEL_OF | {BLANK: -1}).get(word, -2) for word in words.dictionary.to_pylist()], np.int8)
    labels = meanings[words.indices.to_numpy()]
    for at in np.flatnonzero(labels == -2)[:1]:
        raise FraudrayError(
            f"Record {rows[at] + 1:,} of {source} has the outcome '{shown([words[at].as_py()])}'. Write 'fraud' or "
            "'legitimate', or leave it empty."
        )
    return labels


def run_ends(case_ids: pa.Array, zone: str) -> np.ndarray:
    """The last moment of each case's run. A line that an analyst added without a case has that of the latest run."""
    names = status_words(case_ids)
    ends = np.array([_run_end(name, zone) for name in names.dictionary.to_pylist()], np.int64)
    return np.where(ends == clock.NO_TIME, ends.max(), ends)[names.indices.to_numpy()]


def _run_end(name: str, zone: str) -> int:
    if (parts := _A_CASE_ID.fullmatch(name)) and parts[1]:
        with suppress(ValueError):
            day = clock.day_number(date(*map(int, parts.groups())))
            return clock.start_of(clock.day_of(day + 1), zone) - 1
    return clock.NO_TIME
