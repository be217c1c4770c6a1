"""Numbering the different values of a column of keys."""

import numpy as np

from fraudray.compiling import compiled, read_only
from fraudray.data.keys import ODD

_FIRST_BITS = 12
_SLOTS_A_KEY = 4  # or more, since a search that goes on to the next slot costs a mispredicted branch


def numbered(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each key's place among the different keys, and those, as they first occur. Arrow takes twice as long or more."""
    return _numbered(read_only(keys.view(np.uint64)))


@compiled
def _numbered(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    kinds, distinct = np.empty(len(keys), np.int32), np.empty_like(keys)
    row, count, bits = 0, 0, _FIRST_BITS
    while row < len(keys):  # each time with a larger table, so that a few keys stay in the CPU's cache
        slots = np.full(1 << bits, -1, np.int32)
        shift, last, most = np.uint64(64 - bits), np.uint64(len(slots) - 1), len(slots) // _SLOTS_A_KEY
        for kind in range(count):
            slot = distinct[kind] * ODD >> shift
            while slots[slot] >= 0:
                slot = (slot + np.uint64(1)) & last
            slots[slot] = kind
        while row < len(keys) and count < most:
            key = keys[np.uint64(row)]
            slot = key * ODD >> shift
            while slots[slot] >= 0 and distinct[np.uint32(slots[slot])] != key:
                slot = (slot + np.uint64(1)) & last
            if slots[slot] < 0:
                slots[slot], distinct[count] = count, key
                count += 1
            kinds[np.uint64(row)] = slots[slot]
            row += 1
        bits += 2 if bits > _FIRST_BITS else 4
    return kinds, distinct[:count]
