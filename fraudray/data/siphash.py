"""SipHash-2-4 (Aumasson and Bernstein) of Arrow text, as `pandas.util.hash_array` gives it without Python strings."""

import numpy as np
import pyarrow as pa

from fraudray.compiling import compiled, inlined
from fraudray.data.reading.batch import text_bytes

_STARTS = np.frombuffer(b"somepseudorandomlygeneratedbytes", ">u8").astype(np.uint64)


def siphash(text: pa.Array, salt: str) -> np.ndarray:
    """The hash of each value under a 16-character salt."""
    key, hashes = np.frombuffer(salt.encode(), "<u8"), np.empty(len(text), np.uint64)
    _hash_each(*text_bytes(text), _STARTS ^ np.tile(key, 2), hashes)
    return hashes


@inlined
def _rotated(word: np.uint64, bits: int) -> np.uint64:
    return word << np.uint64(bits) | word >> np.uint64(64 - bits)


@inlined
def _round(a: np.uint64, b: np.uint64, c: np.uint64, d: np.uint64) -> tuple[np.uint64, np.uint64, np.uint64, np.uint64]:
    a, c = a + b, c + d
    b, d = _rotated(b, 13) ^ a, _rotated(d, 16) ^ c
    a, c = _rotated(a, 32) + d, c + b
    return a, _rotated(b, 17) ^ c, _rotated(c, 32), _rotated(d, 21) ^ a


@compiled
def _hash_each(edges: np.ndarray, content: np.ndarray, start: np.ndarray, hashes: np.ndarray) -> None:
    for row in range(len(hashes)):
        a, b, c, d = start[0], start[1], start[2], start[3]
        first, stop = np.int64(edges[row]), np.int64(edges[row + 1])
        for at in range(first, stop + 1, 8):
            word = np.uint64(0)
            if at + 8 <= stop:
                for place in range(8):
                    word |= np.uint64(content[np.uint64(at + place)]) << np.uint64(8 * place)
            else:  # the last word ends with the length
                word = np.uint64(stop - first) << np.uint64(56)
                for place in range(stop - at):
                    word |= np.uint64(content[np.uint64(at + place)]) << np.uint64(8 * place)
            a, b, c, d = _round(a, b, c, d ^ word)
            a, b, c, d = _round(a, b, c, d)
            a ^= word
        c ^= np.uint64(0xFF)
        for _ in range(4):
            a, b, c, d = _round(a, b, c, d)
        # pandas ends with SplitMix64's mixer.
        mixed = a ^ b ^ c ^ d
        mixed = (mixed ^ mixed >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        mixed = (mixed ^ mixed >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        hashes[row] = mixed ^ mixed >> np.uint64(31)
