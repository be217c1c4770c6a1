"""What a file reader hands on, and the helpers that every column parser shares."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_MISSING_WORDS = pa.array(["", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "<na>", "\\n", "-", "?"])
_LONGEST_MISSING_WORD = 4


@dataclass(frozen=True)
class RawBatch:
    """Records in the order and form that the file has them, under the spec's column names."""

    columns: dict[str, pa.Array]
    first_row: int
    size: int
    ragged: np.ndarray | None = None  # a mask of the records with the wrong number of fields
    places: np.ndarray | None = None  # in the file, where deleted records lie between these

    @property
    def rows(self) -> np.ndarray:
        """Each record's place in its file."""
        return np.arange(self.first_row, self.first_row + self.size) if self.places is None else self.places


class ColumnError(Exception):
    """A whole column is ambiguous or ruined. The caller adds the file and the column's name."""


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def decoded(values: pa.Array) -> pa.Array:
    """The values without dictionary encoding or an extension type."""
    return _unwrapped(values.dictionary_decode() if pa.types.is_dictionary(values.type) else values)


def encoded(values: pa.Array) -> pa.DictionaryArray:
    """The values dictionary-encoded, so that each different one is parsed once."""
    values = values.cast(pa.string()) if pa.types.is_null(values.type) else _unwrapped(values)
    try:
        return values.dictionary_encode()
    except pa.ArrowNotImplementedError:
        raise ColumnError(f"holds {values.type}, not text or numbers") from None


def _unwrapped(values: pa.Array) -> pa.Array:
    """An extension type as what it stores, and a UUID as a CSV file would spell it."""
    if not isinstance(values.type, pa.BaseExtensionType):
        return values
    if values.type != pa.uuid():
        return values.storage
    stored = values.storage.buffers()[1].slice(values.offset * 16, len(values) * 16)
    digits = np.frombuffer(stored.hex().lower(), np.uint8).reshape(-1, 32)
    spelled = np.ascontiguousarray(np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1)).view("S36").ravel()
    return pa.array(spelled, mask=values.is_null().to_numpy(False)).cast(pa.string())


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    """A mask of the values that match a regular expression as a whole."""
    return pc.match_substring_regex(text, f"^(?:{pattern})$").fill_null(False).to_numpy(False)


def has_byte(text: pa.Array, character: str) -> bool:
    """Whether a character may occur in the text. It is far quicker than a regular expression."""
    return bool(np.any(np.frombuffer(text.buffers()[2] or b"", np.uint8) == ord(character)))


def text_bytes(text: pa.StringArray) -> tuple[np.ndarray, np.ndarray]:
    """Where each value starts and the last one ends, and the bytes. Read-only, so compiled code has one signature."""
    _, offsets, content = (memoryview(buffer or b"").toreadonly() for buffer in text.buffers())
    return np.frombuffer(offsets, np.int32)[text.offset :][: len(text) + 1], np.frombuffer(content, np.uint8)


def outer_bytes(text: pa.StringArray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each value's length, first byte and last byte. They spare most columns a regular expression."""
    edges, content = text_bytes(text)
    if not len(content):
        return (np.zeros(len(text), np.uint8),) * 3
    return np.diff(edges), content.take(edges[:-1], mode="clip"), content.take(edges[1:] - 1, mode="clip")


def trimmed(text: pa.StringArray) -> pa.Array:
    """The text without white space around its values."""
    sizes, *ends = outer_bytes(text)
    may_be_spaces = any(np.any(((end <= ord(" ")) | (end > ord("~"))) & (sizes > 0)) for end in ends)
    return pc.utf8_trim_whitespace(text) if may_be_spaces else text


def clean_text(text: pa.Array) -> pa.Array:
    """The text trimmed, and null where it is a word for "no value"."""
    text = trimmed(text.cast(pa.string()))
    if (pc.min(pc.binary_length(text)).as_py() or 0) > _LONGEST_MISSING_WORD:
        return text
    return pc.if_else(pc.is_in(pc.utf8_lower(text), _MISSING_WORDS), None, text)
