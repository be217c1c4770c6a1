"""`retrain.json`: what a run set out to do, the steps that it has finished, and its decision."""

from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from fraudray.config.options.retraining import RetrainOptions
from fraudray.data.storage.location import UNFINISHED, Location
from fraudray.data.storage.publishing import digest_of
from fraudray.errors import FraudrayError

RECORD = "retrain.json"
# These change no finished step, so a rerun may add them.
_HOW_IT_RUNS = ("out", "address", "verbose", "progress", "allow_gaps", "accept_drift")


class Record(BaseModel):
    """A run's progress and decision. It is saved after each step."""

    model_config = ConfigDict(extra="forbid")

    options: str  # a digest, since a path may hold a URI's keys
    champion_version: int
    since: str  # the judged days
    until: str
    done: list[str] = []
    challenger_id: str | None = None
    comparison: dict[str, Any] | None = None
    warnings: list[str] = []
    promoted_version: int | None = None
    verdict: str | None = None  # once it is set, the run is over

    def save(self, folder: Location) -> None:
        (folder / RECORD).write_json(self.model_dump())


def options_digest(options: RetrainOptions) -> str:
    # So that a record from before these options still fits.
    unused = [name for name in ("lookups", "sample_rows") if not getattr(options, name)]
    return digest_of(
        {name: str(value) for name, value in vars(options).items() if name not in (*_HOW_IT_RUNS, *unused)}
    )


def read_record(folder: Location) -> Record | None:
    """The record of an earlier run in this folder. A folder with anything else is refused."""
    try:
        if (folder / RECORD).exists():
            return Record.model_validate_json((folder / RECORD).read_bytes())
        if not folder.is_file() and all(name.endswith(UNFINISHED) for name in folder.files()):
            return None
    except ValidationError:
        pass
    raise FraudrayError(f"{folder} holds something other than a run of `retrain`. Choose a new or empty folder.")
