"""The cards and merchants, and what an ordinary purchase looks like."""

from dataclasses import dataclass

import numpy as np

from fraudray.data.simulation.columns import Columns

# Category: share of purchases, and median amount.
CATEGORIES = {
    "entertainment": (7, 40),
    "food_dining": (12, 28),
    "gas_transport": (11, 45),
    "grocery_net": (4, 55),
    "grocery_pos": (16, 60),
    "health_fitness": (5, 38),
    "home": (7, 50),
    "kids_pets": (6, 35),
    "misc_net": (5, 20),
    "misc_pos": (6, 18),
    "personal_care": (6, 25),
    "shopping_net": (7, 55),
    "shopping_pos": (6, 65),
    "travel": (2, 180),
}
SHARES, MEDIAN_AMOUNTS = np.array(list(CATEGORIES.values()), float).T
MERCHANTS_A_CATEGORY = 40
_NEW_CARD_SHARE = 0.2


def category_codes(*names: str) -> np.ndarray:
    return np.array([list(CATEGORIES).index(name) for name in names])


@dataclass(frozen=True)
class Cards:
    """The simulated cards and their habits, as a column for each."""

    issued: np.ndarray  # the day, which is 0 for cards older than the simulation
    purchases_a_day: np.ndarray
    wealth: np.ndarray
    usual_hour: np.ndarray
    tastes: np.ndarray  # cumulative shares of the categories
    home: np.ndarray  # latitude and longitude

    @classmethod
    def draw(cls, random: np.random.Generator, count: int, days: int) -> "Cards":
        night_owl = random.random(count) < 0.08
        return cls(
            issued=np.where(random.random(count) < _NEW_CARD_SHARE, random.integers(0, days, count), 0),
            purchases_a_day=random.gamma(4, 0.55, count),
            wealth=random.lognormal(0, 0.45, count),
            usual_hour=np.where(night_owl, 23, 14.5) + random.normal(0, 1.8, count),
            tastes=random.dirichlet(SHARES / 3, count).cumsum(axis=1),
            home=random.uniform((30, -120), (47, -75), (count, 2)),
        )


@dataclass(frozen=True)
class Purchases(Columns):
    """Simulated purchases, as columns."""

    card: np.ndarray
    day: np.ndarray  # with the time of day as its fraction
    category: np.ndarray
    merchant: np.ndarray  # within the category
    amount: np.ndarray
    place: np.ndarray
    is_fraud: np.ndarray


def ordinary(random: np.random.Generator, cards: Cards, card: np.ndarray, day: np.ndarray) -> Purchases:
    """What each card's holder would buy on that day."""
    size = len(card)
    category = np.minimum((random.random((size, 1)) > cards.tastes[card]).sum(axis=1), len(CATEGORIES) - 1)
    favourite = card * 7 + category + random.geometric(0.45, size)
    merchant = np.where(random.random(size) < 0.8, favourite, random.integers(0, 1000, size))
    splurge = np.where(random.random(size) < 0.015, random.uniform(3, 10, size), 1)
    return Purchases(
        card=card,
        day=np.floor(day) + random.normal(cards.usual_hour[card], 3.8) % 24 / 24,
        category=category,
        merchant=merchant % MERCHANTS_A_CATEGORY,
        amount=MEDIAN_AMOUNTS[category] * cards.wealth[card] * random.lognormal(0, 0.7, size) * splurge,
        place=cards.home[card] + random.normal(0, 0.2, (size, 2)),
        is_fraud=np.zeros(size, bool),
    )
