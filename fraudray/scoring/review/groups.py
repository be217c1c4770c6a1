"""Groups of cases that share a device or another entity, unless so many cards share it that this means nothing.

Keys get a new salt in each attempt at a run. So each attempt puts the scored rows' keys in its own scratch folder,
for the partitions that an earlier one committed too, and they are gone when it ends.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fraudray.arguments import Progress
from fraudray.columns import Col
from fraudray.data.keys import NO_KEY
from fraudray.data.reading.rows import ENTITY
from fraudray.data.storage.batches import read_batch, write_batches
from fraudray.data.storage.location import Location
from fraudray.runtime.resources import cluster_cpus
from fraudray.runtime.tasks import run_tasks
from fraudray.scoring.output import SCORES_EXTENSION, Output, part_name
from fraudray.scoring.review.candidates import summable

_FEW_CARDS = 10
_FEW_VALUES = 20  # of one entity, for one case
_SUSPECT_SCORE, _NOTABLE_SCORE = 0.25, 0.1
_FEW_CASES = 0.05  # of the period's cards
_VALUE = ["entity", "key"]
_USE = {"cards": "sum", "scores": "sum", "highest": "max"}


def _keys_file(output: Output, partition: int) -> Location:
    return output.scratch / "keys" / part_name(partition, "arrow")


def spill_keys(output: Output, partition: int, rows: pa.Table, chosen: np.ndarray, scored: pa.Table) -> None:
    """Spill the entities' keys of the `chosen` rows, whose `period`, `address` and `case` are in `scored`."""
    if output.spec.entities and len(chosen):
        keys = {name: scored[name] for name in (Col.ADDRESS, Col.CASE)}
        keys |= {ENTITY + name: rows[ENTITY + name].take(chosen) for name in output.spec.entities}
        periods = scored[Col.PERIOD].to_numpy() if len(output.destinations) > 1 else None
        write_batches(_keys_file(output, partition), pa.table(keys), periods, len(output.destinations))


def find_ties(
    output: Output,
    period: int,
    by_bucket: Sequence[Sequence[int]],
    listed: pd.DataFrame,
    progress: Progress,
) -> pd.DataFrame:
    """The uses of values that tie cases together, as `links` gives them. `listed` has the cases' rows."""
    tasks = min(max(cluster_cpus(), 1), len(by_bucket))
    partitions = listed[Col.PARTITION].unique()
    find = partial(_values_of, output, period, pa.array(listed[Col.ADDRESS].to_numpy()))
    uses = run_tasks(find, np.array_split(partitions, min(tasks, len(partitions))), "Finding shared entities", progress)
    used = pd.concat(uses).merge(listed[[Col.ADDRESS, "score"]])
    used = used.groupby([Col.CASE, *_VALUE], as_index=False).agg({"score": "max", Col.ADDRESS: "min"})
    count = partial(_count_cards, output, period, pa.array(used["key"].unique()))
    counts = run_tasks(count, [by_bucket[task::tasks] for task in range(tasks)], "Grouping cases", progress)
    values = pd.concat([use for use, _ in counts]).groupby(_VALUE, as_index=False).agg(_USE)
    return links(used.merge(values), listed[Col.CASE].nunique() / sum(cards for _, cards in counts))


def links(used: pd.DataFrame, share_in_cases: float) -> pd.DataFrame:
    """Of the cases' uses of values, those that tie them to another case.

    Each use has its `case`, `entity`, `key` and highest `score`; how many `cards` used that value in the period; and
    the sum of those cards' highest `scores` there, and the `highest` of them.
    """
    # A card that stands for many people, such as a travel agent's, would chain all of their cases.
    used = used[used.groupby([Col.CASE, "entity"])["key"].transform("size") <= _FEW_VALUES]
    cases = used.groupby(_VALUE)[Col.CASE].transform("size")
    # Without its worst card, or one fraud would implicate a small shop's every other customer.
    others = used["scores"] - used["highest"]
    is_suspect = (cases > 1) & (others >= _SUSPECT_SCORE * (used["cards"] - 1))
    is_ring = (cases > 2) & (2 * cases >= used["cards"]) & (share_in_cases <= _FEW_CASES)
    # Most devices are one card's, so two cards on one are worth a look. Two at one merchant are not.
    share_unshared = (used["cards"] == 1)[~is_suspect & ~is_ring].groupby(used["entity"]).mean()
    is_personal = ~(used["entity"].map(share_unshared) < 0.5)
    is_near_fraud = (used["cards"] <= _FEW_CARDS) & (used["highest"] >= _NOTABLE_SCORE)
    # Two frauds meet at a shop by chance, and its honest customers are no part of what happened there.
    is_among_frauds = is_suspect & (others >= 1) & (used["score"] >= _SUSPECT_SCORE)
    ties = used[np.where(is_personal, is_suspect | is_ring | is_near_fraud, is_among_frauds)]
    return ties[ties.groupby(_VALUE)[Col.CASE].transform("size") > 1]


def grouped(ranked: Sequence[int], ties: pd.DataFrame) -> pd.DataFrame:
    """The `group` of each tied case, and the entities that it `shares`. Groups are numbered by rank."""
    from scipy.sparse import coo_array, csgraph  # a night without cases does without it

    tied = pd.Index(np.compress(np.isin(ranked, ties[Col.CASE]), ranked), "int64")
    first_users = ties.groupby(_VALUE)[Col.CASE].transform("first")
    edges = np.ones(len(ties)), [tied.get_indexer(pd.Index(cases)) for cases in (ties[Col.CASE], first_users)]
    _, components = csgraph.connected_components(coo_array(edges, (len(tied), len(tied))), directed=False)
    groups = pd.DataFrame({"group": pd.factorize(components)[0] + 1}, tied)
    names = ties[[Col.CASE, "entity"]].drop_duplicates().sort_values("entity")
    return groups.assign(shares=names.groupby(Col.CASE)["entity"].agg("; ".join))


def _values_of(output: Output, period: int, addresses: pa.Array, partitions: Sequence[int]) -> pd.DataFrame:
    """The `address`, `case`, `entity` and `key` of each value that the rows at these addresses have."""
    batches = (read_batch(_keys_file(output, partition), period) for partition in partitions)
    rows = pa.Table.from_batches(keys.filter(pc.is_in(keys[Col.ADDRESS], addresses)) for keys in batches).to_pandas()
    used = pd.concat(
        rows[[Col.ADDRESS, Col.CASE]].assign(entity=name, key=rows[ENTITY + name]) for name in output.spec.entities
    )
    return used[used["key"] != NO_KEY]


def _count_cards(
    output: Output, period: int, keys: pa.Array, by_bucket: Sequence[Sequence[int]]
) -> tuple[pd.DataFrame, int]:
    """The use of each of these keys in some buckets, and how many cards those have. No card is in two buckets."""
    values, cards = [], 0
    for slices in by_bucket:
        rows = pa.concat_tables(_with_scores(output, period, partition) for partition in slices)
        cards += pc.count_distinct(rows[Col.CASE]).as_py()
        for name in output.spec.entities:
            uses = rows.select([ENTITY + name, Col.CASE, "score"]).rename_columns(["key", Col.CASE, "score"])
            by_card = uses.filter(pc.is_in(uses["key"], keys)).group_by(["key", Col.CASE], use_threads=False)
            by_key = by_card.aggregate([("score", "max")]).group_by("key", use_threads=False)
            use = by_key.aggregate([("score_max", how) for how in ("count", "sum", "max")])
            values.append(use.rename_columns(["key", *_USE]).append_column("entity", pa.repeat(name, len(use))))
    return pa.concat_tables(values).to_pandas().groupby(_VALUE, as_index=False).agg(_USE), cards


def _with_scores(output: Output, period: int, partition: int) -> pa.Table:
    """A partition's keys with their rows' scores, which are staged in the order of their addresses."""
    keys = pa.table(read_batch(_keys_file(output, partition), period))
    file = output.destinations[period].result / part_name(partition, SCORES_EXTENSION)
    staged, scores = file.read(lambda stream: pq.ParquetFile(stream).read(["score"])), np.empty(len(keys))
    scores[np.argsort(keys[Col.ADDRESS].to_numpy())] = staged["score"]
    return keys.append_column("score", [summable(scores)])
