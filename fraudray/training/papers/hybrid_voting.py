"""Seven classifiers, and LightGBM's soft vote with each of the other six."""

from typing import Any

import numpy as np

from fraudray.config.specs import Spec
from fraudray.features.feature_set import FeatureSet
from fraudray.training.experiments.design import Candidate
from fraudray.training.experiments.feature_store import FeatureStore
from fraudray.training.papers.protocols import Protocol, Table
from fraudray.training.papers.study import Experiment, Study, without_past

_ALL = 10**9
# What the paper states, and for the rest the libraries' own defaults, in place of fraudray's.
_STATED: dict[str, dict[str, Any]] = {
    "lightgbm": {"num_leaves": 31, "learning_rate": 0.05, "trees": 100, "patience": 100, "max_delta_step": 0}
    | {"lambda_l2": 0, "min_sum_hessian_in_leaf": 0.001, "feature_fraction": 1, "adapt": False},
    "xgboost": {"max_depth": 3, "learning_rate": 0.1, "trees": 100, "patience": 100, "max_delta_step": 0}
    | {"reg_lambda": 1, "min_child_weight": 1, "colsample_bytree": 1},
    "decision-tree": {"min_samples_leaf": 1, "max_rows": _ALL},
    "mlp": {"dense_layers": 1, "dense_units": 100, "dropout": 0, "learning_rate": 0.001, "cosine_decay": False}
    | {"batch_size": 200, "r_maj": "all"},
    "random-forest": {"trees": 100, "min_samples_leaf": 1, "max_rows": _ALL},
    "svm": {"C": 1},
    "adaboost": {"trees": 50, "learning_rate": 1, "max_depth": 1, "max_rows": _ALL},
}
_FIGURES = {
    "lightgbm": {"accuracy": 0.84, "precision": 0.76, "recall": 0.81, "roc_auc": 0.82},
    "xgboost": {"accuracy": 0.78, "roc_auc": 0.89},
    "decision-tree": {"accuracy": 0.62, "roc_auc": 0.63},
    "mlp": {"accuracy": 0.71, "precision": 0.68, "recall": 0.72},
    "lightgbm+xgboost": {"accuracy": 0.983, "precision": 0.9888, "recall": 0.9805, "f1": 0.9846, "roc_auc": 0.998},
}


def _row_alone(spec: Spec) -> Spec:
    return without_past(spec).model_copy(update={"merchant": None})


def _fraud_by_category_and_age(store: FeatureStore, features: FeatureSet) -> dict[str, Any]:
    table, groups = Table.of(store), {}
    for name in {"category", "age"} & set(features.names):
        values = np.nan_to_num(table.features[:, features.names.index(name)], nan=-1).astype(int)
        codes = values // 10 if name == "age" else values
        named = [*features.vocabularies.get(name, (f"{10 * n} to {10 * n + 9}" for n in range(13))), "other"]
        codes = np.where((codes < 0) | (codes >= len(named)), len(named) - 1, codes)
        counts = zip(named, np.bincount(codes), np.bincount(codes, table.labels), strict=False)
        groups[name] = [{"group": group, "rows": int(n), "frauds": int(frauds)} for group, n, frauds in counts if n]
    return {"fraud_by": dict(sorted(groups.items(), reverse=True))}


def study(quick: bool) -> Study:
    rows, svm_rows, epochs = (30_000, 4000, 5) if quick else (109_651, 60_000, 50)
    settings = {f"{model}.{key}": value for model, stated in _STATED.items() for key, value in stated.items()}
    settings |= {"svm.max_rows": svm_rows, "mlp.epochs": epochs}
    models = [*_STATED, *(f"lightgbm+{other}" for other in list(_STATED)[1:])]
    return Study(
        subject="soft votes with LightGBM (Hybrid Data Mining Technique for Credit Card Fraud Detection)",
        spec="sparkov",
        protocol=Protocol(
            "It scales all rows to [0, 1] and resamples them with SMOTE-ENN before a random 80:20 split, so half of "
            "its test rows are synthetic frauds, made from frauds that it trains on.",
            first="smote-enn",
            judges_synthetic=True,
        ),
        experiments=[
            Experiment(
                "Seven classifiers and six votes",
                [Candidate(model, model).with_settings(settings) for model in models],
                ["accuracy", "precision", "recall", "f1", "roc_auc", "average_precision"],
                _FIGURES,
                features=_row_alone,
                contest=list(_STATED),
            )
        ],
        notes=[
            "Features come from the row alone, as in the paper, but not from its names, addresses or card number.",
            "No model is tuned: each has the parameters that the paper states.",
            "Leak-free, the network's probabilities are at the natural rate and the others' at the resampled one, so "
            "it has little weight in its vote.",
            "The paper chose LightGBM for the best ROC AUC, yet gives it 0.82 and XGBoost 0.89.",
        ],
        reductions=[
            f"A sample of at most {rows:,} rows at the natural fraud rate (the paper: 109,651).",
            f"The SVM learns from {svm_rows:,} rows at most, and the network for {epochs} epochs at most.",
        ],
        most_rows=rows,
        leak_free_settings={"sampler": "smote-enn"},
        exhibits=_fraud_by_category_and_age,
    )
