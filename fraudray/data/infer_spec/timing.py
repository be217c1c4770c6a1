"""When each transaction happened, and how old its account was by then."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudray import clock
from fraudray.data.infer_spec.dates import period_of, readings_of
from fraudray.data.infer_spec.draft import Draft, quoted, sql_name
from fraudray.data.infer_spec.leaks import is_known_afterwards
from fraudray.data.infer_spec.profile import Column
from fraudray.data.reading.zones import states_offset

_EVENT = r"transaction|purchased?|order(ed)?|auth\w*|payment|paid|event|charged?|sale|checkout|occurred"
TIME_WORDS = r"time|date|at|on|creat(ed|ion)|utc|gmt|local|unix|epoch|ms|of"
BEGINNING = r"signup|signed up|regist\w+|join(ed)?|open(ed|ing)?|since|first|issued?|enrol\w+|customer|account|card"
_OTHER_EVENT = (
    rf"{BEGINNING}|last|prev(ious)?|prior|login|device|merchant|ship\w*|deliver\w*|post(ed|ing)?|book(ed|ing)"
    r"|ingest\w*|load(ed)?|insert(ed)?|export(ed)?|batch|etl|due|next"
)
BIRTH_OR_EXPIRY = r"dob|birth\w*|born|exp|expir\w+"
_CLOCK = r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AaPp][Mm])?"
_UNITS = {"ms|millis(econds)?": "ms", "sec(ond)?s": "s", "min(ute)?s": "m", "hours": "h", "days?": "d"}
_ZONE_NAME = "tz|timezone|zone|offset"
_OF_THE_TIME = rf"{_ZONE_NAME}|{_EVENT}|time|local|utc|name|id"  # and not the zone of a device or a home
_ZONE = r"(Africa|America|Antarctica|Asia|Atlantic|Australia|Europe|Indian|Pacific|Etc|US)/[\w/+-]+|UTC"
_OFFSET = r"(UTC|GMT)?[+-]\d\d:?\d\d|Z"
_CLEARLY_SHORTER = 5


def choose_time(draft: Draft) -> None:
    """Name the time: a column of dates, several columns that hold its parts, or a number that counts from a start."""
    _convert_spreadsheet_dates(draft)
    possible = [
        column
        for column in draft.free
        if column.filled >= len(column.values) * 0.9 and not column.says(BIRTH_OR_EXPIRY)
    ]
    dated = sorted((column for column in possible if readings_of(column)), key=_rank)
    own = [column for column in dated if not _is_of_another_event(column)]
    if own:
        _use_dates(draft, own[0], dated[1:])
    elif sql := _date_from_parts(draft):
        _use_parts(draft, sql, dated)
    elif counters := [column for column in possible if _is_counter(column)]:
        _use_counter(draft, counters[0], dated + counters[1:])
    elif doubtful := [column for column in dated if not is_known_afterwards(column)]:
        _use_dates(draft, doubtful[0], doubtful[1:])
        draft.warnings.append(f"Check that '{doubtful[0].name}' is when the transaction happened. No name says so.")
    else:
        draft.suggest("time", "?", "not found; without it, no past is used and validation rows are drawn at random")
        return
    draft.suggest("timezone", "UTC", "the zone of hours and days, and of timestamps that name none")
    _apply_zone_column(draft)


def _apply_zone_column(draft: Draft) -> None:
    """Read local times in the zone that another column gives, by its name or as an offset."""
    time = draft.roles["time"]
    is_naive = not getattr(time.values.type, "tz", None) and not states_offset(pc.utf8_upper(time.text)).any()
    zones = [column for column in draft.free if column.says(_ZONE_NAME) and column.looks_like(f"{_ZONE}|{_OFFSET}")]
    if not zones or not is_naive or time.is_numeric or time.says("utc|gmt"):
        return
    zone = min(zones, key=lambda column: (not column.is_full, not column.says_only(_OF_THE_TIME)))
    if zone.distinct == 1 and zone.looks_like(_ZONE) and zone.says_only(_OF_THE_TIME):
        draft.set("timezone", quoted(zone.text.drop_null()[0].as_py()), f"as {quoted(zone.name)} has it on every row")
        draft.take(zone)
        return
    local, zone_sql = f"CAST({sql_name(time.name)} AS TIMESTAMP)", sql_name(zone.name)
    if zone.looks_like(_ZONE):
        sql = f"timezone({zone_sql}, {local})"
    else:
        offset = f"regexp_replace(CAST({zone_sql} AS VARCHAR), '^(UTC|GMT)', '')"
        sql = f"CAST(CAST({local} AS VARCHAR) || {offset} AS TIMESTAMPTZ)"
    if not (zone.is_full and (zone.says_only(_OF_THE_TIME) or time.says("local"))):
        draft.warnings.append(
            f"If '{time.name}' is a local time in the zone of '{zone.name}', derive the time as: {sql}"
        )
        return
    why = f"{quoted(time.name)} in the zone of {quoted(zone.name)}"
    draft.set("time", quoted(draft.derive("paid_at_utc", sql, why)), f"or {quoted(time.name)}, if that is not local")
    draft.warnings.append(f"'{time.name}' is taken for a local time in the zone of '{zone.name}'. Check 'time:'.")


def _convert_spreadsheet_dates(draft: Draft) -> None:
    """Spreadsheets count days from the end of 1899. Those from 1990 to 2100 are taken for dates if named so."""
    for column in [column for column in draft.free if column.says("date|time|at") and column.is_numeric]:
        if np.nanmin(column.numbers) > 32_874 and np.nanmax(column.numbers) < 73_050:
            sql = f"TIMESTAMP '1899-12-30' + to_seconds(round({sql_name(column.name)} * 86400))"
            seconds = pa.array(np.rint((column.numbers - 25_569) * 86_400), from_pandas=True).cast(pa.int64())
            draft.convert(column, sql, "a spreadsheet's number for a date", seconds.cast(pa.timestamp("s")))


def _is_of_another_event(column: Column) -> bool:
    is_own = column.says(_EVENT) and column.says_only(f"{_EVENT}|{TIME_WORDS}|card")
    return is_known_afterwards(column) or (column.says(_OTHER_EVENT) and not is_own)


def _rank(column: Column) -> tuple[bool, bool, bool, bool, float]:
    """Of two times that the names do not tell apart, the transaction's is the later, since it follows the sign-up."""
    times = readings_of(column)[0][1]
    is_named = column.says(_EVENT) or column.says_only(TIME_WORDS)
    lateness = np.nanmedian(times) // (2 * clock.DAY)
    return _is_of_another_event(column), not is_named, not _has_clock(times), not column.says(_EVENT), -lateness


def _has_clock(times: np.ndarray) -> bool:
    return len(np.unique(times[np.isfinite(times)] % clock.DAY)) > 2


def _use_dates(draft: Draft, column: Column, others: list[Column]) -> None:
    if not _has_clock(readings_of(column)[0][1]) and _clock_part(draft):
        date = sql_name(column.name)
        draft.take(column)
        is_midnight = pa.types.is_timestamp(column.values.type) or column.looks_like(r"\S+[ T]\d\d?:\d\d.*")
        date = f"regexp_replace(CAST({date} AS VARCHAR), '[ T].*', '')" if is_midnight else date
        _use_parts(draft, date, others)
    else:
        is_named = column.says(_EVENT) or column.says_only(TIME_WORDS)
        draft.assign("time", column, "its name and values fit" if is_named else "the latest of the dates", others)
        _read(draft, column)


def _date_from_parts(draft: Draft) -> str | None:
    parts = [_part(draft, *part) for part in (("year|yr", 1900, 2200), ("month|mon", 1, 12), ("day", 1, 31))]
    if len(present := [part for part in parts if part]) < len(parts):
        return None
    draft.take(*present)
    return " || '-' || ".join([sql_name(present[0].name), *map(_padded, present[1:])])


def _part(draft: Draft, name: str, low: int, high: int) -> Column | None:
    named = (column for column in draft.free if column.says(name) and column.says_only(f"{name}|{_EVENT}|of|day|local"))
    return next((column for column in named if column.is_full and column.is_within(low, high)), None)


def _padded(column: Column, digits: int = 2) -> str:
    return f"lpad(CAST({sql_name(column.name)} AS VARCHAR), {digits}, '0')"


def _clock_part(draft: Draft) -> tuple[str, list[Column]] | None:
    """The SQL for the time of day as text, and the columns that it reads."""
    for column in draft.free:
        if column.is_full and column.looks_like(_CLOCK) and not _is_of_another_event(column):
            return sql_name(column.name), [column]
    if (digits := _part(draft, "time", 0, 235959)) and np.nanmax(digits.numbers % 100) < 60 < np.nanmax(digits.numbers):
        pairs = 2 if digits.is_within(0, 2359) else 3
        marked = ":".join(rf"\{place + 1}" for place in range(pairs))
        return f"regexp_replace({_padded(digits, pairs * 2)}, '{'(..)' * pairs}', '{marked}')", [digits]
    if hour := _part(draft, "hour|hr", 0, 23):
        rest = [part for name in ("min(ute)?", "sec(ond)?") if (part := _part(draft, name, 0, 59))]
        return " || ':' || ".join(map(_padded, [hour, *rest])) + ("" if rest else " || ':00'"), [hour, *rest]
    return None


def _use_parts(draft: Draft, sql: str, others: list[Column]) -> None:
    if clock_part := _clock_part(draft):
        sql = f"{sql} || ' ' || {clock_part[0]}"
        draft.take(*clock_part[1])
    column = Column(draft.derive("paid_at", sql, "the time, from its parts"), draft.computed(sql).values)
    draft.assign("time", column, "it is split over several columns", others)
    _read(draft, column)


def _read(draft: Draft, column: Column) -> None:
    """Keep the sample's times, and state their format if they need one."""
    if not (readings := readings_of(column)):
        draft.need("time_format", "?", "the times are in no format that is known")
        return
    (form, draft.times), *others = readings
    draft.time_format = form
    if form and not others:
        draft.set("time_format", quoted(form), "the only one that reads the sample")
    elif form and period_of(others[0][1]) > _CLEARLY_SHORTER * max(period_of(readings[0][1]), clock.DAY):
        draft.set(
            "time_format", quoted(form), f"{quoted(others[0][0] or '')} would scatter the rows over a long period"
        )
        draft.warnings.append(f"The order of day and month in '{column.name}' was inferred. Check 'time_format:'.")
    elif form:
        draft.need("time_format", quoted(form), f"the dates could also be {quoted(others[0][0] or '')}")


def _is_counter(column: Column) -> bool:
    units = "|".join(_UNITS)
    is_named = column.says_only(f"{_EVENT}|time|date|step|elapsed|offset|{units}")
    is_of_day = column.is_within(0, 31) and not column.says("step")
    return is_named and column.says(f"time|date|step|{units}") and column.is_numeric and not is_of_day


def _use_counter(draft: Draft, column: Column, others: list[Column]) -> None:
    numbers = column.numbers[np.isfinite(column.numbers)]
    if unit := next((unit for name, unit in _UNITS.items() if column.says(name)), None):
        why = "by its name"
    elif column.says("step"):
        has_rhythm = abs(np.exp(2j * np.pi * numbers / 24).mean()) > 0.1
        unit, why = ("h", "a guess, as the volume repeats every 24") if has_rhythm else ("d", "a guess")
    else:
        unit, why = "s" if np.ptp(numbers) < 3e8 else "ms", "a guess"
    draft.assign("time", column, "a number that counts from some start, so dates will read as 1970", others)
    draft.set("time_unit", unit, f"{why}; the units are ns, us, ms, s, m, h and d")
    draft.times = column.numbers * clock.MICROSECONDS_IN[unit]
    if period_of(draft.times) < 7 * clock.DAY:
        draft.set("calendar", "[hour]", "less than a week holds no weekly pattern")
