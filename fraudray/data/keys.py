"""Names as 64-bit keys, so that rows are all numbers and no card number leaves the task that read it."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
from pandas.util import hash_array

from fraudray.columns import Col
from fraudray.data.siphash import siphash

NO_KEY = np.uint64(0)
ID_KEY = "id_key"
ODD = np.uint64(0x9E3779B97F4A7C15)  # multiplying by it spreads neighbouring numbers evenly
# Part of the run plan: a resumed run must put every card in the partition that it had before.
STABLE_SALT = "fraudray-keys-v1"
_FEW_NAMES = 2000  # a driver hashes only vocabularies, and loading compiled code would cost it a second


def keys_of(names: pa.Array | Sequence[str], salt: str = STABLE_SALT) -> np.ndarray:
    """SipHash of each name under a 16-character salt, and NO_KEY for a null."""
    if not isinstance(names, pa.Array):
        names = pa.array(names, pa.string())
    if pa.types.is_dictionary(names.type):
        distinct = np.append(keys_of(names.dictionary, salt), NO_KEY)
        return distinct[names.indices.cast(pa.int32()).fill_null(len(names.dictionary)).to_numpy()]
    if len(names) > _FEW_NAMES:
        keys = siphash(names.cast(pa.string()), salt)
    else:
        keys = hash_array(names.fill_null("").to_numpy(False), hash_key=salt, categorize=False)
    return np.where(names.is_valid().to_numpy(False), keys, NO_KEY) if names.null_count else keys


def id_keys(rows: pa.Table) -> np.ndarray:
    """The key of each row's id, which narrow history has in its place."""
    return rows[ID_KEY].to_numpy() if ID_KEY in rows.column_names else keys_of(rows[Col.ID].combine_chunks())


def with_keys(rows: pa.Table, salts: Mapping[str, str]) -> pa.Table:
    """Typed rows with each name replaced by its key. `salts` has the salt of each role that must stay secret."""
    for position, column in enumerate(rows.schema):
        if pa.types.is_dictionary(column.type):
            salt = salts.get(column.name, STABLE_SALT)
            rows = rows.set_column(position, column.name, [keys_of(rows[position].combine_chunks(), salt)])
    return rows


def parts_by_key(keys: np.ndarray, parts: int) -> np.ndarray:
    """Each key's remainder. NumPy divides by one number several times faster than it takes a remainder."""
    return (keys - keys // np.uint64(parts) * np.uint64(parts)).astype(np.int32)


def draws(seed: int, *columns: np.ndarray) -> np.ndarray:
    """A random 64-bit number a row that depends on its values alone, not on its place."""
    state = np.full(len(columns[0]), seed, np.uint64)
    for column in columns:
        state = hash_array(state * np.uint64(31) + column.view(f"u{column.itemsize}") + np.uint64(1))
    return state
