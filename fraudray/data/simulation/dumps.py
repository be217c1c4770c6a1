"""Simulated purchases as daily tables in the Sparkov layout."""

from collections.abc import Iterator
from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraudray import clock
from fraudray.data.simulation.episodes import EPISODES, purchases_in
from fraudray.data.simulation.world import CATEGORIES, MERCHANTS_A_CATEGORY, Cards, Purchases, ordinary

_FIRST_CARD = 9_999_000_000_000_000  # no card scheme issues numbers that begin like this
_SECONDS_A_DAY = clock.DAY // clock.SECOND


def daily_files(cards: int, days: int, first_day: date, seed: int) -> Iterator[tuple[str, pa.Table, int]]:
    """Each file's name and rows, and its count of frauds."""
    random = np.random.default_rng(seed)
    portfolio = Cards.draw(random, cards, days)
    purchases, holders = _purchases(random, portfolio, days), _holders(random, portfolio)
    edges = np.searchsorted(purchases.day, np.arange(days + 1))
    for day in range(days):
        rows = _sparkov_rows(random, purchases.where(np.arange(*edges[day : day + 2])), holders, first_day)
        yield f"{first_day + timedelta(days=day)}.parquet", rows, int(rows["is_fraud"].to_numpy().sum())


def _purchases(random: np.random.Generator, cards: Cards, days: int) -> Purchases:
    parts = [purchases_in(episode, random, cards, days) for episode in EPISODES]
    for day in range(days):
        card = np.repeat(np.arange(len(cards.issued)), random.poisson(cards.purchases_a_day))
        parts.append(ordinary(random, cards, card, np.full(len(card), day)))
    everything = Purchases.joined(parts)
    in_use = np.flatnonzero((everything.day >= cards.issued[everything.card]) & (everything.day < days))
    return everything.where(in_use[np.argsort(everything.day[in_use], kind="stable")])


def _holders(random: np.random.Generator, cards: Cards) -> pa.Table:
    count = len(cards.issued)
    born = pa.array(random.integers(-10_000, 12_000, count).astype(np.int32), pa.date32())
    return pa.table(
        {
            "first": ["Holder"] * count,
            "last": [f"No. {card}" for card in range(count)],
            "gender": random.choice(["F", "M"], count),
            "street": [f"{card} Simulated Street" for card in range(count)],
            "city": [f"Town {card % 300}" for card in range(count)],
            "state": ["XX"] * count,
            "zip": random.integers(10_000, 100_000, count),
            "lat": cards.home[:, 0].round(4),
            "long": cards.home[:, 1].round(4),
            "city_pop": random.lognormal(9, 2, count).astype(np.int64) + 20,
            "job": [f"Job {card % 50}" for card in range(count)],
            "dob": born.cast(pa.string()),
        }
    )


def _sparkov_rows(random: np.random.Generator, purchases: Purchases, holders: pa.Table, first_day: date) -> pa.Table:
    seconds = (purchases.day * _SECONDS_A_DAY).astype(np.int64) + clock.day_number(first_day) * _SECONDS_A_DAY
    merchant = pa.array(purchases.category * MERCHANTS_A_CATEGORY + purchases.merchant).cast(pa.string())
    holder = holders.take(purchases.card)
    ids = np.frombuffer(random.bytes(16 * len(seconds)).hex().encode(), "S32")
    return pa.table(
        {
            "trans_date_trans_time": pa.array(seconds, pa.timestamp("s")).cast(pa.string()),
            "cc_num": _FIRST_CARD + purchases.card,
            "merchant": pc.binary_join_element_wise("Merchant", merchant, " "),
            "category": pa.array(list(CATEGORIES)).take(purchases.category),
            "amt": np.maximum(purchases.amount.round(2), 0.5),
            **dict(zip(holder.column_names, holder.columns, strict=True)),
            "trans_num": pa.array(ids).cast(pa.string()),
            "unix_time": seconds,
            "merch_lat": purchases.place[:, 0].round(6),
            "merch_long": purchases.place[:, 1].round(6),
            "is_fraud": purchases.is_fraud.astype(np.int64),
        }
    )
