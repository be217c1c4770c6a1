"""Tunes plain LightGBM with Optuna and its median pruner, and prints the best mean average precision on the folds.

TABLE is what `fraudray features --keep trans_date_trans_time` wrote. The space and the folds are those of `tune`.
As there, a trial may be pruned in the middle of its first fit, and after each fold.

python -m benchmarks.rivals.with_optuna TABLE TRIALS
"""

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import lightgbm
import numpy as np
import optuna
import pandas as pd
import pyarrow as pa
from sklearn.metrics import average_precision_score

from benchmarks.rivals.design import SETTINGS, TIME
from fraudray.models.refitting import fewest_trees
from fraudray.training.experiments.search import Search
from fraudray.training.experiments.spaces import load_space
from fraudray.training.folds import Timeline

FOLDS, MOST_TREES, PATIENCE = 3, 2000, 50
BINNING = {"feature_pre_filter": False}  # so that trials may change min_data_in_leaf


def folds_of(table: Path) -> list[tuple[lightgbm.Dataset, lightgbm.Dataset, np.ndarray, np.ndarray]]:
    """Each fold's training and held-out rows, which are binned once for all trials, and its test rows and labels."""
    manifest = json.loads((table / "_table.json").read_text())
    rows = pd.read_parquet(table).dropna(subset=manifest["label"])
    features, labels = rows[manifest["names"]].to_numpy(np.float32), rows[manifest["label"]].to_numpy(np.int8)
    coded = [column for column, name in enumerate(manifest["names"]) if name in manifest["vocabularies"]]
    times = pd.to_datetime(rows[TIME]).astype("datetime64[us]").astype("int64")
    timeline, folds = Timeline(pa.table({"order": times, "label": labels, "copy": np.zeros(len(rows), bool)})), []
    for fold in timeline.for_tuning(FOLDS):
        learnt, held_out, tested = timeline.learnt(fold), timeline.held_out(fold), timeline.tested(fold)
        train = lightgbm.Dataset(features[learnt], labels[learnt], categorical_feature=coded, params=BINNING)
        folds.append(
            (train, train.create_valid(features[held_out], labels[held_out]), features[tested], labels[tested])
        )
    return folds


def look(trial: optuna.Trial, fit: lightgbm.callback.CallbackEnv) -> None:
    """A callback that prunes by the held-out log loss, after as many trees as `tune` waits for."""
    if fit.iteration + 1 == fewest_trees(MOST_TREES, fit.params["learning_rate"]):
        trial.report(-(fit.evaluation_result_list or [])[0][2], 0)
        if trial.should_prune():
            raise optuna.TrialPruned


def main(table: Path, trials: int) -> None:
    folds, search = folds_of(table), Search(load_space("lightgbm", {}))

    def objective(trial: optuna.Trial) -> float:
        settings, precisions = SETTINGS | BINNING | search.settings_of(search.suggest(trial)), []
        for step, (train, held_out, features, labels) in enumerate(folds, 1):
            callbacks: list[Callable[..., None]] = [partial(look, trial)] if step == 1 else []
            callbacks.append(lightgbm.early_stopping(PATIENCE, verbose=False))
            trees = lightgbm.train(settings, train, MOST_TREES, [held_out], callbacks=callbacks)
            precisions.append(average_precision_score(labels, trees.predict(features)))
            trial.report(np.mean(precisions), step)
            if step < len(folds) and trial.should_prune():
                raise optuna.TrialPruned
        return float(np.mean(precisions))

    study = optuna.create_study(direction="maximize", sampler=search.sampler(), pruner=optuna.pruners.MedianPruner())
    study.optimize(objective, trials)
    print(study.best_value)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
