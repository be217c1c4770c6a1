"""Simulated payments and chargebacks as a lake holds them: in daily tables, by the day on which they arrived."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudray import clock
from fraudray.data.simulation.payments.bursts import BURSTS, bursts_on
from fraudray.data.simulation.payments.market import CATEGORIES, COUNTRIES, EMAIL_DOMAINS, Market, Payments
from fraudray.data.simulation.payments.people import traces_of

SPEC = Path(__file__).parent.with_suffix(".yaml")
PAYMENTS, FEED = "payments", "chargebacks"
_LATE_SHARE = 0.01
_FALSE_CLAIM_SHARE = 0.001  # of honest online purchases
_LONGEST_CHARGEBACK_DAYS = 60


def daily_files(
    cards: int, days: int, first_day: date, seed: int, with_people: bool = False
) -> Iterator[tuple[str, pa.Table, int]]:
    """Each file's path and rows, and its count of lasting chargebacks. The feed goes on after the payments end."""
    market, first = Market(np.random.default_rng(seed), cards, days), clock.day_number(first_day)
    due: defaultdict[int, list[Payments]] = defaultdict(list)
    feed: defaultdict[int, list[pa.Table]] = defaultdict(list)
    written = 0
    for day in range(days):
        made = Payments.joined([market.ordinary_day(day), *(bursts_on(day, kind, market) for kind in BURSTS)])
        made = made.where(made.day < days)
        lateness = market.random.integers(1, 4, len(made.day)) * (market.random.random(len(made.day)) < _LATE_SHARE)
        arrival = np.minimum(made.day.astype(np.int64) + lateness, days - 1)
        for later in np.union1d(arrival, [day]):
            due[later].append(made.where(arrival == later))
        arrived = Payments.joined(due.pop(day))
        arrived = arrived.where(np.argsort(arrived.day))
        rows = _payment_rows(arrived, market, first, written)
        for name, values in traces_of(arrived, cards).items() if with_people else ():
            rows = rows.append_column(name, pc.if_else(arrived.is_online, values, None))
        written += len(rows)
        events, frauds = _chargebacks(market.random, arrived, rows["txn_id"], first + day)
        for when in events["chargeback_date"].unique():
            feed[(when.as_py() - first_day).days].append(events.filter(pc.field("chargeback_date") == when))
        yield f"{PAYMENTS}/dt={first_day + timedelta(day)}/part-0.parquet", rows, frauds
    for day in sorted(feed):
        yield f"{FEED}/dt={first_day + timedelta(day)}/part-0.parquet", pa.concat_tables(feed.pop(day)), 0


def _payment_rows(payments: Payments, market: Market, first_day: int, first_number: int) -> pa.Table:
    country, countries = market.merchant_country[payments.merchant], pa.array(list(COUNTRIES))
    _, currencies, worth, _ = map(np.array, zip(*COUNTRIES.values(), strict=True))
    amount = np.maximum(payments.dollars, 0.3) / worth[country]
    seconds = ((first_day + payments.day) * (clock.DAY // clock.SECOND)).astype(np.int64)
    octets = [pa.array(payments.ip >> shift & 255).cast(pa.string()) for shift in (16, 8, 0)]

    def if_online(values: pa.Array) -> pa.Array:
        return pc.if_else(payments.is_online, values, None)

    return pa.table(
        {
            "txn_id": _tokens("txn", first_number + np.arange(len(seconds))),
            "auth_time": pa.array(seconds * clock.SECOND, pa.timestamp("us", "UTC")),
            "card_token": _tokens("tok", payments.card),
            "customer_id": _tokens("cus", payments.customer),
            "device_id": if_online(_tokens("dev", payments.device)),
            "ip": if_online(pc.binary_join_element_wise("10", *octets, ".")),
            "email_domain": if_online(pa.array(list(EMAIL_DOMAINS)).take(payments.email_domain)),
            "merchant_id": _tokens("mer", payments.merchant),
            "mcc": np.array(list(CATEGORIES))[market.merchant_category[payments.merchant]],
            "channel": pc.if_else(payments.is_online, "ecom", "pos"),
            "country": countries.take(country),
            "card_country": countries.take(market.home[payments.customer]),
            "amount": np.where(currencies[country] == "JPY", amount.round(), amount.round(2)),
            "currency": pa.array(currencies).take(country),
            "status": pc.if_else(payments.is_declined, "declined", "approved"),
            "type": pc.if_else(payments.is_refund, "refund", "purchase"),
        }
    )


def _tokens(prefix: str, numbers: np.ndarray) -> pa.Array:
    """A text for each number that shows no order. Multiplying by an odd number keeps different numbers different."""
    scrambled = (numbers.astype(np.uint64) + np.uint64(sum(prefix.encode()))) * np.uint64(0x9E3779B97F4B)
    digits = scrambled.astype(">u8").view(np.uint8).reshape(-1, 8)[:, 3:].tobytes().hex()
    return pc.binary_join_element_wise(prefix, pa.array(np.frombuffer(digits.encode(), "S10"), pa.string()), "_")


def _chargebacks(random: np.random.Generator, payments: Payments, ids: pa.Array, day: int) -> tuple[pa.Table, int]:
    """The feed's events for one day's payments, and how many of the chargebacks are never reversed."""
    chance = np.where(payments.is_fraud, 0.95, _FALSE_CLAIM_SHARE * payments.is_online)
    opened = np.flatnonzero((random.random(len(chance)) < chance) & ~payments.is_declined & ~payments.is_refund)
    opened_on = day + np.minimum(2 + random.gamma(3, 4, len(opened)), _LONGEST_CHARGEBACK_DAYS)
    is_reversed = random.random(len(opened)) < np.where(payments.is_fraud[opened], 0.02, 0.7)
    reversed_on = (opened_on + random.uniform(3, 20, len(opened)))[is_reversed]
    row = np.concatenate([opened, opened[is_reversed]])
    events = {
        "txn_id": ids.take(row),
        "status": pc.if_else(np.arange(len(row)) < len(opened), "opened", "reversed"),
        "reason_code": pc.if_else(payments.is_online[row], "10.4", "10.3"),
        "chargeback_date": pa.array(np.concatenate([opened_on, reversed_on]).astype(np.int32), pa.date32()),
    }
    return pa.table(events), int(np.sum(~is_reversed))
