"""A label column under another name than the spec's. Without it, every row of its file would be taken for a fraud."""

import re
from contextlib import suppress
from itertools import islice

import pyarrow as pa

from fraudray.config.specs import Spec, normalize_name
from fraudray.data.reading.batch import ColumnError, decoded
from fraudray.data.reading.numbers import to_labels
from fraudray.data.reading.source import Source
from fraudray.errors import FraudrayError

_A_LABEL = re.compile(r"fraud|label|chargeback|class|target|outcome|status|flag")


def possible_labels(source: Source, spec: Spec) -> list[str]:
    """The columns of a file that are named like a label, other than the spec's status."""
    names = [name for name in source.header if _A_LABEL.search(normalize_name(name))]
    return [name for name in names if normalize_name(name) != normalize_name(spec.label_status or "")]


def refuse_flags(source: Source, spec: Spec, column: str, values: pa.Array) -> None:
    """Refuse a column of `possible_labels` that holds only flags, some of them false."""
    with suppress(ColumnError):
        flags, unlike = to_labels(values)
        if (flags == 0).any() and not unlike.any():
            raise FraudrayError(
                f"Column '{column}' of {source} looks like a label, but the label is '{spec.label or 'label'}'. Write "
                f"'label: {column}' in the spec; for a trained model or its scores, give --set label={column}. Or "
                "rename the column, or drop it if every row is a fraud."
            )


def refuse_other_label(source: Source, spec: Spec) -> None:
    """Refuse a file whose first rows show a label under another name."""
    names = possible_labels(source, spec)
    for batch in islice(source.read(names, range(len(source.group_rows))), 1) if names else ():
        for name in names:
            refuse_flags(source, spec, name, decoded(batch.columns[name]))
