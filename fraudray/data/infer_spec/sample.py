"""A sample of an unknown table, from across its files and rows."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import ValidationError

from fraudray.config.specs import Spec
from fraudray.data.infer_spec.profile import Column
from fraudray.data.reading.batch import decoded
from fraudray.data.reading.listed import Listed
from fraudray.data.reading.source import Source, inspect_all
from fraudray.data.reading.values.empty_dates import without_empty_dates, without_zero_dates
from fraudray.data.reading.values.whole_column import WholeColumn
from fraudray.errors import FraudrayError

SAMPLE_ROWS = 200_000
_SAMPLE_CELLS = 10_000_000
_MOST_CELLS_READ = 100_000_000
_USUAL_NAMES = tuple(
    prefix + name
    for prefix in ("", "transaction", "txn", "tx", "order", "purchase", "user", "customer", "card", "merchant")
    for name in ("id", "amount", "amt", "time", "date", "timestamp")
)
# A number, a date, a card number or an e-mail address.
_VALUE_NOT_NAME = re.compile(r"\W*\d[\d\W]*([Ee]\+?\d+)?|\d{4}-\d\d-\d\d.*|.*\d{12}.*|\S+@\S+\.\S+")


def inspect_unknown(files: Sequence[Listed], encoding: str | None) -> list[Source]:
    """The files as sources. A CSV file's header is the line with most of the names that such tables tend to have."""
    try:
        usual = Spec(numeric=_USUAL_NAMES, encoding=encoding or "utf-8")
    except ValidationError:
        raise FraudrayError(f"--encoding '{encoding}' is not an encoding such as utf-8 or cp1252.") from None
    return inspect_all(files, usual)


def sample_columns(sources: Sequence[Source], most_pieces: int = 40) -> list[Column]:
    """A sample of each column, from up to `most_pieces` row groups of the files that have the first one's columns."""
    filled = [source for source in sources if any(source.group_rows)]
    if filled:
        _require_header(filled[0])
    header = filled[0].header if filled else ()
    names = [name for name in header if name and header.count(name) == 1]
    alike = [source for source in filled if len(source.find(names)) == len(names)]
    pieces = [(source, group) for source in alike for group, rows in enumerate(source.group_rows) if rows]
    pieces = pieces[:: len(pieces) // most_pieces + 1]
    width = max(len(names), 1)
    reach = _MOST_CELLS_READ // width // max(len(pieces), 1)  # the rows read of each piece
    reached = sum(min(source.group_rows[group], reach) for source, group in pieces)
    # By chance and not from the top, since a file may be sorted by customer or by label.
    chance, random = min(SAMPLE_ROWS, _SAMPLE_CELLS // width) / max(reached, 1), np.random.default_rng(0)
    chunks: dict[str, list[pa.Array]] = {name: [] for name in names}
    size = 0
    for source, group in pieces:
        seen = 0
        for batch in source.read(names, [group]):
            chosen = np.flatnonzero(random.random(batch.size) < chance)
            for name in names:
                chunks[name].append(decoded(batch.columns[name]).take(chosen))
            size, seen = size + len(chosen), seen + batch.size
            if seen >= reach:
                break
    if not size or not names:
        raise FraudrayError(f"{sources[0] if sources else 'The data'} holds no rows to propose a spec from.")
    share = min(size / sum(sum(source.group_rows) for source in alike), 1)
    columns = {name: without_empty_dates(_joined(parts)) for name, parts in chunks.items()}
    return [
        Column(name, without_zero_dates(values, name, WholeColumn.of(values)), share)
        for name, values in columns.items()
    ]


def repeated_names(sources: Sequence[Source]) -> list[str]:
    """A sentence for each name that several columns of the sampled file have. No spec can name such a column."""
    header = next((source.header for source in sources if any(source.group_rows)), ())
    return [
        f"{count} columns are named '{name}', so all of them were left out. To use them, give each its own name."
        for name, count in Counter(filter(None, header)).items()
        if count > 1 and not _VALUE_NOT_NAME.fullmatch(name)
    ]


def _require_header(source: Source) -> None:
    """Refuse a text file whose first line is a record, since names are printed. pandas' 0, 1, 2 are names."""
    values = [name for name in source.header if _VALUE_NOT_NAME.fullmatch(name)]
    is_numbered = len(values) > 2 and values == [str(number) for number in range(len(values))]
    if source.is_text and values and not is_numbered:
        raise FraudrayError(
            f"{source} seems to have no header: its first line holds numbers or dates. "
            "Begin it with a line that names each column in words, or write the spec by hand, with its key 'columns'."
        )


def _joined(parts: list[pa.Array]) -> pa.Array:
    """One column from several files. Where its types differ, it is text, or a struct of the fields that all have."""
    if len({part.type for part in parts}) == 1:
        return pa.concat_arrays(parts)
    if all(pa.types.is_struct(part.type) for part in parts):
        names = [name for name in parts[0].type.names if all(name in part.type.names for part in parts)]
        if fields := [_joined([pc.struct_field(part, [name]) for part in parts]) for name in names]:
            return pa.StructArray.from_arrays(fields, names)
    with suppress(pa.ArrowException):
        return pa.concat_arrays([part.cast(pa.string()) for part in parts])
    return pa.nulls(sum(map(len, parts)))
