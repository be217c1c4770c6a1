"""What the text formats share: compression, the sample that a file is judged by, and splitting a large file."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import pyarrow as pa

from fraudray.data.reading.formats.base import Source, Split
from fraudray.data.reading.formats.line_splits import byte_ranges, find_lines
from fraudray.data.reading.listed import Listed
from fraudray.data.reading.pruning import UNBOUNDED
from fraudray.errors import FraudrayError

PADDED = "it ends in zero bytes, so it was cut short. Have it delivered again"
CUT_SHORT = "it stops in the middle of a line, so it was cut short. Have it delivered again"
_SAMPLE_BYTES = 1 << 18
_TYPICAL_COMPRESSION = 4
_SUFFIXES = {"gz": "gzip", "bz2": "bz2", "zst": "zstd", "lz4": "lz4"}
_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh\d(1AY|\x17rE)",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "lz4": rb"\x04\x22\x4d\x18",
}
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class TextSample(NamedTuple):
    """The start of a text file, and how the file is encoded and compressed."""

    text: str
    encoding: str
    codec: str | None
    estimated_rows: int  # of the whole file


def sample_text(file: Listed, stream: pa.NativeFile, encoding: str) -> TextSample:
    """Read the start of a file. A byte order mark overrules the encoding that is given."""
    start = stream.read_at(16, 0) if file.size else b""
    by_name = _SUFFIXES.get(file.location.name.rpartition(".")[2].lower()) if start else None
    codec = next((codec for codec, signature in _SIGNATURES.items() if re.match(signature, start)), by_name)
    with pa.input_stream(stream.get_stream(0, stream.size()), compression=codec) as content:
        head = content.read(_SAMPLE_BYTES)
    encoding = next((name for mark, name in _MARKS.items() if head.startswith(mark)), encoding)
    text = head.decode(encoding, errors="replace").removeprefix("\ufeff")
    if "\0" in text.rstrip("\0"):
        raise FraudrayError(
            f"{file} is neither Parquet nor {encoding} text. Save it as one of those, "
            "or name its encoding in the spec (encoding: utf-16-le)."
        )
    if text.endswith("\0"):
        raise FraudrayError(f"Cannot read {file}: {PADDED}.")
    size = file.size * (_TYPICAL_COMPRESSION if codec else 1)
    return TextSample(
        text, encoding, codec, max(size * max(text.count("\n"), 1) // len(text), 1) if text.strip() else 0
    )


@dataclass(frozen=True, kw_only=True)
class TextSource(Source):
    """A file with a record on each line, which may be compressed."""

    encoding: str
    codec: str | None
    lines_before_data: int = 0
    group_starts: tuple[int, ...] = ()  # in bytes, and then the end, once the file is split

    is_text = True

    def open_group(self, file: pa.NativeFile, group: int) -> pa.NativeFile:
        """A group's bytes, decompressed. Closing them leaves the file open."""
        start, stop = self.group_starts[group : group + 2] or (0, self.size)
        return pa.input_stream(file.get_stream(start, stop - start), compression=self.codec)

    def refusal(self, cause: str) -> FraudrayError:
        return FraudrayError(f"Cannot read {self}: {cause}.")

    def wrong_encoding(self) -> FraudrayError:
        return self.refusal(
            f"it is not {self.encoding} text; name its encoding (such as cp1252) in the spec or by init --encoding"
        )

    def split_ranges(self) -> list[tuple[int, int]]:
        is_seekable = not self.codec and codecs.lookup(self.encoding).name == "utf-8"
        return byte_ranges(self.size) if is_seekable else []

    def find_split(self, start: int, stop: int) -> Split | None:
        return find_lines(self, start, stop, self.lines_before_data)

    def split_at(self, results: Sequence[Split | None]) -> Source:
        if not results or None in results:  # one doubtful range leaves the file whole
            return self
        starts, rows = zip(*filter(None, results), strict=True)
        return replace(self, group_starts=(*starts, self.size), group_rows=rows, group_times=(UNBOUNDED,) * len(rows))
