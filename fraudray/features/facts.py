"""Which features say the same thing, so that a row's reasons can be different facts."""

import re
from dataclasses import dataclass
from functools import cache

import numpy as np

from fraudray.columns import Col
from fraudray.features.feature_set import FeatureSet, key_of
from fraudray.features.known_labels import KNOWN
from fraudray.features.past import STEP

AMOUNT, MISSING, NO_PAST = "amount", "missing", "no past"
# What a feature is about, by the first pattern that its whole name matches. Any other is a fact by itself.
_OF_THE_ROW = {
    r"(?:input|card\.share_of)\.(.*)": r"input.\1",
    r"amount|\w+\.amount_(to_\w+|z)": AMOUNT,
    r"hour|card\.(hour_share|hour_in_category|night_share)": "hour",
    r"category|card\.category_share": Col.CATEGORY,
    r"km_from_home|card\.km_from_previous": "distance",
}
_OF_A_KEY = {
    r"known\..*": "frauds",
    r"\w+\.average_\w+\.(.*)": r"average \1",
    r"\w+\.(new_)?cards_.*": "cards",
    r"\w+\.(pair_count_.*|seconds_since_first|merchant_share)": "familiarity",
    r"\w+\.pair_choices_.*": "choices",
    r"\w+\.category.*": "categories",
    r"\w+\.((night_)?count_.*|seconds_since(_\d+_back)?|seconds_to_next|hour)": "pace",
    r"\w+\.((night_)?sum_.*|mean_.*|max_.*|amount.*|week_to_.*|.*large.*)": "spending",
}
_AHEAD = re.compile(r"\w+\.\w*_(next_hour|later|to_next)(\..*)?", re.DOTALL)


@dataclass(frozen=True)
class Fact:
    """A subject, such as the pace of the card or of an entity. Those of the row itself have no `key`."""

    key: str | None
    subject: str


def _owner(name: str) -> str | None:
    return Col.CARD if name.startswith(STEP) else key_of(name)


@cache
def _fact_of(name: str) -> Fact:
    owner = Col.MERCHANT if name == "card.merchant_share" else _owner(name)
    for key, subjects in ((None, _OF_THE_ROW), (owner, _OF_A_KEY)):
        for pattern, subject in subjects.items():
            if match := re.fullmatch(pattern, name, re.DOTALL):
                return Fact(key, match.expand(subject))
    return Fact(None, name)


class Facts:
    """The fact that each of a model's features states. It depends on the row: of a new device, all say that it is."""

    def __init__(self, features: FeatureSet) -> None:
        self._names, self._keys = features.names, sorted(features.keys, key=lambda key: key == Col.CARD)
        usual = list(map(_fact_of, self._names))
        special = [Fact(key, subject) for key in self._keys for subject in (MISSING, NO_PAST)]
        self.all = list(dict.fromkeys([*usual, *special]))
        self._numbers = {fact: number for number, fact in enumerate(self.all)}
        self._usual = np.array([self._numbers[fact] for fact in usual], np.int32)
        self._as_the_cards = np.array([self._numbers.get(Fact(Col.CARD, its.subject), -1) for its in usual], np.int32)
        self._is_past = np.array([not _AHEAD.fullmatch(name) for name in self._names])
        self._columns = {key: np.array([self._rests_on(key, name) for name in self._names]) for key in self._keys}

    @staticmethod
    def _rests_on(key: str, name: str) -> bool:
        """How many devices a card has used says nothing of this device, and a pair's count rests on both."""
        if _owner(name) and ".pair_" in name and not name.startswith(KNOWN):
            return key == Col.CARD or (_owner(name) == key and ".pair_count" in name)
        return _owner(name) == key

    def of(self, matrix: np.ndarray) -> np.ndarray:
        """For each value in `matrix`, the place in `all` of the fact that it states."""
        facts, is_blank = np.tile(self._usual, (len(matrix), 1)), np.isnan(matrix) | (matrix == 0)
        for key in self._keys:
            its, count = self._columns[key], self._column(matrix, f"{key}.count_all")
            # An entity that only this card has used, such as its customer, repeats what the card's own past says.
            is_the_cards = (count > 0) & (count == self._column(matrix, f"{key}.pair_count_all"))
            np.copyto(facts, self._as_the_cards, where=is_the_cards[:, None] & (its & (self._as_the_cards >= 0)))
            facts[(count == 0)[:, None] & (its & self._is_past) & is_blank] = self._numbers[Fact(key, NO_PAST)]
            facts[self._is_missing(matrix, key)[:, None] & its] = self._numbers[Fact(key, MISSING)]
        return facts

    def _column(self, matrix: np.ndarray, name: str) -> np.ndarray:
        return matrix[:, self._names.index(name)] if name in self._names else np.full(len(matrix), np.nan)

    def _is_missing(self, matrix: np.ndarray, key: str) -> np.ndarray:
        """Whether each row lacks the key. A count is NaN only then, though the card's plain counts are 0."""
        counts = [f"{key}.count_all", f"{KNOWN}{key}.count_all"]
        if key == Col.CARD:
            counts = [*(f"{other}.pair_choices_all" for other in self._keys), "card.count_later"]
        known = [name for name in counts if name in self._names]
        return np.isnan(self._column(matrix, known[0])) if known else np.zeros(len(matrix), bool)
