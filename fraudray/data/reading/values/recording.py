"""The formats of the text that `init` and `train` read, which later settle a file that could be read two ways."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa

from fraudray.config.specs import Spec
from fraudray.data.reading.batch import ColumnError, is_text
from fraudray.data.reading.formats.base import Source
from fraudray.data.reading.rows import TRACKED, added_roles
from fraudray.data.reading.values.date_orders import count_dates
from fraudray.data.reading.values.decimal_marks import FORMATS, count_marks
from fraudray.data.reading.values.file_columns import FileColumns
from fraudray.data.reading.values.placeholders import NEVER_ZERO, count_keys
from fraudray.data.reading.values.whole_column import CHUNK_ROWS, WholeColumn

_MOST_FILES = 16


def format_of(column: WholeColumn) -> str | None:
    """The date order or decimal mark that a column of text shows, if any."""
    first = next(iter(column.batches()), pa.nulls(0))[:CHUNK_ROWS]
    if not is_text(first.type):
        return None
    # Only a column that begins with such values is read on, so that ISO times and whole numbers cost nothing.
    opening = WholeColumn.of(first)
    if (dates := opening.found_by(count_dates)).ambiguous or dates.shown:
        shown = column.found_by(count_dates).shown
        return shown[0] if len(shown) == 1 else None
    if (marks := opening.found_by(count_marks)).unclear or marks.shown:
        return FORMATS.get(column.found_by(count_marks).shown or "")
    return None


def _key_format_of(column: WholeColumn) -> str | None:
    """NEVER_ZERO, or empty text if 0 would fit the keys. None if there is no key to judge by."""
    keys = column.found_by(count_keys)
    return None if not keys.count else "" if keys.fits_zero else NEVER_ZERO


def with_recorded_formats(spec: Spec, sources: Sequence[Source]) -> Spec:
    """The spec with `recorded_formats` for what some of the files show. Where they disagree, a column has none."""
    parsed = [spec.time, spec.amount, spec.birth_date, spec.version, *spec.numeric, *spec.tracked]
    parsed += [*(spec.home_location or ()), *(spec.merchant_location or ())]
    parsed += added_roles(spec, TRACKED).values()
    named = [name for name in parsed if name and not spec.lineage.lookups_behind([name])]
    filled = [source for source in sources if any(source.group_rows)]
    keys = [key for key in (spec.card, *spec.entities.values()) if key]
    keys = [key for key in keys if not (spec.lineage.derived(key) or spec.lineage.looked_up(key))]
    seen = defaultdict(set)
    for source in filled[:: len(filled) // _MOST_FILES + 1]:
        places = source.find(spec.lineage.file_columns(named))
        text = [name for name, position in places.items() if is_text(source.types[position])]
        # The file's own columns, apart from any derived one that has the same name.
        own = FileColumns(source, spec.model_copy(update={"derive": {}}), [*text, *keys])
        file = FileColumns(source, spec, named)
        columns = {name: file.whole(name) for name in named if spec.lineage.derived(name)}
        for name, column in (columns | {name: own.whole(name) for name in text}).items():
            with suppress(ColumnError):  # reading the rows will say what is wrong
                seen[name].add(format_of(column))
        for name in keys:
            with suppress(ColumnError):
                seen[name].add(_key_format_of(own.whole(name)))
    recorded: dict[str, str | None] = dict(spec.recorded_formats)
    for name, forms in seen.items():
        if forms := forms - {None}:
            recorded[name] = forms.pop() if len(forms) == 1 else None
    formats = {name: form for name, form in sorted(recorded.items()) if form}
    return Spec.model_validate(spec.model_dump() | {"recorded_formats": formats})
