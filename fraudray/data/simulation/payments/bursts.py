"""Bursts of online payments from one device. Each kind of fraud has an honest look-alike."""

from dataclasses import dataclass, replace

import numpy as np

from fraudray.data.simulation.payments.market import EMAIL_DOMAINS, Market, Payments, new_devices, new_ips
from fraudray.data.simulation.payments.people import fraudster_behind


@dataclass(frozen=True)
class Burst:
    """One kind of burst, fraudulent or honest."""

    name: str
    is_fraud: bool
    per_thousand_card_days: float
    payments: float
    hours: float
    amount_factor: float
    declined: float = 0.03
    many_cards: bool = False
    one_merchant: bool = False
    new_device: float = 1.0  # the share of bursts that come from a device and an address not seen before
    changes_ip: float = 0.0  # the share of payments that go through a proxy


BURSTS = (
    Burst("card testing", True, 0.3, 24, 1, 0.08, declined=0.6, many_cards=True, one_merchant=True, changes_ip=0.3),
    Burst("takeover", True, 0.8, 5, 5, 3, declined=0.2, new_device=0.9),
    Burst("ring", True, 0.25, 16, 120, 2, declined=0.15, many_cards=True, changes_ip=0.6),
    Burst("spree", False, 5, 4, 4, 1.4, new_device=0.15),
    Burst("shared computer", False, 0.3, 8, 100, 1, many_cards=True),
    Burst("retries", False, 2, 3, 0.3, 1, declined=0.7, one_merchant=True, new_device=0.1),
)


def bursts_on(day: int, kind: Burst, market: Market) -> Payments:
    """The payments of all bursts of one kind that begin on a day. Some fall on later days."""
    random = market.random
    count = random.poisson(kind.per_thousand_card_days * market.cards / 1000)
    sizes = 1 + random.poisson(kind.payments - 1, count)
    burst, size = np.repeat(np.arange(count), sizes), int(sizes.sum())
    card = random.integers(0, market.cards, size) if kind.many_cards else random.integers(0, market.cards, count)[burst]
    usual = market.honest(card, day)
    merchant = market.online_merchants(count)[burst] if kind.one_merchant else market.online_merchants(size)
    is_new = (random.random(count) < kind.new_device)[burst]
    ip = np.where(is_new, new_ips(random, count)[burst], usual.ip)
    has_own_email = is_new & kind.is_fraud & (random.random(count) < 0.6)[burst]
    began = day + random.random(count)
    return replace(
        usual,
        day=began[burst] + random.random(size) * kind.hours / 24,
        device=np.where(is_new, new_devices(random, count)[burst], usual.device),
        ip=np.where(random.random(size) < kind.changes_ip, new_ips(random, size), ip),
        email_domain=np.where(has_own_email, random.integers(0, len(EMAIL_DOMAINS), count)[burst], usual.email_domain),
        merchant=merchant,
        dollars=market.usual_dollars(merchant) * kind.amount_factor,
        is_online=np.ones(size, bool),
        is_declined=random.random(size) < kind.declined,
        is_fraud=np.full(size, kind.is_fraud),
        person=fraudster_behind(began, market.cards)[burst] if kind.is_fraud else usual.person,
    ).where(market.issued[card] <= day)
