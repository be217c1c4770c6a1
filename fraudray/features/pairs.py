"""How familiar a card and an entity are to each other. All of a card's rows are in one partition, so these are too."""

import numpy as np

from fraudray.clock import EARLIEST, LATEST
from fraudray.data.keys import NO_KEY
from fraudray.features.entities import Window, Windows
from fraudray.features.ordering import numbered
from fraudray.features.row import Features
from fraudray.features.windows import alike, previous_alike

PAIR = "pair_"


class Pairs:
    """The entity's `keys` of rows in card and time order."""

    def __init__(self, cards: np.ndarray, times: np.ndarray, keys: np.ndarray) -> None:
        self.kinds, distinct = numbered(keys)
        self.kind_count = len(distinct)
        self.is_pair = (cards != NO_KEY) & (keys != NO_KEY)
        # When each row's pair was last seen. A row without a pair is new to nobody.
        previous = previous_alike(cards, times, self.kinds, self.kind_count, EARLIEST)
        self.previous = np.where(self.is_pair, previous, LATEST)

    def features(self, card: Windows) -> Features:
        """`card` has the windows of the card's own events."""

        def together(window: Window) -> np.ndarray:
            counts, _ = alike(self.kinds, self.kind_count, card.events["count"], card.rows, window.start, window.stop)
            return np.where(self.is_pair[card.rows], counts, np.nan)

        counts = {name: together(window) for name, window in card.past.items() if name != "1h"}
        for name, count in counts.items():
            if name != "7d":
                yield f"{PAIR}count_{name}", count
                yield f"{PAIR}choices_{name}", card.newcomers(card.past[name], self.previous)
            if name != "all":
                yield f"{PAIR}count_before_{name}", counts["all"] - count
        if later := card.ahead.get("later"):
            yield f"{PAIR}count_later", together(later) - 1
