"""The other rows that one row's features rest on: those of its card, and of each of its entities."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudray import clock
from fraudray.columns import Col
from fraudray.config.specs import Spec
from fraudray.data.keys import NO_KEY
from fraudray.features.feature import Key
from fraudray.features.feature_set import FeatureSet
from fraudray.features.windows import window_start
from fraudray.history.copies import Origin

_SHOWN = (Col.ID, Col.TIME, Col.AMOUNT, Col.FILE, Col.ROW)


@dataclass(frozen=True)
class Nearest:
    """How many rows a window has, and those that are nearest in time to the explained row."""

    count: int
    rows: pa.Table


@dataclass(frozen=True)
class RelatedRows:
    """The rows of one key in some spans of time, which include their starts and exclude their stops."""

    key: str  # "card", or an entity's name
    side: str  # "earlier" or "later"
    role: str
    value: int  # the key under this run's salt
    spans: Sequence[tuple[int, int]]

    def nearest(self, rows: pa.Table, most: int) -> Nearest:
        """How many of these usable rows lie in the spans, and the `most` nearest."""
        rows = rows.filter(rows[self.role].to_numpy() == self.value)
        times = rows[Col.TIME].to_numpy()
        rows = rows.filter(np.any([(times >= start) & (times < stop) for start, stop in self.spans], axis=0))
        return self.merged([Nearest(len(rows), rows.select([n for n in _SHOWN if n in rows.column_names]))], most)

    def merged(self, parts: Sequence[Nearest], most: int) -> Nearest:
        rows = pa.concat_tables(part.rows for part in parts)
        order = "descending" if self.side == "earlier" else "ascending"
        best = pc.sort_indices(rows, [(name, order) for name in (Col.TIME, Col.FILE, Col.ROW)])[:most]
        return Nearest(sum(part.count for part in parts), rows.take(best))


def windows_of(row: Mapping[str, Any], features: FeatureSet) -> list[RelatedRows]:
    """The windows that the model's features cover, for each key that the row has."""
    spec, windows = features.spec, []
    roles = {Col.CARD: Col.CARD} | {entity.name: entity.column for entity in Key.entities(spec)}
    for key in dict.fromkeys([Col.CARD, *features.keys] if spec.uses_history else features.keys):
        if row[roles[key]] == NO_KEY:
            continue
        time, lookback = row[Col.TIME], spec.lookback_span
        of_key = [feature for feature in features.definitions if feature.key == key]
        reads_labels = [feature.reads_labels for feature in of_key if not feature.is_declared]
        spans = [_label_span(spec, time)] if any(reads_labels) else []
        spans += [(time - spec.aggregates[feature.name].span, time) for feature in of_key if feature.is_declared]
        if has_windows := key == Col.CARD or not all(reads_labels):
            start = time - lookback if key == Col.CARD else window_start(np.array([time]), lookback)[0]
            spans.append((int(start), time))
        windows.append(RelatedRows(key, "earlier", roles[key], row[roles[key]], spans))
        if spec.hindsight and has_windows:
            midnight = int(clock.day_ends(np.array([time]), spec.timezone)[0])
            windows.append(RelatedRows(key, "later", roles[key], row[roles[key]], [(time, midnight)]))
    return windows


def _label_span(spec: Spec, time: int) -> tuple[int, int]:
    """The rows whose labels count on this day. A fraud may be known before its delay has passed."""
    day = int(clock.local_days(np.array([time]), spec.timezone)[0])
    first, today = (clock.start_of(clock.day_of(end), spec.timezone) for end in (day - spec.label_lookback_days, day))
    return first - spec.label_delay_span, today


def short(amount: float | None) -> float | None:
    """A float32 amount as the shortest number that stands for it: 12.3, and not 12.300000190734863."""
    return None if amount is None else float(str(np.float32(amount)))


def described(
    windows: Sequence[RelatedRows], listed: Sequence[Nearest], spec: Spec, origins: Mapping[int, Origin]
) -> dict[str, dict[str, Any]]:
    """For each key, the count and the listed rows on each side. A row is shown by id and place, never by a key."""

    def shown(row: dict[str, Any]) -> dict[str, Any]:
        return {
            "id": row.get(Col.ID),
            "time": clock.to_datetime(row[Col.TIME], spec.timezone).isoformat(),
            "amount": short(row.get(Col.AMOUNT)),
            "source_file": origins[row[Col.FILE]].name,
            "source_row": row[Col.ROW],
        }

    keys: dict[str, dict[str, Any]] = {}
    for window, nearest in zip(windows, listed, strict=True):
        side = {f"{window.side}_count": nearest.count, window.side: list(map(shown, nearest.rows.to_pylist()))}
        keys.setdefault(window.key, {}).update(side)
    return keys
