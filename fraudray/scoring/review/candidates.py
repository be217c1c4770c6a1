"""A partition's candidates for `_cases.csv`, and how cases are added up and ranked.

A case is one card's rows in a period, or a row without a card. It goes by the address of the card's first row, since
no key may be stored. If a partition is split by time, each slice has only a part of a case, and so stages them all.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudray.columns import Col
from fraudray.data.keys import NO_KEY
from fraudray.data.storage.batches import write_batches
from fraudray.scoring.addresses import addresses_of
from fraudray.scoring.output import Destination, Output, part_name

EXTENSION = "cases"
# How the parts of a case add up. A single row is such a part too.
TOTALS: dict[str, np.ufunc] = {
    "expected_loss": np.add,
    Col.AMOUNT: np.add,
    "transactions": np.add,
    "alerts": np.add,
    "highest_score": np.maximum,
    "first_time": np.minimum,
    "last_time": np.maximum,
    "first_address": np.minimum,
}
_GRAIN = 2.0**-24
# So that the list fits a spreadsheet's cell of 32,767 characters.
_MOST_IDS, _MOST_PATHS = 500, 100


def case_of(rows: pa.Table, chosen: np.ndarray, partition: pa.Table) -> np.ndarray:
    """The case of each of the `chosen` rows. `partition` has the rows of every slice of theirs."""
    own = addresses_of(rows, chosen)
    if Col.CARD not in rows.column_names:
        return own
    wanted = np.flatnonzero(partition[Col.WANTED].to_numpy())
    by_card = pa.table({Col.CARD: partition[Col.CARD].take(wanted), Col.ADDRESS: addresses_of(partition, wanted)})
    firsts = by_card.group_by(Col.CARD, use_threads=False).aggregate([(Col.ADDRESS, "min")])
    cards = rows[Col.CARD].to_numpy()[chosen]
    return np.where(cards == NO_KEY, own, firsts["address_min"].take(pc.index_in(cards, firsts[Col.CARD])).to_numpy())


def summable(values: np.ndarray) -> np.ndarray:
    """The values as multiples of a power of two, whose sums do not depend on their order."""
    return np.rint(values.astype(np.float64) / _GRAIN) * _GRAIN


def top_cases(parts: pa.Table, count: int, output: Output) -> pa.Table:
    """The rows that the top `count` cases list: case by case, and within each from the greatest expected loss down.

    A case's first row gets its totals, and the others add nothing to them. So the result can be ranked again.
    """
    case, loss, score, address = (parts[name].to_numpy() for name in (Col.CASE, "loss", "score", Col.ADDRESS))
    order = np.lexsort((address, -score, -loss, case))
    starts = np.flatnonzero(np.diff(case[order], prepend=-1))
    totals = {name: how.reduceat(parts[name].to_numpy()[order], starts) for name, how in TOTALS.items()}
    top = np.lexsort((totals["first_address"], -totals["highest_score"], -totals["expected_loss"]))[:count]
    sizes = np.minimum(np.diff(starts, append=len(order))[top], _MOST_IDS if output.spec.id else _MOST_PATHS)
    cases = np.repeat(top, sizes)
    places = np.arange(len(cases)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    listed = {
        name: parts[name].take(order[starts[cases] + places]) for name in parts.schema.names if name not in TOTALS
    }
    for name, how in TOTALS.items():
        listed[name] = np.where(places, 0, totals[name][cases]) if how is np.add else totals[name][cases]
    return pa.table(listed)


def stage_candidates(
    output: Output, destination: Destination, partition: int, scored: pa.Table, positions: np.ndarray
) -> np.ndarray:
    """Stage the listed rows of one period's candidates, and return their positions."""
    decided = [name for name in ("action", "rule") if name in scored.column_names]
    if decided:  # what a policy lets pass or ignores is no work for an analyst
        positions = positions[scored["alert"].to_numpy()[positions]]
    losses, count = _expected_losses(scored, positions), len(positions)
    if output.slices[partition].of == 1 and count:
        may_lead = _among_the_greatest(scored[Col.CASE].to_numpy()[positions], losses, output.cases)
        positions, losses, count = positions[may_lead], losses[may_lead], output.cases
    listed = top_cases(_as_parts(scored, positions, losses), count, output)
    positions = listed["position"].to_numpy()
    staged = listed.drop_columns("position").append_column(Col.ID, _ids(output, scored, positions))
    for name in decided:
        staged = staged.append_column(name, scored[name].take(positions).cast(pa.string()))
    write_batches(destination.done / part_name(partition, EXTENSION), staged, durable=True)
    return np.asarray(positions)


def _expected_losses(scored: pa.Table, positions: np.ndarray) -> np.ndarray:
    """Score times amount. A refund loses nothing, and nor does a row that can get no label, such as a declined one."""
    losses = scored["score"].to_numpy()[positions]
    for factor in (Col.AMOUNT, Col.APPLIES):
        if factor in scored.column_names:
            losses = losses * np.maximum(scored[factor].to_numpy()[positions], 0)
    return summable(losses)


def _among_the_greatest(cases: np.ndarray, losses: np.ndarray, count: int) -> np.ndarray:
    """Whether each row's case has one of the `count` greatest losses. A card's rows follow each other."""
    numbers = np.cumsum(np.diff(cases, prepend=cases[0]) != 0)
    totals = np.bincount(numbers, losses)
    place = max(len(totals) - count, 0)
    return (totals >= np.partition(totals, place)[place])[numbers]


def _as_parts(scored: pa.Table, positions: np.ndarray, losses: np.ndarray) -> pa.Table:
    def column(name: str) -> np.ndarray:
        return scored[name].to_numpy()[positions] if name in scored.column_names else np.zeros(len(positions), np.int64)

    own = {name: column(name) for name in (Col.PARTITION, Col.CASE, Col.ADDRESS, "score", Col.TIME)} | {"loss": losses}
    own["own_amount"] = summable(column(Col.AMOUNT))
    totals = {"expected_loss": losses, Col.AMOUNT: own["own_amount"], "highest_score": own["score"]}
    totals |= {"transactions": np.ones(len(positions), np.int64), "alerts": column("alert").astype(np.int64)}
    totals |= {"first_time": own[Col.TIME], "last_time": own[Col.TIME], "first_address": own[Col.ADDRESS]}
    return pa.table(own | totals | {"position": positions})


def _ids(output: Output, scored: pa.Table, positions: np.ndarray) -> pa.ChunkedArray:
    """Each row's id as the scores spell it, or else its file and row."""
    file, row = (scored[name].take(positions).cast(pa.string()) for name in ("source_file", "source_row"))
    places = pc.binary_join_element_wise(file, row, ":")
    if not output.spec.id:
        return places
    return pc.coalesce(scored[Col.ID].take(positions).cast(output.passthrough[Col.ID]).cast(pa.string()), places)
