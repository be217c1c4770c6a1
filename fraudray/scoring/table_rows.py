"""The rows of `--append-to`'s table, as the scoring tasks stage them."""

from dataclasses import dataclass

import pyarrow as pa

from fraudray.errors import FraudrayError

EVENT_TIME, MODEL_ID, RUN = "event_time", "model_id", "run"  # the columns that it has beside the scores'
TABLE_EXTENSION = "table"
_TIME = pa.timestamp("us", "UTC")


@dataclass(frozen=True)
class TableRows:
    """How the tasks make the table's rows from the scores."""

    model_id: str
    types: dict[str, pa.DataType]  # that the table has already, by names in lower case

    def schema(self, scores: pa.Schema) -> pa.Schema:
        own = [*scores, pa.field(EVENT_TIME, _TIME), pa.field(MODEL_ID, pa.string())]
        return pa.schema({column.name: self.types.get(column.name.lower(), _delta_type(column.type)) for column in own})

    def of(self, scores: pa.Table, times: pa.ChunkedArray | None) -> pa.Table:
        columns = [*scores.columns, pa.nulls(len(scores)) if times is None else times]
        columns.append(pa.repeat(self.model_id, len(scores)))
        schema = self.schema(scores.schema)
        return pa.table([_cast(values, column) for values, column in zip(columns, schema, strict=True)], schema=schema)


def _cast(values: pa.ChunkedArray, column: pa.Field) -> pa.ChunkedArray:
    try:
        return values.cast(column.type, safe=not pa.types.is_timestamp(column.type))  # which loses only nanoseconds
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise FraudrayError(
            f"'{column.name}' is {column.type} in the --append-to table, which these rows' {values.type} values do not "
            "fit. Append to a new table."
        ) from None


def _delta_type(kind: pa.DataType) -> pa.DataType:
    """The nearest type that every reader of Delta tables has."""
    if pa.types.is_unsigned_integer(kind):
        return pa.decimal128(20) if kind == pa.uint64() else pa.int64()
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", "UTC" if kind.tz else None)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.list_(_delta_type(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct({part.name: _delta_type(part.type) for part in kind})
    if pa.types.is_map(kind):
        return pa.map_(_delta_type(kind.key_type), _delta_type(kind.item_type))
    is_plain = pa.types.is_signed_integer(kind) or pa.types.is_decimal128(kind)
    return (
        kind if is_plain or kind in (pa.bool_(), pa.float32(), pa.float64(), pa.date32(), pa.binary()) else pa.string()
    )
