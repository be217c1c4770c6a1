"""Labels that match no transaction at all, as when their ids have another format than the scored ones."""

from contextlib import suppress

import numpy as np

from fraudray import clock
from fraudray.clock import DAY, NO_TIME
from fraudray.columns import Col
from fraudray.data.labels.files import LabelFiles
from fraudray.data.labels.maturity import Delays
from fraudray.data.reading.rows import has_role
from fraudray.errors import FraudrayError
from fraudray.evaluation.facts import Sources, read_batches
from fraudray.evaluation.served import KeyIndex, ServedScores


def _scored_period(served: ServedScores) -> tuple[int, int]:
    ends = [end for folder in served.folders if folder.manifest.first_time is not None for end in folder.period]
    return min(ends, default=clock.EARLIEST), max(ends, default=clock.LATEST)


def should_have_been_read(served: ServedScores, known: np.ndarray, delays: Delays) -> np.ndarray:
    """A mask of the labels that cannot be of a transaction from before the history, or after the scored period."""
    (first, last), lags = _scored_period(served), [lag * DAY for _, lag in delays]
    slowest = 2 * max(lags, default=0)  # an older transaction's report may be slower than any of the scored ones
    earliest = max(first, first - served.spec.past_span + slowest)
    latest = last + max(min(lags) - DAY, 0) // 2 if lags else clock.LATEST  # and a newer one's may be quicker
    return (known == NO_TIME) | (known >= earliest) & (known <= latest)


def count_unknown_ids(served: ServedScores, keys: np.ndarray, files: LabelFiles, sources: Sources) -> int:
    """How many of the labels with these keys, which match no scored row, nothing explains.

    A label of a transaction that simply was not scored does not count. That shows in the label file's time of that
    transaction, or in its id being in the scored files or their history.
    """
    if not len(keys):
        return 0
    spec, (first, last) = served.spec, _scored_period(served)
    index, is_unknown = KeyIndex(keys), np.ones(len(keys), bool)
    with suppress(FraudrayError):  # nothing else may need these times, so they may have any format
        for source in files.sources:
            for rows in read_batches(source, spec, [Col.ID, Col.TIME]) if has_role(source, spec, Col.TIME) else ():
                times = rows[Col.TIME].to_numpy()
                is_outside = (times != NO_TIME) & ((times < first) | (times > last))
                is_unknown[index.matches(rows["key"].to_numpy()[is_outside])[1]] = False
    for source in sources.values():
        for rows in read_batches(source, spec, [Col.ID]) if is_unknown.any() and has_role(source, spec, Col.ID) else ():
            is_unknown[index.matches(rows["key"].to_numpy())[1]] = False
    return int(is_unknown.sum())
