"""What a model records about the labels that it learnt from. It is no part of the model's id."""

from typing import Any

from pydantic import BaseModel, ConfigDict

# Why rows were not trained on, by their key in `rows_left_out`.
_EXPECTED = {
    "outside label_applies": "outside label_applies",
    "too young": "too young to have a label",
    "duplicate": "delivered twice",
    "superseded": "corrected later",
    "weightless": "without a weight",
}
_FAULTY = {
    "unlabelled": "that have no label",
    "unusable": "that cannot be read",
    "conflicting": "whose copies disagree",
    "stray": "dated far from all others",
}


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
        outside = f"{self.outside:,} label(s) were not used, since their rows are outside label_applies."
        causes = [f"{self.rows_left_out[key]:,} {why}" for key, why in _EXPECTED.items() if key in self.rows_left_out]
        left_out = f"Rows left out: {'; '.join(causes)}."
        sentences = {counts: self.files, outside: self.outside, self.maturity: self.maturity, left_out: causes}
        return [sentence for sentence, is_due in sentences.items() if is_due]

    @property
    def warnings(self) -> list[str]:
        """The rows that were left out for a fault of the data."""
        return [
            f"Left out {rows:,} row(s) {_FAULTY[key]}." for key, rows in self.rows_left_out.items() if key in _FAULTY
        ]
