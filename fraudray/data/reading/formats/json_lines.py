"""JSON Lines: one object a line. Values are handed on as the text that the file has, so no number loses a digit."""

import io
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from fraudray.config.specs import Spec, normalize_name
from fraudray.data.reading.batch import RawBatch
from fraudray.data.reading.formats.base import Identity, Source, explain_read_errors
from fraudray.data.reading.formats.text import CUT_SHORT, PADDED, TextSample, TextSource
from fraudray.data.reading.formats.text_stream import REPLACEMENT
from fraudray.data.reading.nested import as_json_text
from fraudray.data.reading.pruning import UNBOUNDED
from fraudray.errors import FraudrayError

_BATCH_ROWS = 1 << 15
_ROWS_A_STEP = 512  # their objects stay in the CPU's cache, which makes reading 2.5 times as fast
_SEARCH_CHARACTERS = 1 << 22
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
_KEY = re.compile(r'"([^"\\]*)"\s*:')
_OBJECT_STARTS = re.compile(r'\s*(\[\s*)?\{\s*("|\})')


def is_json(sample: TextSample) -> bool:
    """Whether a text file is JSON, even if its first line is damaged."""
    return bool(_OBJECT_STARTS.match(sample.text)) or all(map(_parse, sample.text.split("\n", 3)[1:3] or [""]))


@dataclass(frozen=True, kw_only=True)
class JsonLinesSource(TextSource):
    """A file of JSON objects. Its columns are their keys, and a key that a line lacks is null there."""

    @classmethod
    def inspect(cls, identity: Identity, sample: TextSample) -> "JsonLinesSource":
        lines = [line for line in sample.text.split("\n") if line.strip()]
        records = list(filter(None, map(_parse, lines)))
        if not records or sample.text.lstrip().startswith("["):
            raise FraudrayError(
                f"{identity['name']} is JSON, but not JSON Lines. Write one object on each line, with no list around "
                "them."
            )
        keys = tuple(dict.fromkeys(key for record in records for key in record))
        return cls(
            **identity,
            header=keys,
            types=(pa.string(),) * len(keys),
            group_rows=(sample.estimated_rows,),
            group_times=(UNBOUNDED,),
            encoding=sample.encoding,
            codec=sample.codec,
        )

    def with_keys(self, keys: Iterable[str]) -> "JsonLinesSource":
        """This file with further columns, except those that it has under any spelling."""
        known = set(map(normalize_name, self.header + self.unlisted))
        added = tuple(key for key in keys if normalize_name(key) not in known)
        return replace(self, header=self.header + added, types=self.types + (pa.string(),) * len(added))

    def search_keys(self, wanted: Collection[str]) -> list[str]:
        """The keys anywhere in the file that are among the `wanted` normalized names."""

        def search(file: pa.NativeFile) -> list[str]:
            spellings: dict[str, str] = {}
            with self._lines(file, 0) as text:
                while len(spellings) < len(wanted) and (lines := text.readlines(_SEARCH_CHARACTERS)):
                    for key in set(_KEY.findall("".join(lines))):
                        # The pattern also finds the keys of inner objects.
                        if normalize_name(key) in wanted and any(key in (_parse(x) or ()) for x in lines if key in x):
                            spellings[normalize_name(key)] = key
            return sorted(spellings.values())

        with explain_read_errors(self):
            return self.location.read(search)

    def _lines(self, file: pa.NativeFile, group: int) -> io.TextIOWrapper:
        return io.TextIOWrapper(self.open_group(file, group), self.encoding, errors="replace", newline="\n")

    def _read(
        self, file: pa.NativeFile, positions: dict[str, int], groups: Sequence[int], repetitive: Collection[str]
    ) -> Iterator[RawBatch]:
        for group in groups:
            row = sum(self.group_rows[:group])
            with self._lines(file, group) as text:
                filled = (line for line in text if not line.isspace())
                while lines := list(islice(filled, _BATCH_ROWS)):
                    yield self._batch(lines, positions, row)
                    row += len(lines)

    def _batch(self, lines: list[str], positions: dict[str, int], first_row: int) -> RawBatch:
        if not lines[-1].endswith("\n") and _parse(lines[-1]) is None:
            raise self.refusal(PADDED if lines[-1].endswith("\0") else CUT_SHORT)
        steps: dict[str, list[pa.Array]] = {self.header[at]: [] for at in positions.values()}
        is_damaged: list[bool] = []
        for start in range(0, len(lines), _ROWS_A_STEP):
            parsed = list(map(_parse, lines[start : start + _ROWS_A_STEP]))
            is_damaged += [record is None for record in parsed]
            records = [record or {} for record in parsed]
            for key, parts in steps.items():
                parts.append(_as_text([record.get(key) for record in records]))
        columns = {name: pa.concat_arrays(steps[self.header[at]]) for name, at in positions.items()}
        for number in (number for number, line in enumerate(lines) if REPLACEMENT in line):
            if any(REPLACEMENT in str(values[number]) for values in columns.values()):
                raise self.wrong_encoding()
        return RawBatch(columns, first_row, len(lines), np.array(is_damaged))


def share_keys(sources: Sequence[Source], spec: Spec) -> list[Source]:
    """The sources, with each JSON file given the keys that the others have.

    Writers leave out null values, so a file may never name a column. A column that the spec needs and that no file's
    first lines have is searched for.
    """
    files = [source for source in sources if isinstance(source, JsonLinesSource)]
    keys = {normalize_name(key): key for file in files for key in file.header if key not in file.constants}
    needed = [*spec.input_columns, *spec.lineage.file_columns([spec.label] if spec.label and spec.uses_labels else [])]
    missing = {normalize_name(name) for name in needed if not any(file.find([name]) for file in files)}
    for file in files:
        if missing - keys.keys():
            keys |= {normalize_name(key): key for key in file.search_keys(missing - keys.keys())}
    return [source.with_keys(keys.values()) if isinstance(source, JsonLinesSource) else source for source in sources]


def _parse(line: str) -> dict[str, Any] | None:
    """A line's object, or None if it holds anything else."""
    try:
        record = _DECODER.decode(line.removeprefix("\ufeff"))
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None


def _as_text(values: list[Any]) -> pa.Array:
    try:
        return pa.array(values, pa.string())
    except (pa.ArrowException, UnicodeError):  # booleans, inner objects, or half of a surrogate pair
        return as_json_text(values)
