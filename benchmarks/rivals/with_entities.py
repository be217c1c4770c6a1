"""A payments night with the card and four entities, in one process: Polars' streaming engine and stock LightGBM.

It reads only tonight's keys. Days before yesterday become totals, so only two days' rows go through rolling windows.

python -m benchmarks.rivals.with_entities fit MODEL LAKE
python -m benchmarks.rivals.with_entities score MODEL OUT FOLDER...    (the last daily folder is tonight's)
"""

import sys
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl

from benchmarks.rivals.design import SETTINGS, TREES

ID, TIME, CARD = "txn_id", "auth_time", "card_token"
ENTITIES = ("device_id", "ip", "merchant_id", "customer_id")
RATES = {"USD": 1.0, "EUR": 1.1, "GBP": 1.25, "JPY": 0.007}
LOOKBACK_DAYS = 30
time, amount, declined = pl.col(TIME), pl.col("amount"), pl.col("declined")


def read(folders: Sequence[Path]) -> pl.LazyFrame:
    return pl.scan_parquet([folder / "*.parquet" for folder in folders], hive_partitioning=False).select(
        ID,
        TIME,
        pl.col(CARD, *ENTITIES).hash(),
        "mcc",
        amount=amount * pl.col("currency").replace_strict(RATES, return_dtype=pl.Float64),
        declined=(pl.col("status") == "declined").cast(pl.Int32),
        online=pl.col("channel") == "ecom",
        abroad=pl.col("country") != pl.col("card_country"),
        hour=time.dt.hour(),
    )


def key_features(rows: pl.LazyFrame, key: str, midnight: datetime) -> pl.LazyFrame:
    """Fourteen features of one key for each of tonight's rows."""
    rows = rows.filter(pl.col(key) != pl.lit(None, pl.String).hash())
    rows = rows.join(rows.filter("tonight").select(key), on=key, how="semi")
    is_recent = pl.col("tonight") | (time >= midnight - timedelta(1))
    older = (
        rows.filter(~is_recent)
        .group_by(key)
        .agg(
            old_count=pl.len(),
            old_week=(time >= midnight - timedelta(7)).sum(),
            old_spent=amount.sum(),
            old_declined=declined.sum(),
            first=time.min(),
            last=time.max(),
        )
    )
    running = {
        f"{name}_{span}": values.rolling_sum_by(time, span, closed="left")
        for name, values in (("count", pl.col("unit")), ("spent", amount), ("declined", declined))
        for span in ("1h", "24h")
    }
    running |= {"count": pl.int_range(pl.len()), "spent": amount.cum_sum() - amount, "before": time.shift()}
    running |= {"declines": declined.cum_sum() - declined, "first_recent": time.first()}
    running["cards"] = pl.col(CARD).is_first_distinct().cum_sum()
    count = pl.col("count") + pl.col("old_count").fill_null(0)
    mean = (pl.col("spent") + pl.col("old_spent").fill_null(0)) / count
    return (
        rows.filter(is_recent)
        .sort(key, TIME)
        .with_columns(unit=1)
        .with_columns(**{name: values.over(key) for name, values in running.items()})
        .filter("tonight")
        .join(older, on=key, how="left")
        .select(
            ID,
            "^.*_(1h|24h)$",
            "cards",
            count_7d=pl.col("count") + pl.col("old_week").fill_null(0),
            count=count,
            mean=mean,
            to_mean=amount / mean,
            declined_share=(pl.col("declines") + pl.col("old_declined").fill_null(0)) / count,
            wait=(time - pl.coalesce("before", "last")).dt.total_seconds(),
            age=(time - pl.coalesce("first", "first_recent")).dt.total_seconds(),
        )
        .rename(lambda name: name if name == ID else f"{key}.{name}")
    )


def night(folders: Sequence[Path]) -> tuple[pl.Series, np.ndarray]:
    """The ids and the features of the last folder's rows."""
    midnight = datetime.fromisoformat(folders[-1].name.removeprefix("dt=")).replace(tzinfo=UTC)
    tonight = read(folders[-1:]).with_columns(tonight=True)
    rows = pl.concat([read(folders[:-1]).with_columns(tonight=False), tonight])
    table = tonight.select(ID, "mcc", "amount", "online", "abroad", "hour")
    for key in (CARD, *ENTITIES):
        table = table.join(key_features(rows, key, midnight), on=ID, how="left")
    features = table.collect(engine="streaming")
    return features[ID], features.drop(ID).cast(pl.Float32).to_numpy(order="c")


def fit(model: str, lake: str) -> None:
    days = sorted(Path(lake, "payments").iterdir())
    nights = [night(days[end - LOOKBACK_DAYS : end + 1]) for end in range(LOOKBACK_DAYS, len(days))]
    ids, matrices = zip(*nights, strict=True)
    labels = pl.concat(ids).is_in(pl.read_parquet(Path(lake, "chargebacks"))[ID].implode())
    lightgbm.train(SETTINGS, lightgbm.Dataset(np.concatenate(matrices), labels.to_numpy()), TREES).save_model(model)


def score(model: str, out: str, *folders: str) -> None:
    ids, matrix = night(list(map(Path, folders)))
    Path(out).mkdir()
    scores = np.asarray(lightgbm.Booster(model_file=model).predict(matrix))
    ids.to_frame().with_columns(score=scores).write_parquet(Path(out, "scores.parquet"))


if __name__ == "__main__":
    (fit if sys.argv[1] == "fit" else score)(*sys.argv[2:])
