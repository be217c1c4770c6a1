"""The order of rows against a plain sort."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fraudray.features.ordering import by_key_and_time, usable_in_order


def drawn_rows(seed, size=6000):
    """Many quiet keys and two busy ones, in no order or nearly in that of time, and with ties."""
    random = np.random.default_rng(seed)
    keys = np.where(random.random(size) < 0.5, random.integers(0, 2, size), random.integers(0, 900, size))
    times = random.integers(0, size, size) if seed % 2 else np.arange(size) + random.integers(0, 40, size)
    rows = {"card": keys.astype(np.uint64), "time": times, "amount": random.permutation(size)}
    return pd.DataFrame(rows | {"problem": (random.random(size) < 0.1).astype(np.int16)}), random.random(size) < 0.05


@pytest.mark.parametrize("every_key", [True, False])
@pytest.mark.parametrize("seed", range(4))
def test_usable_rows_are_ordered_by_key_time_and_content(seed, every_key):
    frame, chosen = drawn_rows(seed)
    rows = pa.Table.from_batches(pa.table(frame).to_batches(700))
    frame["is_absent"] = ~frame["card"].isin(frame["card"][chosen])
    expected = frame[(frame["problem"] == 0) & (every_key | ~frame["is_absent"])]
    expected = expected.sort_values(["is_absent", "card", "time", "amount"])
    np.testing.assert_array_equal(usable_in_order(rows, "card", chosen, every_key), expected.index)


@pytest.mark.parametrize("seed", range(4))
def test_the_keys_of_the_first_rows_are_brought_together_in_time_order(seed):
    frame, _ = drawn_rows(seed)
    order = by_key_and_time(frame["card"].to_numpy(), frame["time"].to_numpy().copy(), 200)
    frame["turn"] = pd.factorize(frame["card"])[0]
    expected = frame[frame["card"].isin(frame["card"][:200])].sort_values(["turn", "time"])
    assert sorted(order) == sorted(expected.index)
    np.testing.assert_array_equal(frame.loc[order, ["card", "time"]], expected[["card", "time"]])


def test_rows_without_a_key_or_an_id_keep_their_order_within_an_instant():
    frame = drawn_rows(1)[0].drop(columns="card").eval("time = time // 100")
    expected = frame[frame["problem"] == 0].sort_values("time", kind="stable")
    np.testing.assert_array_equal(usable_in_order(pa.table(frame), "card"), expected.index)
