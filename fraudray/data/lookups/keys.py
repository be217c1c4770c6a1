"""A lookup's key in one spelling and as one number, for the table and the transactions alike."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudray.config.specs import Spec
from fraudray.config.specs.lookups import Lookup
from fraudray.data.keys import NO_KEY, ODD, keys_of
from fraudray.data.reading.batch import ColumnError, encoded, is_text
from fraudray.data.reading.identifiers import ignores_case, to_caseless_keys, to_entities


def spelled(parts: Sequence[pa.Array], spec: Spec, lookup: Lookup) -> list[pa.DictionaryArray]:
    """The columns of a key as text, by the rules for an entity's."""
    texts = []
    for values, key, row_key in zip(parts, lookup.key, lookup.row_key, strict=True):
        is_caseless = ignores_case(spec, key) or ignores_case(spec, row_key)
        try:
            coded = encoded(values)
            text = (to_caseless_keys if is_caseless else to_entities)(coded).dictionary
        except ColumnError as error:
            raise ColumnError(f"is looked up by '{key}', which {error}") from None
        if text.null_count and is_text(coded.dictionary.type):  # NA is Namibia
            text = pc.if_else(pc.equal(coded.dictionary, "NA"), "na" if is_caseless else "NA", text)
        texts.append(pa.DictionaryArray.from_arrays(coded.indices, text))
    return texts


def hashed(texts: Sequence[pa.Array], salt: str) -> np.ndarray:
    """Each row's key under a salt, and NO_KEY where a part of it is empty."""
    keys = keys_of(texts[0], salt)
    for part in (keys_of(text, salt) for text in texts[1:]):
        keys = np.where((keys == NO_KEY) | (part == NO_KEY), NO_KEY, keys * ODD + part)
    return keys
