"""A night with Spark's window functions, and stock LightGBM in a pandas function. It runs locally, on loopback.

It needs Java and the environment of peers.txt.

python -m benchmarks.rivals.with_spark MODEL FOLDER OUT DAY
"""

import os
import sys
from collections.abc import Iterator

import lightgbm
import pandas as pd
from pyspark.sql import SparkSession

from benchmarks.rivals.design import CARD, DAWN, DUSK, FEATURES, HOURS, ID, KINDS, LAGS, MEAN_HOURS, SHORT_HOURS, TIME

SETTINGS = {"spark.master": "local[*]", "spark.driver.memory": "8g", "spark.ui.enabled": "false"}
SETTINGS |= {"spark.driver.host": "127.0.0.1", "spark.sql.session.timeZone": "UTC"}
PARSED = f"""
    SELECT {ID}, {CARD}, {TIME}, amt, city_pop, unix_seconds(at) AS second, hour(at) AS hour,
        weekday(at) + 1 AS weekday, datediff(at, date(dob)) / 365.25 AS age, gender = 'M' AS is_male,
        array_position(array{tuple(KINDS)}, category) - 1 AS kind,
        int(hour(at) < {DAWN} OR hour(at) >= {DUSK}) AS is_night
    FROM (SELECT *, timestamp({TIME}) AS at FROM archive)
"""


def over_windows() -> Iterator[str]:
    card = f"PARTITION BY {CARD} ORDER BY second"
    for hours in HOURS:
        window = f"OVER ({card} RANGE BETWEEN {hours * 3600} PRECEDING AND 1 PRECEDING)"
        yield f"coalesce(sum(amt) {window}, 0) AS spent_{hours}h"
        yield f"count(amt) {window} AS count_{hours}h"
        if hours in SHORT_HOURS:
            yield f"max(amt) {window} AS largest_{hours}h"
            yield f"coalesce(sum(is_night) {window}, 0) AS at_night_{hours}h"
    for lag in LAGS:
        yield from (f"lag({name}, {lag}) OVER ({card}) AS {name}_{lag}_back" for name in ("amt", "kind"))
        yield f"second - lag(second, {lag}) OVER ({card}) AS seconds_{lag}_back"


def main(model: str, folder: str, out: str, day: str) -> None:
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    spark, trees = SparkSession.builder.config(map=SETTINGS).getOrCreate(), lightgbm.Booster(model_file=model)

    def scored(batches: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        for rows in batches:
            yield rows[[ID]].assign(score=trees.predict(rows[FEATURES].to_numpy("float32"), num_threads=1))

    spark.read.parquet(folder).createTempView("archive")
    rows = spark.sql(PARSED).selectExpr("*", *over_windows())
    (
        rows.where(rows[TIME].startswith(day))
        .selectExpr("*", *(f"try_divide(spent_{n}h, count_{n}h) AS mean_{n}h" for n in MEAN_HOURS))
        .selectExpr("*", "try_divide(amt, mean_720h) amt_to_month", "try_divide(mean_24h, mean_720h) day_to_month")
        .selectExpr(ID, *(f"float({name}) AS {name}" for name in FEATURES))
        .mapInPandas(scored, f"{ID} string, score double")
        .write.parquet(out)
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
