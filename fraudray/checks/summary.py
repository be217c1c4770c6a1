"""Summaries of rows: counts and samples of a bounded size, which add up to the same in any order."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from fraudray.features.profile import AMOUNT_BINS

# Places in `Summary.counts`. After them come the empty rows of each of `optional_roles`.
ROWS, NEGATIVE, ZERO, OUTSIDE_APPLIES = 0, 1, 2, 3
HOURS = slice(4, 28)
AMOUNTS = slice(HOURS.stop, HOURS.stop + AMOUNT_BINS)
EMPTY = AMOUNTS.stop
# The name of the sample of whole transactions, beside those of the columns.
TRANSACTION = "transaction"
_ALL_HASHES = np.iinfo(np.uint64).max
_ROWS_A_CARD = 2


@dataclass(frozen=True, slots=True, repr=False)  # hashes of cards must reach no log
class Sample:
    """The values of a column that have the smallest hashes. Any two samples choose alike, so they can be compared."""

    hashes: np.ndarray  # rising
    rows: np.ndarray  # of each
    size: int  # the most that it holds
    lengths: int = 0  # a bit for each length of text in the column, sampled or not

    def __add__(self, other: "Sample") -> "Sample":
        lengths = self.lengths | other.lengths
        if np.array_equal(self.hashes, other.hashes):
            return Sample(self.hashes, self.rows + other.rows, self.size, lengths)
        hashes, rows = np.concatenate([self.hashes, other.hashes]), np.concatenate([self.rows, other.rows])
        order = np.argsort(hashes, kind="stable")
        hashes = hashes[order]
        starts = np.flatnonzero(np.append(True, hashes[1:] != hashes[:-1]))
        rows = np.add.reduceat(rows[order], starts)
        return Sample(hashes[starts[: self.size]], rows[: self.size].copy(), self.size, lengths)

    @property
    def is_complete(self) -> bool:
        """Whether it holds every value of the column."""
        return len(self.hashes) < self.size

    def found_in(self, others: "list[Sample]") -> tuple[int, int]:
        """How many of these values the others have, and for how many that can be told."""
        limit = min(_ALL_HASHES if other.is_complete else other.hashes[-1] for other in others)
        known = self.hashes[self.hashes <= limit]
        is_found = np.zeros(len(known), bool)
        for other in others:
            if len(other.hashes):
                is_found |= other.hashes.take(np.searchsorted(other.hashes, known), mode="clip") == known
        return int(is_found.sum()), len(known)


@dataclass(frozen=True, slots=True)
class Summary:
    """The counts and samples of one file or one day."""

    counts: np.ndarray
    samples: dict[str, Sample]  # by role

    def __add__(self, other: "Summary") -> "Summary":
        # A column that only a policy compares is not read from every file, and a sample must be of all the rows.
        samples = {role: sample + other.samples[role] for role, sample in self.samples.items() if role in other.samples}
        return Summary(self.counts + other.counts, samples)

    @property
    def rows(self) -> int:
        return int(self.counts[ROWS])

    @property
    def independent_rows(self) -> int:
        """The rows, as far as they count as evidence. A burst by a few cards is a few events, however long it is."""
        cards = self.samples.get("card")
        if cards and cards.is_complete and len(cards.hashes):
            return min(self.rows, _ROWS_A_CARD * len(cards.hashes) + self.rows - int(cards.rows.sum()))
        return self.rows

    @property
    def hours(self) -> np.ndarray:
        """The rows in each hour of the local day."""
        return self.counts[HOURS]

    @property
    def amounts(self) -> np.ndarray:
        """The histogram of the sizes of the amounts that are not zero, in the bins of the training profile."""
        return self.counts[AMOUNTS]


def pooled(summaries: Iterable[Summary]) -> Summary:
    """One summary of all the rows of several."""
    return reduce(Summary.__add__, summaries)
