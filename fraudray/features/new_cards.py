"""Training copies of ordinary rows, shown as if their card were new.

A training set holds few honest cards without a past, and in simulated sets nearly every card that appears
late is a fraud. Without these copies a model learns that "new" means "fraud", and alerts on every card that
a bank issues.
"""

import numpy as np

from fraudray.clock import DAY, SECOND
from fraudray.columns import Col
from fraudray.data.keys import NO_KEY, draws
from fraudray.features.feature_set import FeatureSet
from fraudray.features.inputs import Columns, LazyColumns
from fraudray.features.neighbour_lists import NeighbourLists

_STRETCH = 3 * DAY
_ONE_STRETCH_IN = 10


def new_card_features(
    features: FeatureSet, columns: Columns, rows: np.ndarray, drawn: np.ndarray, matrix: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The features of copies of some `drawn` rows, whose own are in `matrix`; and the rows that they copy.

    A copy's past is taken from all `rows`, drawn or not.
    """
    copies, copied = as_new_cards(columns, rows, seed)
    positions = np.flatnonzero(np.isin(copied, drawn, kind="table"))
    # A copy's entities have still seen its card, and the features of the pair must agree with theirs.
    originals, definitions = np.searchsorted(drawn, copied[positions]), enumerate(features.definitions)
    given = {feature.name: matrix[originals, column] for column, feature in definitions if feature.describes_entity}
    own = features.matrix(copies, positions, given)
    if not features.neighbours or matrix.shape[1] == own.shape[1]:
        return own, copied[positions]
    ages = copies[Col.TIME][positions] % _STRETCH / SECOND
    neighbours = _since_issue(features.neighbours, matrix[originals, len(features.names) :], ages)
    return np.hstack([own, neighbours]), copied[positions]


def _since_issue(lists: NeighbourLists, values: np.ndarray, ages: np.ndarray) -> np.ndarray:
    """Rows' neighbours, less those of their cards from before the cards were so many seconds old."""
    cells = values.reshape(len(values), *lists.shape)
    is_cards_past = np.array([key == Col.CARD and kind != "later" for key, kind in lists.lists])
    is_too_old = is_cards_past[:, None] & (cells[..., 0] > ages[:, None, None])
    return np.where(is_too_old[..., None], np.float32(np.nan), cells).reshape(values.shape)


def as_new_cards(columns: Columns, rows: np.ndarray, seed: int) -> tuple[Columns, np.ndarray]:
    """A few days here and there of each card, each as a card of its own, and the rows that they copy."""
    cards, times = columns[Col.CARD][rows], columns[Col.TIME][rows]
    stretch = times // _STRETCH
    begins = np.ones(len(rows), bool)
    begins[1:] = (cards[1:] != cards[:-1]) | (stretch[1:] != stretch[:-1])
    number = np.cumsum(begins)
    # Drawn from the stretch's first row, since card keys differ from run to run.
    first = [columns[role][rows[begins]] for role in (Col.TIME, Col.AMOUNT) if role in columns]
    chosen = (draws(seed, *first) % _ONE_STRETCH_IN == 0)[number - 1] & (cards != NO_KEY)
    copied = rows[chosen]
    new_cards = number[chosen].astype(np.uint64)
    return LazyColumns(columns.keys(), lambda name: new_cards if name == Col.CARD else columns[name][copied]), copied
