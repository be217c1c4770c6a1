"""Rows for declared aggregates, and what plain SQL makes of them."""

import duckdb
import numpy as np
import pandas as pd

from fraudray import clock

KEYS = {"id": "id", "time": "t", "card": "pan", "amount": "amount", "label": "y", "lookback": "9d"}
KEYS |= {"entities": {"device": "device"}, "categorical": ["channel"], "derive": {"doubled": "2 * risk"}}
START = pd.Timestamp("2025-01-01", tz="UTC")
_SQL = {
    "count": "count({of})",
    "sum": "coalesce(sum({of}), 0)",
    "mean": "avg({of})",
    "min": "min({of})",
    "max": "max({of})",
    "std": "stddev_samp({of})",
    "distinct": "count(DISTINCT {of})",
    "last": "first({of} ORDER BY t DESC, {of} DESC) FILTER ({of} IS NOT NULL)",
    "seconds_since": "epoch(any_value(now) - max(t) FILTER ({of} IS NOT NULL))",
}


def transactions(seed, rows, days=14, cards=12):
    """Times on a coarse grid, so that rows share instants and lie on the edges of windows. One device is very busy."""
    random = np.random.default_rng(seed)

    def drawn(values, empty=0.1):
        return pd.Series(random.choice(values, rows)).mask(random.random(rows) < empty)

    frame = {"id": np.arange(rows), "t": START + pd.to_timedelta(random.integers(0, days * 48, rows) * 30, "m")}
    frame |= {"pan": drawn([f"card{n}" for n in range(cards)], 0.03), "device": drawn(["busy"] * 4 + list("abcd"))}
    frame |= {"status": drawn(["approved"] * 4 + ["declined"]), "channel": drawn(["web", "app", "shop"])}
    frame |= {"town": drawn([f"town{n}" for n in range(rows // 20)]), "amount": random.integers(-20, 400, rows) / 4}
    frame |= {"risk": drawn(np.float32(random.normal(0, 0.01, rows)).astype(float), 0.3)}
    frame |= {"balance": drawn(2.0**32 + 2.0**20 * np.arange(3))}
    return pd.DataFrame(frame | {"y": (random.random(rows) < 0.03 + frame["amount"] / 500).astype(int)})


def by_sql(frame, spec):
    """Each of the spec's aggregates for each row, by its id."""
    database, columns = duckdb.connect(), {}
    database.register("given", frame)
    database.execute("CREATE TABLE payments AS SELECT *, 2 * risk AS doubled FROM given")
    for name, declared in spec.aggregates.items():
        key = ({"card": spec.card} | spec.entities)[declared.by]
        query = f"""
            SELECT CASE WHEN any_value(own_key) IS NOT NULL THEN {_SQL[declared.op].format(of=declared.of or "id")} END
            FROM (SELECT id AS own_id, t AS now, {key} AS own_key FROM payments)
            LEFT JOIN (FROM payments WHERE {declared.where or "true"})
                ON {key} = own_key AND t < now AND epoch(t) >= epoch(now) - {declared.span // clock.SECOND}
            GROUP BY own_id ORDER BY own_id
        """
        columns[name] = pd.Series([value for (value,) in database.execute(query).fetchall()], dtype=float)
    return pd.DataFrame(columns).set_axis(np.sort(frame["id"]))


def assert_equal_to_sql(computed, frame, spec):
    expected = by_sql(frame, spec).loc[computed.index]
    for name, declared in spec.aggregates.items():
        np.testing.assert_allclose(computed[name], expected[name], rtol=1e-5, atol=1e-8, err_msg=repr(declared))
