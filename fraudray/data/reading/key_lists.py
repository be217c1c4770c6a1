"""A policy's lists: files with one column of keys, which match a row's as cards and entities match each other."""

import re

import numpy as np
import pyarrow as pa

from fraudray.config.specs import Spec, normalize_name
from fraudray.data.keys import NO_KEY, keys_of
from fraudray.data.reading.batch import ColumnError, decoded
from fraudray.data.reading.identifiers import to_entities
from fraudray.data.reading.listing import list_files
from fraudray.data.reading.rows import fields
from fraudray.data.reading.source import Source, inspect
from fraudray.data.reading.values.whole_column import WholeColumn
from fraudray.data.storage.location import Location
from fraudray.errors import FraudrayError

# No column has such a name: it has no letter, is an e-mail address, has a run of digits, or is hexadecimal.
_LIKE_A_KEY = re.compile(r"[\W\d_]+|.*@.*|.*\d{3}.*|[0-9a-f:.-]{8,}", re.IGNORECASE)
_KEYS_COMPARED = 20


def hashed_keys(spec: Spec, column: str, values: pa.Array, whole: WholeColumn) -> np.ndarray:
    """The hash of each value as a key of `column`, or NO_KEY. A column that the spec does not name is an entity's."""
    for field in fields(spec):
        if normalize_name(field.column) == normalize_name(column) and not field.complaint:  # keys and categories
            return keys_of(field.parse(values, whole)[0])
    return keys_of(to_entities(values))


def read_list(place: Location, spec: Spec, column: str) -> np.ndarray:
    """The sorted hashes of a list's keys, as `column` spells them."""
    hashes = [np.array([NO_KEY])]  # which sorts first, and is cut off below
    for file in list_files(place).files:  # type: ignore[arg-type]
        source = inspect(file, spec.model_copy(update={"columns": ()}))
        name = _key_column(source, column)
        for raw in source.read([name], range(len(source.group_rows))):
            values = raw.columns[name]
            if raw.ragged is not None and raw.ragged.any():
                line = raw.rows[raw.ragged][0] + 1
                raise FraudrayError(f"Key {line:,} of the list {source} has a separator in it. Put it in quotes.")
            if source.is_text and not raw.first_row and _is_a_key(name, values):
                raise FraudrayError(f"The list {source} begins with a key. Put a header, such as '{column}', above it.")
            # A list's keys are all different, so the parsers are spared the search for repeats.
            coded = pa.DictionaryArray.from_arrays(np.arange(raw.size, dtype=np.int32), decoded(values))
            try:
                hashes.append(hashed_keys(spec, column, coded, WholeColumn.of(values)))
            except ColumnError as error:
                raise FraudrayError(f"The list {source} {error}.") from None
    keys = np.sort(np.concatenate(hashes))
    return keys[1:][keys[1:] != keys[:-1]]


def _key_column(source: Source, column: str) -> str:
    """A list's only column, or else the one that is named as the row's is."""
    names = [name for name in source.header if name and name not in source.constants]
    if len(names) == 1:
        return names[0]
    if source.find([column]):
        return column
    raise FraudrayError(f"The list {source} has {len(names)} columns. Keep one, or call that of the keys '{column}'.")


def _is_a_key(header: str, values: pa.Array) -> bool:
    """Whether a header is really the first key, which would be lost: it looks like one, or like those below it."""
    below = decoded(values[:_KEYS_COMPARED]).drop_null().to_pylist()
    shape, *shapes = (re.sub(r"\d+", "#", str(text).strip()) for text in (header, *below))
    return bool(_LIKE_A_KEY.fullmatch(header)) or ("#" in shape and shape in shapes)
