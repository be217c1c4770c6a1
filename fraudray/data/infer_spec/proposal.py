"""From samples of a table and of its labels to a commented spec."""

from collections import Counter

import pyarrow as pa
import yaml
from pydantic import ValidationError

from fraudray.columns import Col
from fraudray.config.specs import Spec, normalize_name
from fraudray.data.infer_spec.derived import derive_ages, derive_mismatches
from fraudray.data.infer_spec.draft import Draft, quoted
from fraudray.data.infer_spec.features import choose_features, leave_out_leaks
from fraudray.data.infer_spec.feed import read_feed
from fraudray.data.infer_spec.keys import choose_id, choose_keys
from fraudray.data.infer_spec.label import choose_label
from fraudray.data.infer_spec.lookback import choose_lookback
from fraudray.data.infer_spec.money import choose_amount
from fraudray.data.infer_spec.nested import with_fields
from fraudray.data.infer_spec.outcomes import choose_outcomes
from fraudray.data.infer_spec.profile import Column
from fraudray.data.infer_spec.timing import choose_time
from fraudray.data.reading.batch import matches
from fraudray.data.reading.listed import Listed
from fraudray.data.reading.rows import fields, problems, read_rows
from fraudray.data.reading.source import inspect
from fraudray.data.reading.values.card_numbers import LONG_NUMBER
from fraudray.errors import FraudrayError, explain_invalid

_MOST_REJECTED = 0.01  # as by default in training


def propose(columns: list[Column], feed: list[Column], label: str | None) -> Draft:
    """A spec for a table with these columns. The order of the steps matters: a column goes to the first to take it."""
    columns, struct_fields = with_fields(columns)
    draft = Draft(_nameable(columns), struct_fields)
    given = _find(feed or draft.columns, label, "The labels have" if feed else "The data has")
    if not feed:
        choose_label(draft, given)
    choose_time(draft)
    if draft.has("time"):
        draft.suggest("label_maturity", "30d", "how long a fraud takes to be reported")
        draft.suggest("label_delay", "7d", "adds features from each key's known frauds; scoring then needs labels")
    if feed:
        read_feed(draft, _nameable(feed), given)
    choose_id(draft)
    choose_amount(draft)
    choose_keys(draft)
    choose_outcomes(draft)
    choose_lookback(draft)
    if draft.has_past:
        draft.suggest("hindsight", "day", "for a nightly job: features may also see the rest of the row's day")
    leave_out_leaks(draft)
    derive_ages(draft)
    derive_mismatches(draft)
    choose_features(draft)
    draft.derive_fields()
    return draft


def _nameable(columns: list[Column]) -> list[Column]:
    """Without names that are card numbers, as in a pivoted table, or that a spec could not tell from an earlier one."""
    is_card_number = matches(pa.array([column.name for column in columns], pa.string()), f".*({LONG_NUMBER}).*")
    first = {normalize_name(column.name): column for column in reversed(columns)}
    shown = [column for column, hidden in zip(columns, is_card_number, strict=True) if not hidden]
    return [column for column in shown if first[normalize_name(column.name)] is column]


def _find(columns: list[Column], name: str | None, subject: str) -> Column | None:
    named = [column for column in columns if name and normalize_name(column.name) == normalize_name(name)]
    if name and not named:
        raise FraudrayError(f"{subject} no column '{name}' to use as the label.")
    return named[0] if named else None


def try_out(draft: Draft, file: Listed) -> None:
    """Read the first rows of a file with the proposed spec, and say in the spec what would stop training."""
    assumed = {"time_format": draft.time_format, "decimal": ","}  # so that the user learns of every problem at once
    keys = (yaml.safe_load(draft.text) or {}) | {key: assumed[key] for key in draft.needed & assumed.keys()}
    try:
        spec = Spec.model_validate(keys)
        source = inspect(file, spec)
        has_label = len(source.find(spec.label_columns)) == len(spec.label_columns)
        roles = [field.role for field in fields(spec) if field.role != Col.LABEL or has_label]
        batches = read_rows(source, range(len(source.group_rows)), spec, roles)
        codes = Counter(next((rows[Col.PROBLEM].to_pylist() for rows in batches), []))
    except ValidationError as error:
        draft.report(f"This spec is not valid yet: {explain_invalid(error, ())}.")
    except FraudrayError as error:
        draft.report(str(error))
    else:
        for code, (column, reason) in enumerate(problems(spec), 1):
            awaits_rates = "rates" in draft.needed and column == spec.currency
            if (share := codes[code] / max(codes.total(), 1)) > _MOST_REJECTED and not awaits_rates:
                where = f"{quoted(column)} is " if column else ""
                cure = "Fix those rows or this spec, or train with --max-rejects."
                draft.report(f"{share:.0%} of the first rows would be rejected: {where}{reason}. {cure}")
