"""The faults that show only while partitions are scored, such as copies in conflict.

They are staged beside the partitions' records, so that a resumed run counts those of the earlier attempt too.
"""

from collections import Counter
from collections.abc import Sequence

from fraudray.data.storage.batches import read_each
from fraudray.data.storage.location import Location
from fraudray.history.set_aside import RowFault
from fraudray.scoring.output import Destination, part_name

_EXTENSION = "faults"


def stage_faults(
    destination: Destination, partition: int, own: Counter[RowFault], in_history: Counter[RowFault]
) -> None:
    """Stage one partition's faults in a period's own rows and in the history, if it has any."""
    if own or in_history:
        listed = [list(faults.items()) for faults in (own, in_history)]
        (destination.done / part_name(partition, _EXTENSION)).write_json(listed)


def staged_faults(destinations: Sequence[Destination]) -> tuple[list[Counter[RowFault]], Counter[RowFault]]:
    """The faults in each period's own rows, and those in the history that the periods share."""
    by_period, in_history = [], Counter[RowFault]()
    for destination in destinations:
        files = [destination.done / name for name in destination.done.files() if name.endswith(f".{_EXTENSION}")]
        totals = Counter[RowFault](), Counter[RowFault]()
        for listed in read_each(Location.read_json, files):
            for total, faults in zip(totals, listed, strict=True):
                total.update({RowFault(*fault): count for fault, count in faults})
        by_period.append(totals[0])
        in_history |= totals[1]
    return by_period, in_history
