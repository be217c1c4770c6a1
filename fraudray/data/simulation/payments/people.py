"""What an online payment shows of the person behind it: a coarse key that many share, and details of the browser.

These are hashed from what was drawn already, so that the other columns of a seed do not depend on them.
"""

import numpy as np
import pyarrow as pa

from fraudray.data.keys import draws
from fraudray.data.simulation.payments.market import Payments

_CARDS_A_FRAUDSTER, _CARDS_A_ZONE = 100, 50
_DETAILS = {"browser_version": 40, "screen_width": 60, "fonts": 150}  # how many values each has
_CHANGED = 0.15  # the share of payments in which a detail is not the person's usual one


def fraudster_behind(began: np.ndarray, cards: int) -> np.ndarray:
    """The person behind the bursts that began at these times. They are few, so they return. None is a customer."""
    return -1 - (draws(0, began) % (cards // _CARDS_A_FRAUDSTER + 1)).astype(np.int64)


def traces_of(payments: Payments, cards: int) -> dict[str, pa.Array]:
    """Each payment's delivery zone, and its browser's details, of which low values are the commonest."""
    zones = draws(0, payments.person) % (cards // _CARDS_A_ZONE + 1)
    traces = {"delivery_zone": pa.array(np.char.add("zone_", zones.astype(str)), pa.string())}
    for seed, (name, count) in enumerate(_DETAILS.items(), 1):
        usual, chance = (draws(seed, values) / 2.0**64 for values in (payments.person, payments.day))
        traces[name] = pa.array((np.where(chance < _CHANGED, chance / _CHANGED, usual) ** 2 * count).astype(np.int64))
    return traces
