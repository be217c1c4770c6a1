"""The columns that have no role: which become features, and why the others do not."""

import numpy as np
import pyarrow as pa

from fraudray.data.infer_spec.dates import readings_of
from fraudray.data.infer_spec.draft import Draft, quoted, sql_name
from fraudray.data.infer_spec.kinds import is_numbered
from fraudray.data.infer_spec.leaks import gives_away, gives_away_beside, is_known_afterwards
from fraudray.data.infer_spec.privacy import is_personal
from fraudray.data.infer_spec.profile import Column
from fraudray.data.reading.values.card_numbers import LONG_NUMBER

_LEAK = "GIVES THE LABEL AWAY: {} almost decides the label. Is it known before the payment is scored?"
_IDENTIFIER = r"id|reference|token|hash|fingerprint|^index$|unnamed|(card|account|customer) number"
_CODE = r"code|type|mcc|id|bin|iin|category|country|mode"
_QUANTITY = r"amount|balance|limit|seconds|duration|count|distance"
_MOST_CATEGORIES = 1000
_MOST_IDS_AS_CATEGORIES = 200


def leave_out_leaks(draft: Draft) -> None:
    amount = draft.roles.get("amount")
    for column in list(draft.free):
        is_leak = gives_away(column, draft.labels)
        if is_leak or (amount and gives_away_beside(amount, column, draft.labels)):
            draft.leave_out(column, _LEAK.format("it alone" if is_leak else "with the amount, it"))
            draft.warnings.append(f"Column '{column.name}' gives the label away.")
        elif is_known_afterwards(column):
            draft.leave_out(column, "by its name or values, it may be known only after the payment")


def choose_features(draft: Draft) -> None:
    """Name the category, and list every other column as a feature or as left out."""
    for column in list(draft.free):
        if why := _why_not(column, draft.times):
            draft.leave_out(column, why)
    named = [column for name in ("mcc", "merchant category", "category") for column in draft.free if column.says(name)]
    if named := [
        column for column in dict.fromkeys(named) if column.distinct <= _MOST_CATEGORIES and not column.is_flag
    ]:
        draft.assign("category", named[0], "a feature that is also compared with the card's habits", named)
    parsed = [column for role, column in draft.roles.items() if role not in ("id", "card", "merchant", "category")]
    for column in draft.free:
        if not _is_measure(column):
            draft.add("categorical", f"- {quoted(column.name)}")
            continue
        if column.not_numbers:
            _guard(draft, column)
        draft.add("numeric", f"- {quoted(column.name)}")
        parsed.append(column)
    _record_formats(draft, parsed)


def _guard(draft: Draft, column: Column) -> None:
    """A word among numbers would reject its row. Plain numbers can be read so that it counts as missing instead."""
    if column.looks_like(r"-?\d+(\.\d+)?", 0.9):
        sql = f"TRY_CAST({sql_name(column.name)} AS DOUBLE)"
        draft.convert(column, sql, "a few of its values are not numbers", pa.array(column.numbers))


def _record_formats(draft: Draft, columns: list[Column]) -> None:
    if unclear := [column.name for column in columns if column.is_numeric and not column.decimal]:
        draft.need("decimal", "','", f"the mark in {quoted(unclear[0])} could be for decimals or thousands")
    for column in columns:
        if form := column.notable_format:
            draft.add("recorded_formats", f"{quoted(column.name)}: {form}")


def _is_measure(column: Column) -> bool:
    is_code = column.says(_CODE) and column.is_whole and not column.is_flag and not is_numbered(column)
    is_code = is_code and not column.says("count|number of|per")
    return column.is_numeric and not (is_code and _fits_a_category(column)) and not column.currencies


def _fits_a_category(column: Column) -> bool:
    """Whether the values that a model would tell apart cover most rows."""
    common = column.counts[:_MOST_CATEGORIES]
    return column.distinct <= _MOST_CATEGORIES or bool(common[common >= 5].sum() >= column.filled * 0.7)


def _why_not(column: Column, times: np.ndarray | None) -> str | None:
    is_measurement = column.is_numeric and not column.is_whole
    if is_personal(column):
        return "personal data"
    if not is_measurement and not column.is_unique and column.looks_like(f".*({LONG_NUMBER}).*", 0.5):
        return "holds long numbers, which may be cards"
    if column.distinct < 2 and column.filled == len(column.values):
        return "always the same"
    if readings_of(column) or column.looks_like(r"\d\d?:\d\d.*") or _follows(column, times):
        return "a date, or a counter that grows with time"
    is_code = column.says("id") and not column.is_unique and column.distinct <= _MOST_IDS_AS_CATEGORIES
    is_named = column.says(_IDENTIFIER) and not is_numbered(column) and not is_code
    is_quantity = column.is_numeric and (column.says(_QUANTITY) or is_numbered(column))
    if is_named or (column.is_unique and not is_measurement and not is_quantity and column.filled > 100):
        return "an identifier"
    if not column.is_numeric and not _fits_a_category(column):
        return "too many different values for a category"
    return None


def _follows(column: Column, times: np.ndarray | None) -> bool:
    """Whether a column's values to come will lie beyond all that a model was trained on."""
    if times is None or not column.is_numeric:
        return False
    if column.says("year|month|week") and column.says_only("year|month|week|transaction|order|purchase"):
        return True
    known = np.isfinite(column.numbers) & np.isfinite(times)
    if column.distinct < 5 or known.sum() <= 10:
        return False
    with np.errstate(all="ignore"):
        return bool(abs(np.corrcoef(column.numbers[known], times[known])[0, 1]) > 0.99)
