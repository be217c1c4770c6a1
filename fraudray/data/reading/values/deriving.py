"""Computing a derived column for a batch of rows, in DuckDB."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations, islice, product
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudray.config.specs.expressions import connect
from fraudray.data.reading.batch import ColumnError
from fraudray.data.reading.values.operands import SQL_TYPES

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_MOST_TYPINGS = 1000


@cache
def _database(zone: str) -> "DuckDBPyConnection":
    database = connect()
    # Both would otherwise follow the machine's settings.
    database.execute(f"SET GLOBAL TimeZone = '{zone}'; SET GLOBAL Calendar = 'gregorian'")
    database.execute("SET lock_configuration = true")
    return database


@cache
def bind(sql: str, preferred: tuple[str, ...], zone: str) -> tuple[tuple[str, ...], str]:
    """The types of an expression's operands that are nearest to the `preferred` ones and make sense, and its query.

    So `substr(card, 1, 6)` takes a number's text. An operand whose type is not one of SQL_TYPES keeps it.
    """
    import duckdb

    complaint = ""
    with _database(zone).cursor() as cursor:
        for types in islice(_typings(preferred), _MOST_TYPINGS):
            operands = "".join(f", NULL::{kind} AS c{place}" for place, kind in enumerate(types))
            try:
                [result] = cursor.sql(f"SELECT {sql} FROM (SELECT 0 AS row{operands})").types
            except duckdb.Error as error:
                complaint = complaint or str(error).splitlines()[0].rstrip(".")  # it has seen no row
                continue
            value = f"epoch({sql}) / 86400" if str(result) == "INTERVAL" else sql
            # A struct tells a failure, which makes it null, from a null result.
            return types, f"SELECT TRY(struct_pack(value := {value})) AS result FROM operands"
    raise ColumnError(f"cannot be derived from this file's columns ({complaint})")


def _typings(preferred: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """The preferred types, and then those that differ from them in more and more places."""
    yield preferred
    for old, new in (("DOUBLE", "BIGINT"), ("DOUBLE", "VARCHAR")):
        if preferred.count(old) > 2:  # as for make_timestamp, which the search would not reach
            yield tuple(new if kind == old else kind for kind in preferred)
    free = [place for place, kind in enumerate(preferred) if kind in SQL_TYPES]
    for count in range(1, len(free) + 1):
        for places in combinations(free, count):
            for kinds in product(*([kind for kind in SQL_TYPES if kind != preferred[place]] for place in places)):
                changed = dict(zip(places, kinds, strict=True))
                yield tuple(changed.get(place, kind) for place, kind in enumerate(preferred))


def nested_type(values: pa.Array, zone: str) -> str:
    """The SQL type of a column of structs or lists."""
    with _database(zone).cursor() as cursor:
        return str(cursor.from_arrow(pa.table({"values": values[:0]})).types[0])


def evaluate(query: str, operands: Sequence[pa.Array], size: int, zone: str) -> tuple[pa.Array, np.ndarray]:
    """The result of a query from `bind` for each row, and a mask of the rows on which it fails."""
    import duckdb

    def results(rows: pa.Table) -> list[pa.Array]:
        cursor.register("operands", rows)
        try:
            return list(cursor.sql(query).to_arrow_table()["result"].chunks)
        except duckdb.OutOfMemoryException:
            raise MemoryError from None
        except duckdb.Error:  # TRY lets a few through, such as an unknown time zone. Their messages quote the row.
            if len(rows) > 1:
                return results(rows[: len(rows) // 2]) + results(rows[len(rows) // 2 :])
            return [pa.nulls(len(rows), cursor.sql(query).limit(0).to_arrow_table()["result"].type)]

    table = pa.table({"row": np.arange(size)} | {f"c{place}": values for place, values in enumerate(operands)})
    with _database(zone).cursor() as cursor:
        result = pa.concat_arrays(results(table))
    return pc.struct_field(result, "value"), result.is_null().to_numpy(False)
