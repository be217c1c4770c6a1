"""CSV and other delimited text: its records as text."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from fraudray.config.specs import Spec
from fraudray.data.reading.batch import RawBatch, has_byte
from fraudray.data.reading.file_names import is_part
from fraudray.data.reading.formats.base import Identity
from fraudray.data.reading.formats.csv_layout import CsvLayout, find_layout
from fraudray.data.reading.formats.text import CUT_SHORT, PADDED, TextSample, TextSource
from fraudray.data.reading.formats.text_stream import REPLACEMENT, TextStream
from fraudray.data.reading.pruning import UNBOUNDED

_BLOCK_BYTES = 16 << 20
_OPEN_QUOTE = "a quote is never closed, so that several lines read as one"
_NULL = "\\N"
_NO_LINES = CsvLayout((), ",", 0, None)


class _SkippedLine(NamedTuple):
    """A line that Arrow left out for its number of fields."""

    position: int  # among the non-empty lines
    is_blank: bool
    repaired: list[str] | None


@dataclass(frozen=True, kw_only=True)
class CsvSource(TextSource):
    """A file of delimited text."""

    layout: CsvLayout

    @classmethod
    def inspect(cls, identity: Identity, sample: TextSample, spec: Spec | None) -> "CsvSource":
        name = identity["location"].name
        if is_part(name) and not sample.estimated_rows:
            layout = _NO_LINES
        else:
            layout = find_layout(identity["name"], sample.text, spec, is_spark=name.startswith("part-"))
        return cls(
            **identity,
            header=layout.names,
            types=(pa.string(),) * len(layout.names),
            group_rows=(sample.estimated_rows,),
            group_times=(UNBOUNDED,),
            encoding=sample.encoding,
            codec=sample.codec,
            lines_before_data=layout.lines_before_data,
            layout=layout,
        )

    def _read(
        self, file: pa.NativeFile, positions: dict[str, int], groups: Sequence[int], repetitive: Collection[str]
    ) -> Iterator[RawBatch]:
        # Group by group, so that the batches, in which spellings are judged, do not depend on the tasks.
        for group in groups:
            rows = 0
            for batch in _read_group(self, file, positions, group):
                rows += batch.size
                yield batch
            if self.group_starts and rows != self.group_rows[group]:
                raise self.refusal(f"it changed during the run, or {_OPEN_QUOTE}")


def _read_group(source: CsvSource, file: pa.NativeFile, positions: dict[str, int], group: int) -> Iterator[RawBatch]:
    """One group's records, in file order. Blank lines are not records; ragged ones are, with every value null."""
    stream, layout = source.open_group(file, group), source.layout
    if source.group_starts:
        source = replace(source, lines_before_data=0)
    skipped: list[_SkippedLine] = []
    # A whole record inside one value: a stray quote is swallowing the lines after it.
    swallowed = rf"\n([^\n{layout.delimiter}]*[{layout.delimiter}]){{{min(max(len(layout.names) - 1, 2), 200)}}}"

    def on_ragged(line: arrow_csv.InvalidRow) -> str:
        position = line.number - source.lines_before_data - 1
        skipped.append(_SkippedLine(position, not line.text.strip(" \t,;|\x01\x1a"), layout.repair(line.text)))
        return "error" if re.search(swallowed, line.text) else "skip"

    lines_seen, records_seen, ends_ragged = 0, sum(source.group_rows[:group]), False
    text = TextStream(stream, source.encoding, layout.escapes)
    try:
        with stream:
            for batch in _then_nothing(_open(text, source, positions.values(), on_ragged)):
                text.raise_failure()
                if any(_holds(column, swallowed) for column in batch.columns):
                    raise source.refusal(_OPEN_QUOTE)
                if text.has_replaced and any(_is_garbled(batch[at]) for at in positions.values()):
                    raise source.wrong_encoding()
                table, ragged, lines = _restore_ragged(batch, skipped, lines_seen)
                columns = {name: table[at] for name, at in positions.items()}
                if text.has_backslash:
                    columns = {name: pc.if_else(pc.equal(own, _NULL), None, own) for name, own in columns.items()}
                for stray in table.columns[len(layout.names) - layout.strays :]:
                    ragged |= stray.is_valid().to_numpy(False)
                yield RawBatch(columns, records_seen, len(table), ragged)
                lines_seen += lines
                records_seen += len(table)
                ends_ragged = ragged[-1] if len(ragged) else ends_ragged
    except pa.ArrowInvalid as error:
        text.raise_failure()
        if "Empty CSV" in str(error) or "Could not skip initial" in str(error):
            return  # a header and nothing else
        if text.last_character == "\0":
            raise source.refusal(PADDED) from None
        # Arrow's own message quotes the line, which may hold a card number.
        raise source.refusal(f"{_OPEN_QUOTE}, or a line is over the limit of {_BLOCK_BYTES >> 20} MiB") from None
    if text.last_character == "\0":
        raise source.refusal(PADDED)
    if ends_ragged and text.last_character not in "\r\n":
        raise source.refusal(CUT_SHORT)


def _open(
    stream: TextStream, source: CsvSource, wanted: Collection[int], on_ragged: Callable[[Any], str]
) -> arrow_csv.CSVStreamingReader:
    """Arrow's CSV reader. Unwanted columns stay bytes, unchecked: they only tell a blank row from a sparse one."""
    layout = source.layout
    types = {str(at): pa.string() if at in wanted else pa.binary() for at in range(len(layout.names))}
    return arrow_csv.open_csv(
        stream,
        arrow_csv.ReadOptions(
            use_threads=False,  # else ragged lines are not numbered
            block_size=_BLOCK_BYTES,
            skip_rows=source.lines_before_data,
            column_names=list(types),
        ),
        arrow_csv.ParseOptions(
            delimiter=layout.delimiter,
            quote_char='"' if layout.escapes else False,
            newlines_in_values=True,
            invalid_row_handler=on_ragged,
        ),
        arrow_csv.ConvertOptions(column_types=types, strings_can_be_null=True, null_values=[""]),
    )


def _holds(column: pa.Array, lines: str) -> bool:
    return has_byte(column, "\n") and bool(pc.any(pc.match_substring_regex(column, lines)).as_py())


def _is_garbled(column: pa.Array) -> bool:
    return bool(pc.any(pc.match_substring(column, REPLACEMENT)).as_py())


def _then_nothing(batches: arrow_csv.CSVStreamingReader) -> Iterator[pa.RecordBatch]:
    """The batches and one empty batch more, to carry ragged lines that come after the last whole one."""
    yield from batches
    yield pa.RecordBatch.from_pylist([], batches.schema)


def _restore_ragged(
    batch: pa.RecordBatch, skipped: list[_SkippedLine], start: int
) -> tuple[pa.RecordBatch, np.ndarray, int]:
    """Put skipped lines back in their places and drop blank ones; also count the lines that this covers."""
    taken = 0
    while taken < len(skipped) and skipped[taken].position <= start + batch.num_rows + taken:
        taken += 1
    lines = batch.num_rows + taken
    ragged, keep = np.zeros(lines, bool), np.zeros(lines, bool)
    if taken:
        order = np.full(lines, -1)
        repaired: list[dict[str, str | None]] = []
        for line in skipped[:taken]:
            at = line.position - start
            ragged[at], keep[at] = line.repaired is None, not line.is_blank
            if line.repaired:
                order[at] = batch.num_rows + len(repaired)
                repaired.append({str(number): cell or None for number, cell in enumerate(line.repaired)})
        order[(order < 0) & ~ragged] = np.arange(batch.num_rows)
        batch = pa.concat_batches([batch, pa.RecordBatch.from_pylist(repaired, batch.schema)])
        batch = batch.take(pa.array(order, mask=ragged))
        del skipped[:taken]
    for column in batch.columns:
        if not keep.all():
            keep |= pc.match_substring_regex(column, r"\S").fill_null(False).to_numpy(False)
    return (batch if keep.all() else batch.filter(keep)), ragged[keep], lines
