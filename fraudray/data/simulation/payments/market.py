"""The customers, cards and merchants, and what an honest payment looks like."""

from dataclasses import dataclass, replace

import numpy as np

from fraudray.data.simulation.columns import Columns

# Country: share of customers and of merchants, currency, its worth in dollars, and hours ahead of UTC.
COUNTRIES = {
    "US": (0.4, "USD", 1.0, -6),
    "DE": (0.2, "EUR", 1.1, 1),
    "FR": (0.1, "EUR", 1.1, 1),
    "GB": (0.18, "GBP", 1.25, 0),
    "JP": (0.12, "JPY", 0.007, 9),
}
# Merchant category code: median amount in dollars, and the share of its payments that are online.
CATEGORIES = {
    4121: (16, 0.9),
    4511: (240, 0.9),
    5411: (42, 0.1),
    5541: (38, 0.0),
    5651: (60, 0.5),
    5732: (150, 0.6),
    5812: (27, 0.2),
    5815: (7, 1.0),
    5942: (19, 0.6),
    5999: (30, 0.6),
}
EMAIL_DOMAINS = {"mail.example": 0.5, "post.example": 0.3, "work.example": 0.17, "burner.example": 0.03}
IP_COUNT = 2**24
_COUNTRY_SHARES, _, _, _UTC_OFFSETS = map(np.array, zip(*COUNTRIES.values(), strict=True))
_MEDIAN_AMOUNTS, _ONLINE_SHARES = np.array(list(CATEGORIES.values())).T
_SHARED_IPS = 20  # mobile carriers put many honest customers behind one address


@dataclass(frozen=True)
class Payments(Columns):
    """Simulated payments, as columns. Keys and codes are numbers here."""

    day: np.ndarray  # with the time of day as its fraction
    card: np.ndarray
    customer: np.ndarray
    device: np.ndarray
    ip: np.ndarray
    email_domain: np.ndarray
    merchant: np.ndarray
    dollars: np.ndarray
    is_online: np.ndarray
    is_declined: np.ndarray
    is_refund: np.ndarray
    is_fraud: np.ndarray
    person: np.ndarray  # who really pays: the customer, or the fraudster behind a burst


def new_devices(random: np.random.Generator, count: int) -> np.ndarray:
    return random.integers(0, 2**39, count)


def new_ips(random: np.random.Generator, count: int) -> np.ndarray:
    return random.integers(_SHARED_IPS, IP_COUNT, count)


class Market:
    """Everybody who pays or is paid. Some customers have several cards, and some cards are issued late."""

    def __init__(self, random: np.random.Generator, cards: int, days: int) -> None:
        self.random, self.cards = random, cards
        customers, self._merchants_a_country = cards * 4 // 5 + 1, max(cards // 25, 20)
        self.holder = np.arange(cards) % customers
        self.issued = np.where(random.random(cards) < 0.2, random.integers(0, days, cards), 0)
        self.payments_a_day = random.gamma(2, 0.53, cards)
        self.home = random.choice(len(COUNTRIES), customers, p=_COUNTRY_SHARES)
        self.wealth = random.lognormal(0, 0.4, customers)
        self.device, self.ip = new_devices(random, customers), new_ips(random, customers)
        self.email_domain = random.choice(len(EMAIL_DOMAINS), customers, p=list(EMAIL_DOMAINS.values()))
        self.merchant_country = np.repeat(np.arange(len(COUNTRIES)), self._merchants_a_country)
        self.merchant_category = random.integers(0, len(CATEGORIES), len(self.merchant_country))

    def online_merchants(self, count: int) -> np.ndarray:
        shares = _ONLINE_SHARES[self.merchant_category]
        return self.random.choice(len(shares), count, p=shares / shares.sum())

    def usual_dollars(self, merchant: np.ndarray) -> np.ndarray:
        dollars: np.ndarray = _MEDIAN_AMOUNTS[self.merchant_category[merchant]]
        return dollars * self.random.lognormal(0, 0.7, len(merchant))

    def honest(self, card: np.ndarray, day: int) -> Payments:
        """One payment by the holder of each of these cards."""
        random, size, customer = self.random, len(card), self.holder[card]
        home = self.home[customer]
        country = np.where(random.random(size) < 0.1, random.integers(0, len(COUNTRIES), size), home)
        favourite = (customer * 13 + random.geometric(0.25, size)) % self._merchants_a_country
        popular = (self._merchants_a_country * random.random(size) ** 3).astype(np.int64)
        merchant = country * self._merchants_a_country + np.where(random.random(size) < 0.6, favourite, popular)
        own_device = self.device[customer] + (random.random(size) < 0.3)  # a phone and a laptop
        other_ip = np.where(random.random(size) < 0.7, random.integers(0, _SHARED_IPS, size), new_ips(random, size))
        return Payments(
            day=day + (random.normal(15, 4.5, size) - _UTC_OFFSETS[home]) % 24 / 24,
            card=card,
            customer=customer,
            device=np.where(random.random(size) < 0.04, new_devices(random, size), own_device),
            ip=np.where(random.random(size) < 0.25, other_ip, self.ip[customer]),
            email_domain=self.email_domain[customer],
            merchant=merchant,
            dollars=self.usual_dollars(merchant) * self.wealth[customer],
            is_online=random.random(size) < _ONLINE_SHARES[self.merchant_category[merchant]],
            is_declined=random.random(size) < 0.03,
            is_refund=np.zeros(size, bool),
            is_fraud=np.zeros(size, bool),
            person=customer,
        )

    def ordinary_day(self, day: int) -> Payments:
        """The day's honest purchases, and the refunds that follow a few of them within ten days."""
        counts = self.random.poisson(self.payments_a_day) * (self.issued <= day)
        purchases = self.honest(np.repeat(np.arange(self.cards), counts), day)
        returned = purchases.where((self.random.random(counts.sum()) < 0.02) & ~purchases.is_declined)
        later = returned.day + self.random.uniform(0.1, 10, len(returned.day))
        return Payments.joined([purchases, replace(returned, day=later, is_refund=~returned.is_refund)])
