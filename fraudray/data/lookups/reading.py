"""A lookup's records as versions: each with its key, the time from which it holds, and the columns in use."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudray.clock import NO_TIME
from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.data.keys import NO_KEY, ODD, STABLE_SALT, keys_of
from fraudray.data.labels.files import file_time
from fraudray.data.lookups.checksums import ALWAYS, NEVER
from fraudray.data.lookups.index import VALUE
from fraudray.data.lookups.keys import hashed, spelled
from fraudray.data.lookups.tables import LookupTable, reading_spec
from fraudray.data.reading.batch import ColumnError, decoded, is_text, matches
from fraudray.data.reading.nested import as_json_text
from fraudray.data.reading.source import Source
from fraudray.data.reading.times import TimeRules, to_times
from fraudray.data.reading.values.file_columns import FileColumns
from fraudray.data.reading.values.whole_column import WholeColumn
from fraudray.errors import FraudrayError

CHECKSUM = "checksum"  # of the key, the time and the values, and the same in every run
_BARE_DATE = r"(19|20)\d\d[01]\d[0-3]\d"
# Warehouses write such years for "always" and "never". They are no time of a transaction.
_FAR_PAST, _FAR_FUTURE = r"(0\d|1[0-6])\d\d-\d\d-\d\d.*", r"(2[3-9]|[3-9]\d)\d\d-\d\d-\d\d.*"


def read_versions(
    table: LookupTable, source: Source, groups: Sequence[int], spec: Spec, salt: str
) -> Iterator[tuple[pa.Table, int]]:
    """Batches of the records that have a key and a time, each with the count of those that are unreadable."""
    lookup, time = table.lookup, table.lookup.time_column
    file = FileColumns(source, reading_spec(spec, lookup), [*lookup.key, *filter(None, [time]), *table.types])
    from_path = _time_in_path(table, source, spec.timezone) if lookup.has_versions and not time else ALWAYS
    for raw in file.read(groups, (), ()):
        try:
            key = spelled([_as_distinct(raw.columns[name]) for name in lookup.key], spec, lookup)
            times = _times(raw.columns[time], spec, file.whole(time)) if time else np.full(raw.size, from_path)
            values = {VALUE + name: _cast(raw.columns[name], kind, name) for name, kind in table.types.items()}
        except ColumnError as error:
            raise FraudrayError(f"Cannot use {source}. The lookup '{table.name}' {error}.") from None
        checksums = hashed(key, STABLE_SALT)
        has_key, is_unreadable = checksums != NO_KEY, np.zeros(raw.size, bool) if raw.ragged is None else raw.ragged
        is_unreadable = is_unreadable | (has_key & (times == NO_TIME))
        for part in (times.view(np.uint64), *map(_bits, values.values())):
            checksums = (checksums ^ part) * ODD
            checksums ^= checksums >> np.uint64(29)
        rows = pa.table({Col.KEY: hashed(key, salt), Col.TIME: times, CHECKSUM: checksums} | values)
        is_usable = has_key & ~is_unreadable
        yield rows if is_usable.all() else rows.filter(is_usable), int(is_unreadable.sum())


def _as_distinct(keys: pa.Array) -> pa.Array:
    """The keys as their own dictionary. A table's keys seldom repeat, so encoding them would cost and save nothing."""
    return pa.DictionaryArray.from_arrays(np.arange(len(keys), dtype=np.int32), decoded(keys))


def _time_in_path(table: LookupTable, source: Source, zone: str) -> int:
    if (time := file_time(source, zone)) == NO_TIME:
        raise FraudrayError(f"The lookup '{table.name}' has as_of: folder, but there is no date in the path {source}.")
    return time


def _times(values: pa.Array, spec: Spec, column: WholeColumn) -> np.ndarray:
    try:
        times = to_times(values, _time_rules(spec, column), column)
    except ColumnError as error:
        raise ColumnError(f"has an as_of that {error}") from None
    if len(unread := np.flatnonzero(times == NO_TIME)):
        text = decoded(values).take(unread).cast(pa.string())
        times[unread[matches(text, _FAR_PAST)]], times[unread[matches(text, _FAR_FUTURE)]] = ALWAYS, NEVER
    return times


def _time_rules(spec: Spec, column: WholeColumn) -> TimeRules:
    """The spec's rules, unless the values speak for themselves. The transactions' unit could put them decades early."""
    first, plain = column.found_by(_first_values), TimeRules(spec.timezone, decimal=spec.decimal)
    if pa.types.is_nested(first.type) or not len(first):
        return plain
    if matches(first.cast(pa.string()), _BARE_DATE).all() and spec.time_unit is None:
        return replace(plain, format="%Y%m%d")
    if is_text(first.type) and spec.time_format:
        stated = replace(plain, format=spec.time_format)
        if np.any(to_times(first, stated) != NO_TIME):
            return stated
    with suppress(ColumnError):
        to_times(first, plain, column)
        return plain
    return replace(plain, unit=spec.time_unit)


def _first_values(chunks: Iterator[pa.Array]) -> pa.Array:
    return next((chunk.drop_null() for chunk in chunks if chunk.null_count < len(chunk)), pa.nulls(0))


def _cast(values: pa.Array, kind: pa.DataType, name: str) -> pa.Array:
    try:
        return decoded(values).cast(kind)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise ColumnError(f"has the column '{name}' in types that do not mix") from None


def _bits(values: pa.Array) -> np.ndarray:
    """A 64-bit number for each value, which differs where the values do."""
    if pa.types.is_floating(values.type):
        return values.cast(pa.float64()).fill_null(np.nan).to_numpy().view(np.uint64)
    if pa.types.is_integer(values.type) or pa.types.is_timestamp(values.type) or pa.types.is_boolean(values.type):
        return pc.cast(values, pa.int64(), safe=False).fill_null(NO_TIME).to_numpy().view(np.uint64)
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return keys_of(values.cast(pa.string()))
    return keys_of(as_json_text(values.to_pylist()))
