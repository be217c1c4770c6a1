"""A finished folder of scores, as `evaluate` reads it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from itertools import takewhile
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import ValidationError

from fraudray import clock
from fraudray.config.specs import Spec
from fraudray.data.labels.statuses import STATUS_KEYS, with_label_keys
from fraudray.data.storage.location import Location
from fraudray.errors import FraudrayError, explain_invalid
from fraudray.evaluation.finding import night_in_name
from fraudray.scoring.manifest import ScoreManifest, ShadowRecord, TrainingPeriod, read_manifest
from fraudray.scoring.policy.loading import RULE
from fraudray.scoring.shadowing.challenger import SHADOW_SCORE

_JUDGING_KEYS = ("label_applies", "label_maturity")  # that --set may give, beside those of the label files


@dataclass(frozen=True)
class ScoringModel:
    """A model that gave scores. Of a shadow, little may be on record."""

    model_id: str | None
    name: str
    threshold: float
    hindsight: str | None
    training: TrainingPeriod | None


@dataclass(frozen=True)
class ScoresFolder:
    """A folder from `score`, with its manifest and the spec of the model that scored it."""

    folder: Location
    manifest: ScoreManifest
    spec: Spec

    @classmethod
    def open_all(cls, folders: Sequence[Location], settings: Mapping[str, Any]) -> list["ScoresFolder"]:
        """The folders in the order in which they were served, with `--set` applied to their specs."""
        manifests = [(folder, read_manifest(folder)) for folder in folders]
        opened = [cls(folder, manifest, Spec.model_validate(manifest.model.spec)) for folder, manifest in manifests]
        opened.sort(key=lambda night: (night.night, night.manifest.created, str(night.folder)))
        # There is one feed for all nights, so the latest spec that describes it speaks for them all.
        shared: dict[str, Any] = {}
        for spec in (night.spec for night in opened):
            shared |= {key: getattr(spec, key) for key in STATUS_KEYS} if spec.label_status or spec.reported else {}
            shared |= {"label_maturity": spec.label_maturity} if spec.label_maturity and opened[-1].spec.time else {}
        of_feed = {key: value for key, value in settings.items() if key not in _JUDGING_KEYS}
        opened[-1] = replace(opened[-1], spec=with_label_keys(opened[-1].spec.model_copy(update=shared), of_feed))
        return [replace(night, spec=_with_judging_keys(night.spec, settings)) for night in opened]

    @property
    def night(self) -> date:
        """The date in the folder's name, or else the day of its last row, or else the day on which it was written."""
        if named := night_in_name(self.folder):
            return named
        if self.manifest.last_time is None:
            return datetime.fromisoformat(self.manifest.created).date()
        return clock.to_datetime(self.manifest.last_time, self.spec.timezone).date()

    @property
    def period(self) -> tuple[int, int]:
        """The first and the last time that was scored. Without times, it has no ends."""
        first, last = self.manifest.first_time, self.manifest.last_time
        return (clock.EARLIEST, clock.LATEST) if first is None or last is None else (first, last)

    @property
    def served(self) -> ScoringModel:
        model, threshold = self.manifest.model, self.manifest.options["threshold"]
        return ScoringModel(self.manifest.model_id, model.name, threshold, self.spec.hindsight, model.training)

    @property
    def shadow(self) -> ScoringModel:
        """The model behind `shadow_score`."""
        record = self.manifest.shadow or ShadowRecord()
        threshold = self.served.threshold if record.threshold is None else record.threshold
        return ScoringModel(record.model_id, record.name or "the shadow", threshold, record.hindsight, record.training)

    @property
    def decisions(self) -> dict[tuple[str | None, str], int]:
        """The rows that each rule and action of its policy got, in the policy's order."""
        return {(count.rule, count.action): count.rows for count in self.manifest.rules or ()}

    def read(self, by: Sequence[str]) -> Iterator[pa.Table]:
        """Each file's scores, with their ids, any shadow's scores and policy's rules, and the kept `by` columns."""
        folder, kept = self.folder, [name for name in by if name in self.manifest.options["keep"]]
        columns = ["source_file", "source_row", "score", "alert", *filter(None, [self.spec.id]), *kept]
        columns += [RULE] if self.decisions else []

        def read_part(stream: pa.NativeFile) -> pa.Table:
            part = pq.ParquetFile(stream, read_dictionary=["source_file"])
            names = list(dict.fromkeys([*columns, *{SHADOW_SCORE}.intersection(part.schema_arrow.names)]))
            return part.read(names).select(names)

        rows, written = 0, self.manifest.rows_scored
        for name in folder.files(recursive=False):
            if not name.startswith(("_", ".")):
                try:
                    table = (folder / name).read(read_part)
                except (OSError, KeyError, pa.ArrowException) as error:
                    raise FraudrayError(f"Cannot read the scores in {folder}: {str(error).splitlines()[0]}") from None
                if (rows := rows + len(table)) <= written:
                    yield table
        if rows != written:
            raise FraudrayError(f"{folder} holds {rows:,} scores, but {written:,} were written.")


def common_folder(folders: Sequence[ScoresFolder]) -> str:
    """The folder that holds all of these, or the only one."""
    levels = zip(*(str(night.folder).split("/") for night in folders), strict=False)
    return "/".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels)) or "/"


def _with_judging_keys(spec: Spec, settings: Mapping[str, Any]) -> Spec:
    keys = {key: settings[key] or None for key in _JUDGING_KEYS if key in settings}
    try:
        return Spec.model_validate(spec.model_dump() | keys) if keys else spec
    except ValidationError as error:
        raise FraudrayError(f"Bad --set value: {explain_invalid(error, ())}.") from None
