"""How many rows training keeps: what the user asks for, or else a usual number that the workers' memory holds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from fraudray.errors import FraudrayError
from fraudray.models.contract import Family

_USUAL_ROWS, _USUAL_CELLS = 2_000_000, 250_000_000
_USUAL_CELLS_WITH_NEIGHBOURS = 1_000_000_000  # which make a row several times as wide
_FEWEST_ROWS = 65_536
# A fit holds its float32 rows about three times: its own, a sampler's or a library's copy, and their bins and index.
_BYTES_A_CELL, _BYTES_A_ROW = 12, 100
_SHARED = 0.35  # of a sample at most: the frauds and held-out rows, which every worker of a fit reads
_GIB = 2**30


@dataclass(frozen=True)
class SampleLimit:
    """What bounds the sample."""

    asked: int | None  # by --sample-rows
    memory: float  # the bytes that each worker of a fit can count on
    workers: int = 1  # that share each fit

    def holds(self, rows: int, width: int, families: Sequence[Family]) -> bool:
        """Whether this many rows can all be kept, however many of them are frauds."""
        _, made_a_fraud = _synthetic_rows(families)
        return rows <= self._most(width, families) and rows * (2 + made_a_fraud) <= self._room(width)

    def rows(self, legitimate: int, frauds: int, width: int, families: Sequence[Family]) -> int:
        """How many of a table's rows to keep. Settings that need more memory than a worker has are refused."""
        rows, room = min(self._most(width, families), legitimate + frauds), self._room(width)
        growth, made_a_fraud = _synthetic_rows(families)
        needed = rows * growth + made_a_fraud * min(frauds, rows)
        if needed > room and (self.asked or made_a_fraud):
            raise FraudrayError(
                f"A fit on {needed:,.0f} rows of {width} features needs about {needed / room * self.memory / _GIB:.1f} "
                f"GiB in each worker, and one has {self.memory / _GIB:.1f} GiB. Lower --sample-rows"
                f"{' or r_syn' if made_a_fraud else ''}, or give the nodes more memory."
            )
        return rows

    def _room(self, width: int) -> float:
        """The rows that a fit's workers can hold between them."""
        return self.memory / (width * _BYTES_A_CELL + _BYTES_A_ROW) / (_SHARED + (1 - _SHARED) / self.workers)

    def _most(self, width: int, families: Sequence[Family]) -> int:
        room = self._room(width) / _synthetic_rows(families)[0]
        # A power of two, since a node's free memory differs from one start to the next, and the model should not.
        fitting = 1 << int(math.log2(max(room, _FEWEST_ROWS)))
        cells = _USUAL_CELLS_WITH_NEIGHBOURS if any(family.neighbours_read for family in families) else _USUAL_CELLS
        return self.asked or min(_USUAL_ROWS, cells // width, fitting)


def _synthetic_rows(families: Sequence[Family]) -> tuple[int, float]:
    """By what factor synthetic frauds may multiply the rows, and how many `r_syn` adds for each real fraud."""
    makers = [family for family in families if family.synthesiser]
    doubles = any(family.r_syn == "balance" and "undersample" not in family.samplers for family in makers)
    return 1 + doubles, max((family.r_syn for family in makers if family.r_syn != "balance"), default=0)
