"""The default model on a generated wide table, beside LightGBM after a search of 30 trials.

python -m benchmarks.wide OUT
"""

import sys
from pathlib import Path

import lightgbm
import numpy as np
import optuna
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit
from sklearn.metrics import average_precision_score

import fraudray
from tools.results import write_table

ROWS, NUMBERS, CATEGORIES, FRAUD_RATE, TRIALS = 500_000, 90, 20, 0.03, 30
VALIDATION_FROM, TEST_FROM = 360_000, 400_000
SPEC = {"time": "time", "label": "fraud", "calendar": []}
SPEC |= {"numeric": [f"n{n}" for n in range(NUMBERS)], "categorical": [f"c{n}" for n in range(CATEGORIES)]}


def wide_table(seed: int = 0) -> pd.DataFrame:
    """Fraud follows many weak effects, alone and in twos and threes. Up to half of a column is missing."""
    random = np.random.default_rng(seed)
    columns, signals = {}, []
    for number in range(NUMBERS):
        values = random.normal(size=ROWS)
        signals.append([values, np.abs(values) * 1.6 - 1.3, (values > 0.8) * 2.4 - 0.5][number % 3])
        columns[f"n{number}"] = pd.Series(np.exp(values) if number % 2 else values, dtype="float32")
    for number in range(CATEGORIES):
        count = int(np.geomspace(3, 300, CATEGORIES)[number])
        codes = (count * random.random(ROWS) ** 2).astype(int)
        signals.append(random.normal(size=count)[codes])
        columns[f"c{number}"] = pd.Series(pd.Categorical.from_codes(codes, [f"v{code}" for code in range(count)]))
    risk = np.zeros(ROWS)
    for order, terms, weight in ((1, 50, 0.45), (2, 60, 0.35), (3, 20, 0.15)):
        for _ in range(terms):
            chosen = random.choice(60, order, replace=False) * len(signals) // 60
            risk += weight * random.normal() * np.prod([signals[i] for i in chosen], axis=0)
    base = brentq(lambda shift: expit(risk + shift).mean() - FRAUD_RATE, -30, 0)
    table = pd.DataFrame(
        {name: values.mask(random.random(ROWS) < 0.5 * random.random() ** 2) for name, values in columns.items()}
    )
    times = pd.Timestamp("2025-01-01") + pd.to_timedelta(np.arange(ROWS) * 30, "s")
    return table.assign(time=times, fraud=(random.random(ROWS) < expit(risk + base)).astype("int8"))


def search(table: pd.DataFrame) -> float:
    features, labels = table.drop(columns=["time", "fraud"]), table["fraud"]
    fixed = {"objective": "binary", "verbosity": -1, "force_col_wise": True, "feature_pre_filter": False}
    train = lightgbm.Dataset(features[:VALIDATION_FROM], labels[:VALIDATION_FROM], params=fixed)
    held_out = slice(VALIDATION_FROM, TEST_FROM)
    validation, boosters = train.create_valid(features[held_out], labels[held_out]), {}

    def attempt(trial: optuna.Trial) -> float:
        params = {
            "learning_rate": trial.suggest_float("learning_rate", 0.08, 0.3, log=True),
            "num_leaves": trial.suggest_int("num_leaves", 6, 128, log=True),
            "min_data_in_leaf": trial.suggest_int("min_data_in_leaf", 10, 1000, log=True),
            "lambda_l2": trial.suggest_float("lambda_l2", 0.1, 300, log=True),
            "feature_fraction": trial.suggest_float("feature_fraction", 0.15, 0.6),
            "cat_smooth": trial.suggest_float("cat_smooth", 10, 2000, log=True),
            "cat_l2": trial.suggest_float("cat_l2", 10, 2000, log=True),
        }
        stop = lightgbm.early_stopping(30, verbose=False)
        booster = boosters[trial.number] = lightgbm.train(fixed | params, train, 2000, [validation], callbacks=[stop])
        return float(average_precision_score(labels[held_out], booster.predict(features[held_out])))

    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(attempt, TRIALS)
    best = boosters[study.best_trial.number]
    return float(average_precision_score(labels[TEST_FROM:], best.predict(features[TEST_FROM:])))


def defaults(table: pd.DataFrame, out: Path) -> float:
    table[:TEST_FROM].to_parquet(past := out / "past.parquet")
    table[TEST_FROM:].to_parquet(future := out / "future.parquet")
    spec = fraudray.Spec.model_validate(SPEC)
    with fraudray.ray_session():
        fraudray.train(past, spec=spec, out=out / "model", overwrite=True)
        fraudray.score(future, model=out / "model", out=out / "scores", overwrite=True)
    metrics = fraudray.evaluate(out / "scores", labels=future, out=out / "evaluation", overwrite=True).metrics
    return float(metrics["average_precision"])


def main(out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    table = wide_table()
    results = {"fraudray's defaults": defaults(table, out), f"LightGBM after {TRIALS} Optuna trials": search(table)}
    rows = [(name, f"{precision:.3f}") for name, precision in results.items()]
    write_table("wide", "python -m benchmarks.wide OUT", ("Model", "AP"), rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
