"""Files that were delivered twice. Without an id, their rows cannot be recognised one by one."""

import hashlib
from collections import Counter
from collections.abc import Sequence

from fraudray.data.reading.formats.base import Source, explain_read_errors


def without_copies(sources: Sequence[Source]) -> tuple[list[Source], list[str]]:
    """The first file with each content, and a warning for each of the others."""
    alike = Counter((source.size, source.digest) for source in sources)
    first: dict[object, Source] = {}
    warnings = []
    for source in sources:
        content: object = str(source)
        if alike[source.size, source.digest] > 1 and any(source.group_rows):
            with explain_read_errors(source):
                whole = source.location.read(lambda file: hashlib.file_digest(file, "sha256").digest())
            content = source.digest, whole
        if first.setdefault(content, source) is not source:
            warnings.append(f"Passed over {source}, which is a copy of {first[content]}.")
    return list(first.values()), warnings
