"""One process: Polars and stock LightGBM. With DAY, it scores only that day.

With `streaming`, it uses that engine, and only the history of the day's cards. That is slower on the benchmark's night.

python -m benchmarks.rivals.with_polars MODEL FOLDER OUT [DAY [streaming]]
"""

import sys
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import polars as pl

from benchmarks.rivals.design import (
    CARD,
    DAWN,
    DUSK,
    FEATURES,
    HOURS,
    ID,
    KINDS,
    LAGS,
    MEAN_HOURS,
    READ,
    SHORT_HOURS,
    TIME,
)


def with_features(rows: pl.LazyFrame) -> pl.LazyFrame:
    when, amount = pl.col("when"), pl.col("amt")
    own = {
        "hour": when.dt.hour(),
        "weekday": when.dt.weekday(),
        "age": (when.dt.date() - pl.col("dob").str.to_date("%F")).dt.total_days() / 365.25,
        "kind": pl.col("category").cast(pl.Enum(KINDS)).to_physical(),
        "is_male": pl.col("gender").eq("M"),
        "is_night": when.dt.hour().is_between(DAWN, DUSK, "left").not_().cast(pl.Float64),
        "unit": pl.lit(1.0),
    }
    summed = [("spent", "amt", HOURS), ("count", "unit", HOURS), ("at_night", "is_night", SHORT_HOURS)]
    by_card = [
        pl.col(column).rolling_sum_by(when, f"{hours}h", closed="left").alias(f"{name}_{hours}h")
        for name, column, spans in summed
        for hours in spans
    ]
    by_card += [amount.rolling_max_by(when, f"{n}h", closed="left").alias(f"largest_{n}h") for n in SHORT_HOURS]
    for lag in LAGS:
        by_card += [pl.col(name).shift(lag).alias(f"{name}_{lag}_back") for name in ("amt", "kind")]
        by_card.append(when.diff(lag).dt.total_seconds().alias(f"seconds_{lag}_back"))
    return (
        rows.with_columns(when=pl.col(TIME).str.to_datetime("%F %T"))
        .sort(CARD, "when")
        .with_columns(**own)
        .with_columns(feature.over(CARD) for feature in by_card)
        .with_columns((pl.col(f"spent_{n}h") / pl.col(f"count_{n}h")).alias(f"mean_{n}h") for n in MEAN_HOURS)
        .with_columns(amt_to_month=amount / pl.col("mean_720h"), day_to_month=pl.col("mean_24h") / pl.col("mean_720h"))
    )


def matrix_of(rows: pl.DataFrame) -> np.ndarray:
    return rows.select(FEATURES).cast(pl.Float32).to_numpy(order="c")


def main(model: str, folder: str, out: str, day: str = "", engine: Any = "in-memory") -> None:
    read = pl.scan_parquet(sorted(Path(folder).rglob("*.parquet")), hive_partitioning=False).select(READ)
    is_wanted = pl.col(TIME).str.starts_with(day)
    if engine == "streaming":
        read = read.join(read.filter(is_wanted).select(CARD), on=CARD, how="semi")
    rows = with_features(read).filter(is_wanted).select(ID, *FEATURES).collect(engine=engine)
    scores = np.asarray(lightgbm.Booster(model_file=model).predict(matrix_of(rows)))
    Path(out).mkdir()
    rows.select(ID, score=scores).write_parquet(Path(out, "scores.parquet"))


if __name__ == "__main__":
    main(*sys.argv[1:])
