"""Bursts of unusual spending. Each kind of fraud has an honest look-alike, so no single rule finds it."""

from dataclasses import dataclass, replace

import numpy as np

from fraudray.data.simulation.world import (
    MEDIAN_AMOUNTS,
    MERCHANTS_A_CATEGORY,
    Cards,
    Purchases,
    category_codes,
    ordinary,
)

_ONLINE = ("shopping_net", "misc_net", "grocery_net", "travel")
_SHOPS = ("shopping_pos", "misc_pos", "gas_transport", "grocery_pos")
_HOLIDAY = ("food_dining", "travel", "entertainment", "shopping_pos")


@dataclass(frozen=True)
class Episode:
    """One kind of unusual spending, fraudulent or honest."""

    name: str
    is_fraud: bool
    per_card_year: float
    purchases: float
    hours: float
    categories: tuple[str, ...]
    amount_factor: float
    far_away: bool = False
    at_night: float = 0.0  # the share that begins after 22:00
    probes: int = 0  # tiny payments first, to see whether the card works


EPISODES = (
    Episode("card testing", True, 0.15, 7, 2, _ONLINE, 4, at_night=0.5, probes=3),
    Episode("account takeover", True, 0.2, 6, 10, _ONLINE, 6, at_night=0.6),
    Episode("stolen card", True, 0.15, 7, 4, _SHOPS, 4, at_night=0.3),
    Episode("counterfeit card", True, 0.15, 6, 20, _SHOPS, 4, far_away=True, at_night=0.3),
    Episode("low and slow", True, 0.08, 4, 200, _ONLINE, 1.5),
    Episode("shopping day", False, 1.5, 4, 5, _SHOPS, 1.6),
    Episode("online spree", False, 1.2, 3, 3, _ONLINE, 1.6, at_night=0.2),
    Episode("small subscriptions", False, 0.5, 2, 1, _ONLINE, 0.6, probes=1),
    Episode("holiday", False, 1.0, 9, 110, _HOLIDAY, 1.3, far_away=True),
)


def purchases_in(episode: Episode, random: np.random.Generator, cards: Cards, days: int) -> Purchases:
    """The purchases of all episodes of one kind over the simulated days."""
    count = random.poisson(episode.per_card_year * len(cards.issued) * days / 365)
    owner = random.integers(0, len(cards.issued), count)
    hour = np.where(
        random.random(count) < episode.at_night, random.uniform(22, 27, count), random.uniform(8, 19, count)
    )
    begins = random.integers(0, days, count) + hour / 24
    destination = random.uniform((30, -120), (47, -75), (count, 2)) if episode.far_away else cards.home[owner]
    sizes = 1 + random.poisson(episode.purchases - 1, count)
    which = np.repeat(np.arange(count), sizes)
    step = np.arange(len(which)) - np.repeat(np.cumsum(sizes) - sizes, sizes)

    size, card = len(which), owner[which]
    day = begins[which] + (step + random.random(size)) / sizes[which] * episode.hours / 24
    usual = ordinary(random, cards, card, day)
    category = random.choice(category_codes(*episode.categories), size)
    # A thief does not know what the holder can afford.
    means = 1 if episode.is_fraud else cards.wealth[card]
    amount = MEDIAN_AMOUNTS[category] * episode.amount_factor * means * random.lognormal(0, 0.6, size)
    return replace(
        usual,
        day=day if episode.hours <= 24 else usual.day,
        category=category,
        merchant=random.integers(0, MERCHANTS_A_CATEGORY, size),
        amount=np.where(step < episode.probes, random.uniform(0.5, 4, size), amount),
        place=destination[which] + random.normal(0, 0.2, (size, 2)),
        is_fraud=np.full(size, episode.is_fraud),
    )
