"""The names that a spec cannot give to its own columns and entities, and how names are compared."""

import re
from functools import lru_cache

OUTPUT_COLUMNS = ("source_file", "source_row", "score", "alert", "reasons")
APPLIES = "label_applies"  # the derived column that the key of this name makes
WEIGHT = "weight:"  # likewise. Tables often have a column called weight, which this must not hide.
TAKEN_NAMES = re.compile(r"card|input|known|step_.*")  # with which other features' names begin


@lru_cache(maxsize=1 << 14)
def normalize_name(name: str) -> str:
    """A column's name in the form by which names are compared: without letter case, spaces, `_` and `-`."""
    return re.sub(r"[\s_\-\ufeff]+", "", name).casefold()


def filter_column(aggregate: str) -> str:
    """The derived column that an aggregate's `where` makes."""
    return f"where of {aggregate}"
