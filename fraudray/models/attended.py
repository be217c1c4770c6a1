"""The neighbours of one row, with the part that each has in its log-odds, and the words for it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fraudray.features.feature import in_words
from fraudray.features.neighbour_lists import Kind, NeighbourLists
from fraudray.features.wording import wait_in_words

_MOST_NAMED = 3  # of the keys and categories that a neighbour does not share


@dataclass(frozen=True)
class Attended:
    """One row's lists. `values` and `parts` are the neighbours' columns of its matrix and of its attributions."""

    lists: NeighbourLists
    values: np.ndarray
    parts: np.ndarray
    ids: Sequence[str | None] | None

    def part_of_each(self) -> np.ndarray:
        """Lists by places."""
        return self.parts.reshape(self.lists.shape).sum(axis=2)

    def neighbours(self) -> Iterator[dict[str, Any]]:
        """Every neighbour, as `described` gives it."""
        return (self.described(*cell) for cell in np.argwhere(~np.isnan(self.values.reshape(self.lists.shape)[..., 0])))

    def described(self, number: int, place: int) -> dict[str, Any]:
        """The neighbour at one place of one list."""
        (key, kind), cell = self.lists.lists[number], (number, place)
        values = dict(zip(self.lists.channels, self.values.reshape(self.lists.shape)[cell].tolist(), strict=True))
        name = self.ids[number * self.lists.length + place] if self.ids else None
        return {
            "key": key,
            "kind": kind,
            "id": name,
            "seconds": values["seconds"],
            "contribution": float(self.parts.reshape(self.lists.shape)[cell].sum()),
            "text": _sentence(key, kind, name, values),
        }


def _sentence(key: str, kind: Kind, name: str | None, values: dict[str, float]) -> str:
    row = f"{f'transaction {name}' if name else 'a transaction'} on this {in_words(key)}"
    wait = wait_in_words(values["seconds"])
    if kind == "frauds":
        return f"like {row}, a known fraud" + ("" if name else f" {wait} earlier")
    text = f"follows {row}, {wait} earlier" if kind == "earlier" else f"is followed by {row}, {wait} later"
    unshared = [name.split(".", 1)[1] for name, value in values.items() if name.startswith("same") and not value]
    names = [in_words(name.removeprefix("input.")) for name in unshared[:_MOST_NAMED]]
    return f"{text}, but shares no {' or '.join(names)} with it" if names else text
