"""Delta's deletion vectors, as its protocol describes them.

`deltalake` decodes only a whole table's vectors at once, and fetches them itself. Here each is read when its file is.
"""

import base64
import string
import struct
import zlib
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote
from uuid import UUID

import numpy as np
from pyroaring import BitMap64

from fraudray.data.reading.tables.snapshot import NO_ROWS, locate
from fraudray.data.storage.location import Location

_MAGIC = struct.pack("<I", 1681511377)
_UUID_CHARACTERS = 20
# Python has Z85 only from 3.13. It is Base85 with the alphabet in another order.
_Z85_TO_BASE85 = str.maketrans(
    string.digits + string.ascii_lowercase + string.ascii_uppercase + ".-:+=^!/*?&<>()[]{}@%$#",
    string.digits + string.ascii_uppercase + string.ascii_lowercase + "!#$%&()*+-;<=>?@^_`{|}~",
)


def deleted_rows(root: Location, vector: Mapping[str, Any] | None) -> np.ndarray:
    """The positions of the records that a data file's deletion vector marks. Raises OSError if it is damaged."""
    if vector is None:
        return NO_ROWS
    text, size = vector["pathOrInlineDv"], vector["sizeInBytes"]
    if vector["storageType"] == "i":
        bitmap = _decode(text)[:size]
    else:
        file = _file_by_uuid(root, text) if vector["storageType"] == "u" else locate(root, unquote(text))
        framed = file.read(lambda stream: stream.read_at(size + 8, vector["offset"] or 1))
        bitmap = framed[4:-4]
        if framed != struct.pack(">I", size) + bitmap + struct.pack(">I", zlib.crc32(bitmap)):
            raise OSError("its deletion vector fails its checksum")
    rows = BitMap64.deserialize(bitmap[len(_MAGIC) :]) if bitmap.startswith(_MAGIC) else BitMap64()
    if len(rows) != vector["cardinality"]:
        raise OSError("its deletion vector does not hold the rows that the table's log counts")
    return np.asarray(rows.to_array(), np.int64)


def _file_by_uuid(root: Location, text: str) -> Location:
    folder = text[:-_UUID_CHARACTERS]
    return (root / folder if folder else root) / f"deletion_vector_{UUID(bytes=_decode(text[len(folder) :]))}.bin"


def _decode(z85: str) -> bytes:
    return base64.b85decode(z85.translate(_Z85_TO_BASE85))
