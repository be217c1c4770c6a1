"""`_manifest.json`, the record of a scores folder. docs/reference/output.md describes its keys."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict

from fraudray.data.storage.location import Location
from fraudray.data.storage.publishing import SUCCESS
from fraudray.errors import FraudrayError
from fraudray.results import Result

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1
MANIFEST = "_manifest.json"
KIND = "scores"


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, protected_namespaces=())


class RunFingerprint(_Record):
    """The model, options and files that decide a run's scores."""

    model_id: str
    options: dict[str, Any]
    inputs: list[dict[str, Any]]
    history: list[dict[str, Any]]
    labels: dict[str, Any] | None = None
    lookups: dict[str, list[dict[str, Any]]] | None = None
    policy_digest: str | None = None  # of its rules and lists


class LabelWait(_Record):
    """How long the model's training waited for labels."""

    maturity_days: float


class TrainingPeriod(_Record):
    """What the model learnt from, so that `evaluate` can leave it out."""

    first_time: int | None
    last_time: int | None
    files: list[dict[str, Any]]
    labels: LabelWait | None = None

    @property
    def maturity_days(self) -> float:
        return self.labels.maturity_days if self.labels else 0


class ModelRecord(_Record):
    """The model that made the scores."""

    name: str
    spec: dict[str, Any]
    training: TrainingPeriod
    path: str | None = None  # where it was, so that `explain` can find it
    registry: dict[str, Any] | None = None  # the `name`, `alias` and `version` that MLflow gave


class ShadowRecord(_Record):
    """The challenger behind `shadow_score`. If it could not be loaded, only its `error` is known."""

    model_id: str | None = None
    name: str | None = None
    threshold: float | None = None
    error: str | None = None
    hindsight: str | None = None
    training: TrainingPeriod | None = None


class RejectCount(_Record):
    """How many rows were rejected for one cause."""

    column: str | None
    reason: str
    rows: int


class RuleCount(_Record):
    """How many rows one rule of the policy decided."""

    rule: str | None  # None for `otherwise`
    action: str
    alert: bool
    rows: int


class AppendRecord(_Record):
    """Where `--append-to` put the rows."""

    path: str
    run: str
    version: int


class AcceptedFinding(_Record):
    """Something that would have stopped the run, had an option not accepted it."""

    column: str | None  # None for the delivery as a whole
    finding: str


class ScoreManifest(RunFingerprint):
    """A whole manifest. The keys with a default are those that the earliest folders lack."""

    format_version: int = FORMAT_VERSION
    rows_read: int
    rows_scored: int
    rows_rejected: int
    rows_passed_over: int = 0  # by --date: the late rows in that day's files
    rows_without_past: int = 0
    history_rows: int
    history_rows_unusable: int = 0
    cache: dict[str, int] | None = None
    alerts: int
    rejects: list[RejectCount]
    label_counts: dict[str, int] | None = None
    labels_seen: dict[str, str] | None = None
    lookups_matched: dict[str, float] | None = None
    lookups_seen: dict[str, str] | None = None
    first_time: int | None
    last_time: int | None
    warnings: list[str]
    drift: dict[str, Any] | None = None
    accepted: list[AcceptedFinding] = []
    cases: int | None = None
    shadow: ShadowRecord | None = None
    rules: list[RuleCount] | None = None
    appended: AppendRecord | None = None
    model: ModelRecord
    command: list[str]
    code_version: str
    created: str
    nodes: list[str]
    gpus: int = 0
    partitions: int
    partitions_resumed: int
    timings: dict[str, float]


@dataclass(frozen=True, repr=False)
class ScoreResult(Result):
    """The result of `score`, or of one day of `backfill`.

    Attributes
    ----------
    out
        The published folder, which `pandas.read_parquet` reads.
    rows_read, rows_scored, rows_rejected
        The input rows in the chosen period, each of which was either scored or rejected.
    alerts
        How many rows reached the threshold, or got one of the policy's `alert_on` actions.
    warnings
        What the command line would show.
    manifest
        The content of `_manifest.json`.
    """

    out: str
    rows_read: int
    rows_scored: int
    rows_rejected: int
    alerts: int
    warnings: list[str]
    manifest: dict[str, Any]

    _in_repr = ("rows_scored", "rows_rejected", "alerts", "out")
    _keeps_tables = True

    def to_pandas(self) -> "pd.DataFrame":
        """The scored rows, in the input's order. Rows that were rejected, or outside the period, are not there.

        The index is that of the pandas table that was scored, or each row's position in another kind of table.
        """
        from fraudray.scoring.frames import scores_frame

        folder, given = Location.parse(self._noted("folder") or self.out), self._noted("given") or {}
        return scores_frame(folder, given.get("data", []))

    @classmethod
    def of(cls, out: Location, manifest: ScoreManifest) -> "ScoreResult":
        counts = manifest.rows_read, manifest.rows_scored, manifest.rows_rejected, manifest.alerts
        result = cls(str(out), *counts, manifest.warnings, manifest.model_dump())
        result._note(folder=out)
        return result


def read_manifest(folder: Location) -> ScoreManifest:
    """The manifest of a finished scores folder."""
    try:
        record = (folder / MANIFEST).read_json()
        if record["format_version"] > FORMAT_VERSION:
            raise FraudrayError(f"{folder} was written by a newer fraudray. Upgrade this one.")
        if (folder / SUCCESS).exists():
            return ScoreManifest.model_validate(record)
    except (OSError, ValueError, KeyError, TypeError):
        pass
    raise FraudrayError(f"{folder} is not a finished result of `score`: it needs {MANIFEST} and {SUCCESS}.")
