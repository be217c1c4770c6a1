"""The textbook Ray Data job: group by card, roll windows in pandas, and call stock LightGBM in a pool of actors.

python -m benchmarks.rivals.with_ray MODEL FOLDER OUT
"""

import sys
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd

from benchmarks.rivals.design import CARD, DAWN, DUSK, FEATURES, HOURS, ID, KINDS, LAGS, READ, SHORT_HOURS, TIME
from fraudray.runtime.private_ray import private_ray


def features_of_card(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.set_axis(pd.DatetimeIndex(rows[TIME].to_numpy(object))).sort_index()
    when, amount = pd.DatetimeIndex(rows.index), rows["amt"].astype(float)
    kind = pd.Series(pd.Index(KINDS).get_indexer(rows["category"]), when)
    is_night = pd.Series((when.hour < DAWN) | (when.hour >= DUSK), when, float)
    found: dict[str, Any] = {"amt": amount, "kind": kind, "hour": when.hour, "weekday": when.weekday + 1}
    found |= {"is_male": rows["gender"] == "M", "city_pop": rows["city_pop"]}
    found["age"] = (when - pd.DatetimeIndex(rows["dob"].to_numpy(object))).days / 365.25
    for hours in HOURS:
        amounts = amount.rolling(span := f"{hours}h", closed="left")
        spent, count = amounts.sum().fillna(0), amounts.count().fillna(0)
        found |= {f"spent_{span}": spent, f"count_{span}": count, f"mean_{span}": spent / count}
        if hours in SHORT_HOURS:
            found[f"largest_{span}"] = amounts.max()
            found[f"at_night_{span}"] = is_night.rolling(span, closed="left").sum().fillna(0)
    for lag in LAGS:
        found[f"amt_{lag}_back"], found[f"kind_{lag}_back"] = amount.shift(lag), kind.shift(lag)
        found[f"seconds_{lag}_back"] = when.to_series().diff(lag).dt.total_seconds()
    found["amt_to_month"], found["day_to_month"] = amount / found["mean_720h"], found["mean_24h"] / found["mean_720h"]
    return pd.DataFrame({ID: rows[ID].array} | {name: np.asarray(found[name], np.float32) for name in FEATURES})


class Model:
    def __init__(self, file: str) -> None:
        self.trees = lightgbm.Booster(model_file=file)

    def __call__(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows[[ID]].assign(score=self.trees.predict(rows[FEATURES].to_numpy(np.float32), num_threads=1))


def main(model: str, folder: str, out: str) -> None:
    # A plain Ray would listen on the network and ask the cloud's metadata services. This one also starts sooner.
    with private_ray(logging_level="ERROR"):
        import ray

        files = list(map(str, Path(folder).glob("*.parquet")))
        cards = ray.data.read_parquet(files).select_columns(READ).groupby(CARD, num_partitions=4 * len(files))
        # Each stage is finished before the next, since with few CPUs the actors would leave none for the tasks.
        features = cards.map_groups(features_of_card, batch_format="pandas").materialize()
        actors = ray.data.ActorPoolStrategy(size=int(ray.cluster_resources()["CPU"]))
        scores = features.map_batches(
            Model, fn_constructor_args=[model], compute=actors, batch_format="pandas", batch_size=1 << 16
        )
        scores.materialize().write_parquet(out)


if __name__ == "__main__":
    main(*sys.argv[1:])
