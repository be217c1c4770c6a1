"""How many rows find a version in each lookup, and the days on which far fewer do than in training."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from fraudray.checks.faults import Fault
from fraudray.clock import local_days
from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.data.reading.rows import MATCHED

_FAR_FEWER = 0.6  # of the usual share, so that a table which has lost half of its rows is refused
_DEVIATIONS = 4
_FEWEST_ROWS = 50
_HARDLY_ANY = 0.01  # of the rows, for a lookup that training did not read
_LATE_ROWS = 0.1  # a day with under this share of the largest day's rows has only late ones, of a few keys


@dataclass
class MatchCounts:
    """The wanted rows that have a lookup's key, and those of them that found a version, by lookup and day."""

    keyed: defaultdict[str, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))
    matched: defaultdict[str, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))

    def count(self, spec: Spec, rows: pa.Table, chosen: np.ndarray) -> None:
        """Add the `chosen` rows of a batch."""
        names = [name for name in spec.lookups if MATCHED + name in rows.column_names]
        if not (names and chosen.any()):
            return
        days = (
            local_days(rows[Col.TIME].to_numpy()[chosen], spec.timezone) if spec.time else np.zeros(chosen.sum(), int)
        )
        for name in names:
            outcomes = rows[MATCHED + name].filter(chosen)
            for totals, mask in ((self.keyed, outcomes.is_valid()), (self.matched, outcomes.fill_null(False))):
                numbers, sizes = np.unique(days[mask.to_numpy()], return_counts=True)
                totals[name].update(dict(zip(numbers.tolist(), sizes.tolist(), strict=True)))

    def add(self, other: "MatchCounts") -> None:
        for name in other.keyed:
            self.keyed[name].update(other.keyed[name])
            self.matched[name].update(other.matched[name])

    def shares(self, days: Iterable[int] | None = None) -> dict[str, float]:
        """For each lookup, the share of the rows with its key that found a version, on these days or on all."""
        chosen = {name: keyed.keys() & (keyed if days is None else days) for name, keyed in self.keyed.items()}
        return {name: self._share(name, numbers) for name, numbers in chosen.items() if numbers}

    def training_faults(self) -> list[Fault]:
        """The lookups that match no row at all."""
        unmatched = (name for name, share in self.shares().items() if not share)
        return [Fault(name, "is a lookup that matches no row of", frozenset(self.keyed[name])) for name in unmatched]

    def faults(self, usual_shares: Mapping[str, float | None]) -> Iterator[Fault]:
        """The days on which a lookup matches far fewer rows than in training. Small days are judged together.

        A lookup without a usual share is refused only where it matches hardly any row.
        """
        for name, usual in usual_shares.items():
            days = self.keyed[name]
            least = _LATE_ROWS * max(days.values(), default=0)
            low = [day for day, rows in days.items() if rows >= least and self._is_low(name, [day], usual)]
            if low := low or (list(days) if self._is_low(name, days, usual) else []):
                share = self._share(name, low)
                known = "the policy reads" if usual is None else f"matched {usual:.0%} of the rows in training"
                problem = f"is a lookup that {known}, but matches {share:.0%} of"
                yield from (Fault(name, problem, frozenset([day])) for day in low)

    def _share(self, name: str, days: Iterable[int]) -> float:
        counts = [(self.matched[name][day], self.keyed[name][day]) for day in days]
        return sum(matched for matched, _ in counts) / sum(keyed for _, keyed in counts)

    def _is_low(self, name: str, days: Iterable[int], usual: float | None) -> bool:
        if (rows := sum(self.keyed[name][day] for day in days)) < _FEWEST_ROWS:
            return False
        if usual is None:
            return self._share(name, days) < _HARDLY_ANY
        return self._share(name, days) < min(_FAR_FEWER * usual, usual - _DEVIATIONS * math.sqrt(usual / rows))
