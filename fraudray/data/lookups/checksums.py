"""Checksums of the versions that held during a span of days. Versions outside it cannot have changed its scores."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from fraudray.clock import DAY, local_days
from fraudray.data.reading.span import Span

# Before and after the time of any transaction: the years 1700 and 2250.
ALWAYS, NEVER = -98_615 * DAY, 102_268 * DAY


@dataclass(frozen=True)
class VersionChecksums:
    """The sums of the versions' checksums, by the first and by the last day on which each held."""

    zone: str
    begun: Counter[int] = field(default_factory=Counter, repr=False)
    ended: Counter[int] = field(default_factory=Counter, repr=False)

    @classmethod
    def of(cls, times: np.ndarray, is_replaced: np.ndarray, checksums: np.ndarray, zone: str) -> "VersionChecksums":
        """For versions in the order of key and time. `is_replaced` tells those that another of their key follows."""
        replaced = np.flatnonzero(is_replaced)
        return cls(zone, _by_day(times, checksums, zone), _by_day(times[replaced + 1] - 1, checksums[replaced], zone))

    def add(self, other: "VersionChecksums") -> None:
        self.begun.update(other.begun)
        self.ended.update(other.ended)

    def during(self, span: Span) -> str:
        """One checksum of all the versions that held at some time on the span's days."""
        first, last = local_days(np.clip([span.start, span.stop - 1], ALWAYS, NEVER), self.zone).tolist()
        total = sum(part for day, part in self.begun.items() if day <= last)
        total -= sum(part for day, part in self.ended.items() if day < first)
        # Two plain sums could differ by one version's checksum, and so confirm a guess at its key.
        return hashlib.sha256(str(total % 2**64).encode()).hexdigest()[:16]


def _by_day(times: np.ndarray, checksums: np.ndarray, zone: str) -> Counter[int]:
    if not len(times):
        return Counter()
    versions = pa.table({"day": local_days(times, zone), "checksum": checksums})
    sums = versions.group_by("day", use_threads=False).aggregate([("checksum", "sum")])
    return Counter(dict(zip(sums["day"].to_pylist(), sums["checksum_sum"].to_pylist(), strict=True)))
