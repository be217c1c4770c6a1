"""The result of `explain`: one score, with its features and their contributions."""

import math
from dataclasses import asdict, dataclass, field, replace
from itertools import starmap
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from fraudray.columns import Col
from fraudray.features.neighbour_lists import list_name
from fraudray.features.wording import Wording
from fraudray.models.attended import Attended
from fraudray.models.bundle import Bundle
from fraudray.models.reasons import reasons_for
from fraudray.scoring.auditing.related import short

if TYPE_CHECKING:
    import pandas as pd

_HISTORY = ("count_all", "mean_all", "max_all", "count_24h", "sum_24h")


@dataclass(frozen=True)
class Explanation:
    """What `explain` returns.

    Attributes
    ----------
    id, source_file, source_row
        The transaction, as the scores name it.
    scores
        The folder that holds its score.
    score, alert, threshold
        As they were served.
    action, rule
        With a policy, what it decided, and by which rule.
    model
        Its `id` and `name`. If it was found, also its `path`, when it was `created`, and its `calibration`.
    reasons
        Those that were served with an alert.
    source
        Where the features are from: `"recomputed"` from the run's files, or `"stored"` with the scores. With
        `"reasons"`, there are none, and only the alert's reasons are left.
    verified
        Whether the model, given these features, gave the served score again.
    recomputed_score
        What the run's files give now, or None if they could not be read.
    time, amount
        The transaction's, where its features were recomputed.
    features, words, contributions
        By each feature's name: its value (None if missing, and a code for a category), a sentence, and its part in the
        model's log-odds. `contributions` also has one for each list of neighbours, such as `neighbours.device.frauds`.
    neighbours
        The rows that an `attention` model read, with the largest contribution first. Each has the `key` that it shares
        with the row, its `kind` (`"earlier"`, `"frauds"` or `"later"`), its `id`, the `seconds` between the two, its
        `contribution`, and a sentence as `text`.
    facts, history
        Sentences for what raised the score most, whether or not it is an alert, and for the card's past.
    baseline
        The log-odds of a typical row. The contributions are added to it, and the sum is calibrated to the score.
    related
        For the card and each entity: `earlier_count` and the latest of those rows as `earlier`. With hindsight, also
        `later_count` and `later`.
    changed, gone
        The run's files that are no longer as they were.
    warnings
        What the command line would show.
    """

    id: str | None
    source_file: str
    source_row: int
    scores: str
    score: float
    alert: bool
    threshold: float
    model: dict[str, Any]
    reasons: list[dict[str, Any]]
    source: str = "reasons"
    verified: bool = False
    recomputed_score: float | None = None
    time: str | None = None
    amount: float | None = None
    features: dict[str, float | None] = field(default_factory=dict)
    words: dict[str, str] = field(default_factory=dict)
    contributions: dict[str, float] = field(default_factory=dict)
    baseline: float | None = None
    related: dict[str, dict[str, Any]] = field(default_factory=dict)
    changed: list[str] = field(default_factory=list)
    gone: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    action: str | None = None
    rule: str | None = None
    facts: list[str] = field(default_factory=list)
    history: list[str] = field(default_factory=list)
    neighbours: list[dict[str, Any]] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"Explanation(id={self.id!r}, score={self.score:.6g}, source={self.source!r}, verified={self.verified})"

    def to_dict(self) -> dict[str, Any]:
        """All of it, as `--json` prints it."""
        return asdict(self)

    def to_pandas(self) -> "pd.DataFrame":
        """A line for each feature, with the largest contribution first."""
        import pandas as pd

        names = self.names_by_size
        columns: dict[str, Any] = {"value": self.features, "words": self.words, "contribution": self.contributions}
        return pd.DataFrame(
            {"feature": names} | {title: list(map(cells.get, names)) for title, cells in columns.items()}
        )

    @property
    def names_by_size(self) -> list[str]:
        """The features' names, with the largest contribution first, whether it raised the score or lowered it."""
        return sorted(self.features, key=lambda name: -abs(self.contributions.get(name, 0)))

    def with_values(self, values: dict[str, float], source: str) -> "Explanation":
        """This explanation with the features' values, and no contributions."""
        return replace(self, source=source, features={n: None if math.isnan(v) else v for n, v in values.items()})

    def with_features(
        self, bundle: Bundle, row: np.ndarray, source: str, neighbour_ids: list[str | None] | None
    ) -> "Explanation":
        """This explanation with features that give the served score, and each one's words and contribution."""
        features, batch = bundle.manifest.features, bundle.batch(row[None])
        parts, wording = (
            bundle.predictor.attributions(batch)[0].astype(float),
            Wording(features, bundle.manifest.profile),
        )
        ids, named = pa.array([neighbour_ids]), len(features.names)
        reasons = reasons_for(bundle.predictor, features, row[None], bundle.manifest.profile, ids)[0].as_py()
        values = dict(zip(features.names, row[:named].tolist(), strict=True))
        contributions, neighbours = dict(zip(features.names, parts[:named].tolist(), strict=True)), []
        if lists := features.neighbours:
            attended = Attended(lists, row[named:], parts[named:], neighbour_ids)
            neighbours = sorted(attended.neighbours(), key=lambda neighbour: -abs(neighbour["contribution"]))
            sums = attended.part_of_each().sum(axis=1).tolist()
            contributions |= zip(starmap(list_name, lists.lists), sums, strict=True)
        return replace(
            self.with_values(values, source),
            verified=True,
            amount=short(values[Col.AMOUNT]) if Col.AMOUNT in values else self.amount,
            facts=[reason["text"] for reason in reasons],
            history=_history(wording, values),
            words={name: wording.in_row(column, row[:named]) for column, name in enumerate(values)},
            contributions=contributions,
            neighbours=neighbours,
            baseline=float(bundle.predictor.log_odds(batch)[0] - parts.sum()),
        )


def _history(wording: Wording, values: dict[str, float]) -> list[str]:
    """The card's past as the features tell it: its totals, and then its last three transactions."""
    known = {name: (column, value) for column, (name, value) in enumerate(values.items()) if not math.isnan(value)}
    lines = [wording.sentence(*known[name]) for name in (f"card.{measure}" for measure in _HISTORY) if name in known]
    for lag in (1, 2, 3):
        wait, amount, category = (f"card.{name}_{lag}_back" for name in ("seconds_since", "amount", "category"))
        if wait in known:
            line = wording.sentence(*known[wait])
            line += f", for {wording.forms['money'](values[amount])}" if amount in known else ""
            lines.append(line + (f", in {wording.shown(*known[category])}" if category in known else ""))
    return lines
