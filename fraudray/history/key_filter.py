"""Which keys are asked about, so that the history of all others need not be sent anywhere."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fraudray.compiling import compiled, read_only


@dataclass(frozen=True)
class KeyFilter:
    """A bit for each cell of the keys' hashes. It holds every key that was added, and by chance some others."""

    bits: np.ndarray

    @classmethod
    def of(cls, cells: int, columns: Iterable[np.ndarray] = ()) -> "KeyFilter":
        """`cells` is a power of two, from 8."""
        made = cls(np.zeros(cells // 8, np.uint8))
        made.add(columns)
        return made

    def add(self, columns: Iterable[np.ndarray]) -> None:
        for keys in columns:
            _mark(self.bits, read_only(keys))

    def holds(self, keys: np.ndarray) -> np.ndarray:
        """A mask of the keys that it holds. A missing key is never one."""
        return _marked(read_only(self.bits), read_only(keys))

    def __or__(self, other: "KeyFilter | None") -> "KeyFilter":
        return KeyFilter(self.bits | other.bits) if other else self


@compiled
def _mark(bits: np.ndarray, keys: np.ndarray) -> None:
    last = np.uint64(len(bits) - 1)
    for key in keys:
        bits[key >> np.uint64(3) & last] |= np.uint8(1) << np.uint8(key & np.uint64(7))


@compiled
def _marked(bits: np.ndarray, keys: np.ndarray) -> np.ndarray:
    held, last = np.empty(len(keys), np.bool_), np.uint64(len(bits) - 1)
    for row, key in enumerate(keys):
        held[row] = (bits[key >> np.uint64(3) & last] >> np.uint8(key & np.uint64(7)) & 1 != 0) & (key != 0)
    return held
