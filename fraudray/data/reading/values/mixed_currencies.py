"""Refusing amounts in several currencies that the spec does not convert."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain

import pyarrow as pa

from fraudray.config.specs import Spec, normalize_name
from fraudray.data.reading.batch import ColumnError, decoded, is_text
from fraudray.data.reading.formats.base import Source
from fraudray.data.reading.values.currencies import (
    CODES,
    can_be_one,
    count_codes,
    count_signs,
    is_currency_column,
    several_currencies,
    usual_signs,
)
from fraudray.data.storage.overlap import overlapped
from fraudray.errors import FraudrayError

_ROWS_SAMPLED = 1000
_MOST_NAMED = 6


def refuse_mixed_currencies(sources: Sequence[Source], spec: Spec) -> None:
    """Refuse files whose amounts have different signs or an evident currency column of several values."""
    if not spec.amount or spec.currency_column:
        return
    filled, amounts = [source for source in sources if any(source.group_rows)], spec.lineage.file_columns([spec.amount])
    one_of_each = {source.header: source for source in filled}.values()
    if any(_signs(source, amounts) for source in one_of_each):
        _refuse_mixed_signs(filled, amounts)
    if spec.currency:
        return
    openings = {source.header: _opening(source, source.header) for source in one_of_each}
    converting = set(map(normalize_name, amounts))
    suspects = {
        header: [
            name
            for name, values in opening.items()
            if normalize_name(name) not in converting and _is_suspect(name, values)
        ]
        for header, opening in openings.items()
    }
    counts = defaultdict[str, Counter[str]](Counter)
    for own in overlapped(lambda source: _codes(source, suspects[source.header]), filled, 8):
        for name, by_code in own.items():
            counts[name].update(by_code)
        _refuse_several(counts)


def _codes(source: Source, columns: Sequence[str]) -> dict[str, Counter[str]]:
    """How many of a file's rows have each value, by column."""
    counts = {name: Counter[str]() for name in columns}
    for raw in source.read(columns, range(len(source.group_rows)), columns) if columns else ():
        for name in columns:
            with suppress(ColumnError):
                counts[name].update(count_codes([raw.columns[name]]))
    return counts


def _opening(source: Source, columns: Sequence[str]) -> dict[str, pa.Array]:
    """The first values of each of the columns that could hold text or codes."""
    names = Counter(map(normalize_name, source.header))
    wanted = [
        name
        for name, kind in zip(source.header, source.types, strict=False)
        if name in columns
        and name
        and names[normalize_name(name)] == 1
        and not (pa.types.is_floating(kind) or pa.types.is_nested(kind))
    ]
    batches = source.read(wanted, range(len(source.group_rows))) if wanted else iter(())
    first = next((raw.columns for raw in batches if raw.size), {})
    return {name: decoded(values[:_ROWS_SAMPLED]) for name, values in first.items()}


def _is_suspect(name: str, values: pa.Array) -> bool:
    with suppress(ColumnError):
        counts = count_codes([values])
        return is_currency_column(name, counts or Counter(["?"]))
    return False


def _refuse_several(counts: dict[str, Counter[str]]) -> None:
    for name, by_code in counts.items():
        if is_currency_column(name, by_code) and (codes := several_currencies(by_code)):
            known = ", ".join([code for code in codes if code in CODES][:_MOST_NAMED])
            raise FraudrayError(
                f"Column '{name}' holds several currencies{f' ({known})' if known else ''}, and amounts in "
                f"different currencies cannot be added. In the spec, set 'currency: {name}' and give each code's "
                "worth under rates. If the amounts are all in one currency already, set 'currency: none'."
            )


def _signs(source: Source, amounts: Sequence[str]) -> list[str]:
    """The usual currency signs in a file's first amounts."""
    text = [source.header[place] for place in source.find(amounts).values() if is_text(source.types[place])]
    return usual_signs(count_signs(values for values in _opening(source, text).values() if is_text(values.type)))


def _refuse_mixed_signs(sources: Sequence[Source], amounts: Sequence[str]) -> None:
    """Refuse files whose amounts have different signs. Reading a file refuses different signs within it."""
    signs = list(dict.fromkeys(chain.from_iterable(_signs(source, amounts) for source in sources)))
    if not can_be_one(signs):
        raise FraudrayError(
            f"Column '{amounts[0]}' mixes currencies ({', '.join(signs)}), and amounts in different currencies cannot "
            "be added. Export a column of currency codes, and set currency and rates in the spec."
        )
