"""What a model records about the labels that it learnt from. It is no part of the model's id."""

from typing import Any

from pydantic import BaseModel, ConfigDict


class LabelLineage(BaseModel):
    """The `training.labels` of a model's manifest. docs/reference/labels.md describes its keys."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    files: list[dict[str, Any]] = []  # empty where the transactions hold their own labels
    until: int | None = None
    last_event: int | None = None
    maturity_days: float = 0
    maturity: str = ""  # in words
    mature_before: int | None = None
    events: int = 0
    frauds: int = 0
    reversed: int = 0
    pending: int = 0
    unmatched: int = 0
    outside: int = 0
    rows_left_out: dict[str, int] = {}
    accepted: list[str] = []

    @property
    def sentences(self) -> list[str]:
        """What the command line says of the labels."""
        counts = (
            f"Labels from {len(self.files):,} file(s): {self.frauds:,} fraud(s), {self.reversed:,} reversed, "
            f"{self.pending:,} pending, {self.unmatched:,} unmatched."
        )
        return list(filter(None, [counts if self.files else "", self.maturity]))
