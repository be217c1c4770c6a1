"""Which columns of a wide table neighbours carry: those that best tell a fraud, beside an earlier fraud of its key."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from fraudray.arguments import Progress
from fraudray.columns import Col
from fraudray.data.keys import NO_KEY, draws
from fraudray.features.inputs import taken
from fraudray.features.neighbour_lists import MOST_CARRIED, NeighbourLists
from fraudray.features.neighbour_search import NeighbourSearch, key_column
from fraudray.features.neighbours import NO_NEIGHBOUR, last_places
from fraudray.features.rarities import as_bits
from fraudray.history.buckets import Buckets, PartitionSlice
from fraudray.runtime.tasks import run_tasks
from fraudray.training.building import learnable
from fraudray.training.folds import STANDS_FOR

_VALUES_SAMPLED, _VALUES_OF_PAIRS = 20_000_000, 20_000_000
_FRAUDS_A_ROW, _FRAUDS_A_LEGITIMATE_ROW = 4, 10  # that it is paired with; and their chances to be sampled
_PROBE = {"objective": "binary", "learning_rate": 0.1, "max_bin": 31, "feature_fraction": 0.5, "lambda_l2": 5.0}
_PROBE |= {"deterministic": True, "force_col_wise": True, "num_threads": 1, "verbosity": -1}
_PROBE_TREES = 60


@dataclass(frozen=True)
class _Sampler:
    """The work of one task: a sample of a partition's training rows, as candidates with a label and a draw."""

    buckets: Buckets
    search: NeighbourSearch
    mature_until: int
    share: float

    def __call__(self, partition: int) -> pa.Table:
        columns = self.buckets.read(PartitionSlice(partition)).columns
        rows = taken(columns, learnable(self.buckets.spec, columns, self.mature_until))
        labels = rows[Col.LABEL]
        table = next(self.search.candidates(rows, pa.nulls(len(labels), pa.string()))).drop_columns(Col.ID)
        content = table.columns[1 + len(self.search.lists.keys) :]
        draw = draws(0, rows[Col.TIME], *(as_bits(column.to_numpy()) for column in content))
        chances = np.minimum(self.share * np.where(labels == 1, _FRAUDS_A_LEGITIMATE_ROW, 1), 1)
        table = table.append_column(Col.LABEL, [labels]).append_column("draw", [draw])
        return table.append_column(STANDS_FOR, [1 / chances]).filter(draw / 2.0**64 <= chances)


def with_best_columns(
    lists: NeighbourLists, buckets: Buckets, mature_until: int, untested: float, progress: Progress
) -> NeighbourLists:
    """The lists with no more columns than a neighbour may carry, chosen on the earliest `untested` share of rows."""
    if (count := len(lists.categories) + len(lists.numbers)) <= MOST_CARRIED:
        return lists
    search = NeighbourSearch(buckets.spec, lists)
    sampler = _Sampler(buckets, search, mature_until, _VALUES_SAMPLED / count / max(buckets.wanted_rows, 1))
    parts = run_tasks(sampler, range(buckets.shuffle.partitions), "Sampling neighbours", progress)
    choose = partial(best_columns, search, untested)
    return lists.carrying(run_tasks(choose, [pa.concat_tables(parts)], "Choosing neighbours' columns", progress)[0])


def best_columns(search: NeighbourSearch, untested: float, sample: pa.Table) -> list[str]:
    """The columns whose differences a small forest gains most from, in telling the labels of pairs' later rows."""
    import lightgbm  # scoring does without it

    names = [*search.lists.categories, *search.lists.numbers]
    sample = sample.sort_by([(name, "ascending") for name in (Col.TIME, "draw", Col.LABEL)])
    passed = np.cumsum(sample[STANDS_FOR].to_numpy())  # or a late wave of fraud would move the cut into the test rows
    sample, keys = sample.filter(passed <= untested * passed.max(initial=0)), len(search.lists.keys)
    pairs = np.concatenate([_pairs(search, key, sample) for key in range(keys)], axis=1)
    key, later, earlier = pairs[:, :: max(pairs.shape[1] * len(names) // _VALUES_OF_PAIRS, 1)]
    labels, gains = sample[Col.LABEL].to_numpy()[later], np.zeros(len(names))
    if len(np.unique(labels)) == 2:
        columns = (
            column.to_numpy() for column in (sample[Col.TIME], *sample.columns[1 + keys : 1 + keys + len(names)])
        )
        differences = (c[later] != c[earlier] if c.dtype.kind == "u" else c[later] - c[earlier] for c in columns)
        rows = lightgbm.Dataset(np.stack([key, *differences], axis=1, dtype=np.float32), labels)
        gains = lightgbm.train(_PROBE, rows, _PROBE_TREES).feature_importance("gain")[2:]
    ranked = sorted(zip(names, gains, strict=True), key=lambda column: (column[0] != Col.AMOUNT, -column[1]))
    return [name for name, _ in ranked[:MOST_CARRIED]]


def _pairs(search: NeighbourSearch, key: int, sample: pa.Table) -> np.ndarray:
    """For each pair of a row and one of its key's last frauds: the key's number, and the places of both."""
    keys, times, labels = (sample[name].to_numpy() for name in (key_column(key), Col.TIME, Col.LABEL))
    frauds = np.flatnonzero((labels == 1) & (keys != NO_KEY))
    frauds = frauds[np.argsort(keys[frauds], kind="stable")]
    known, listed = times - search.spec.label_delay_span, times[frauds]
    expiry = listed + search.spec.lookback_span
    places = last_places(_FRAUDS_A_ROW, keys, known, known, keys[frauds], listed, listed, expiry, expiry)
    rows, _ = np.nonzero(places != NO_NEIGHBOUR)
    return np.stack([np.full(len(rows), key), rows, frauds[places[places != NO_NEIGHBOUR]]])
