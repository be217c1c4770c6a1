"""The training rows, as the reference that the checks compare with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fraudray.config.specs import Spec
from fraudray.data.coverage import Activity
from fraudray.data.reading.folders import folder_values, is_calendar
from fraudray.features.feature_set import FeatureSet
from fraudray.features.profile import AMOUNTS, EMPTY, ROWS, Counts, Profile

WEEKDAY_ROWS = "all.weekday_rows"  # in the profile: the rows of a typical day, by its number modulo 7
_SHORT_VOCABULARY = 200  # which leaves out hardly any row


def weekday_rows(training: Activity) -> Counts:
    """The typical rows by day of the week, which tell a quiet weekend from a partial delivery."""
    sizes = ([facts[0] for day, facts in training.days.items() if day % 7 == weekday] for weekday in range(7))
    return {WEEKDAY_ROWS: [int(np.median(rows or [0])) for rows in sizes]}


@dataclass(frozen=True)
class Baseline:
    """The training rows, as far as the model describes them. Format 1 has no profile, so most answers are None."""

    features: FeatureSet
    profile: Profile | None
    rows_a_day: float
    without_card: float
    is_training: bool = False  # whether the rows to check are the training rows themselves
    files: Sequence[Mapping[str, Any]] = ()  # their fingerprints

    @classmethod
    def for_training(cls, features: FeatureSet) -> "Baseline":
        """No reference at all, so that files and days are compared with each other."""
        return cls(features, None, rows_a_day=0, without_card=1, is_training=True)

    @property
    def spec(self) -> Spec:
        return self.features.spec

    def _counts(self, key: str) -> np.ndarray | None:
        counts = self.profile.counts.get(key) if self.profile else None
        return np.array(counts) if counts and sum(counts) else None

    @property
    def amounts(self) -> np.ndarray | None:
        """The histogram of the sizes of the amounts that are not zero."""
        return self._counts(AMOUNTS)

    @property
    def zero_share(self) -> float | None:
        """The share of the amounts that are zero."""
        amounts, rows = self.amounts, self._counts(ROWS)
        return None if amounts is None or rows is None else float(1 - amounts.sum() / rows.sum())

    @property
    def sign_shares(self) -> tuple[float, float] | None:
        """Upper bounds on the shares of negative and of positive amounts. The profile has only their deciles."""
        if (counts := self._counts("amount")) is None or not self.profile:
            return None
        edges, shares = np.array(self.profile.edges["amount"]), counts[:-1] / counts.sum()
        return float(shares[np.append(True, edges < 0)].sum()), float(shares[np.append(edges > 0, True)].sum())

    @property
    def hours(self) -> np.ndarray | None:
        """The share of the rows in each hour. The profile has only deciles, so each is spread over its hours."""
        if (counts := self._counts("hour")) is None or not self.profile:
            return None
        bins = np.searchsorted(self.profile.edges["hour"], np.arange(24))
        return counts[bins] / np.bincount(bins)[bins] / counts.sum()

    def least_share(self, hours: slice) -> float:
        """A lower bound on the share of the rows in some hours: that of the deciles which lie wholly inside them."""
        if (counts := self._counts("hour")) is None or not self.profile:
            return 0
        bins = np.searchsorted(self.profile.edges["hour"], np.arange(24))
        return float(counts[np.setdiff1d(bins[hours], np.delete(bins, hours))].sum() / counts.sum())

    def rows_on(self, day: int) -> float | None:
        """The rows of a typical day that fell on the same day of the week. Earlier models did not record it."""
        counts = self._counts(WEEKDAY_ROWS)
        return None if counts is None else float(counts[day % 7] or self.rows_a_day)

    def share_in(self, paths: Sequence[str]) -> float:
        """The share of the files' bytes that lay in folders like these, such as `region=eu`. Dates do not count."""

        def folders(path: str) -> set[tuple[str, str | None]]:
            return {(column, value) for column, value in folder_values(path).items() if not is_calendar(column)}

        if not (parts := [folders(f"{path}/") for path in paths]) or not all(parts):
            return 1
        inside = [file["size"] for file in self.files if any(part <= folders(file["path"]) for part in parts)]
        return float(sum(inside) / max(sum(file["size"] for file in self.files), 1))

    def empty_share(self, role: str, column: str) -> float | None:
        """The share of the rows that leave a column empty."""
        if role == "card":
            return self.without_card if self.without_card < 1 else None
        counts = self._counts(EMPTY + column)
        return None if counts is None else float(counts[1] / counts.sum())

    def unseen_share(self, role: str) -> float | None:
        """The share of a category's filled rows whose value is outside the vocabulary."""
        if (counts := self._counts(role)) is not None:
            return float(counts[-2] / counts[:-1].sum()) if counts[:-1].any() else 1
        return 0 if 0 < len(self.features.vocabularies[role]) < _SHORT_VOCABULARY and not self.is_training else None
