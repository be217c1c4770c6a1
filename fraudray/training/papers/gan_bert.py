"""GAN-BERT against five tabular models, on a natural and a balanced test set."""

from typing import Any

import numpy as np

from fraudray.features.feature_set import FeatureSet
from fraudray.training.experiments.design import Candidate
from fraudray.training.experiments.feature_store import FeatureStore
from fraudray.training.papers.protocols import Protocol, Table, outliers_among
from fraudray.training.papers.study import Experiment, Study

_ENCODER = "google/bert_uncased_L-2_H-128_A-2"
_POINTS_A_KIND = 1500


def _outlier_projection(store: FeatureStore, features: FeatureSet) -> dict[str, Any]:
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import scale

    table = Table.of(store)
    points = PCA(2, random_state=0).fit_transform(scale(np.nan_to_num(table.features).astype(float))).round(2)
    is_outlier, is_fraud = outliers_among(table), table.labels == 1
    kinds = {"legitimate": ~is_fraud & ~is_outlier, "fraud": is_fraud, "outlier": is_outlier}
    return {"outliers": {kind: points[chosen][:_POINTS_A_KIND].tolist() for kind, chosen in kinds.items()}}


def study(quick: bool) -> Study:
    rows, repeats, steps, sample = (40_000, 1, 30, 5000) if quick else (None, 10, 200, 15_000)
    settings = {
        "encoder": _ENCODER,
        "ctgan_steps": steps,
        "gan-bert.r_maj": 25,
        "gan-bert.r_syn": "balance",
        "tabnet.r_maj": 50,
        "tabnet.epochs": 8,
        "gan-bert.natural_rate": False,
        "ngboost.max_rows": sample,
        "random-forest.max_rows": 2 * sample,
    }
    models = ["gan-bert", "lightgbm", "tabnet", "ngboost", "svm-ensemble", "random-forest"]
    return Study(
        subject="CTGAN's synthetic frauds and a BERT (GAN_BERT: An Advanced Neural Architecture for Effective Fraud "
        "Detection on Imbalanced Datasets)",
        spec="european",
        protocol=Protocol(
            "It removes the strangest hundredth of the legitimate rows before a random split, so its test rows lack "
            "the very ones that raise false alarms. The paper gives no ratio; here it is 80:20.",
            first="outliers",
        ),
        experiments=[
            Experiment(
                "GAN-BERT and five baselines",
                [Candidate(model, model).with_settings(settings) for model in models],
                ["precision", "recall", "f1", "roc_auc", "average_precision", "balanced.precision", "balanced.f1"],
                {"gan-bert": {"balanced.precision": 0.978, "balanced.f1": 0.909}},
                repeats=repeats,
            )
        ],
        notes=[
            "The paper's 287,221-row variant of the European set is not available, so this is the 284,807-row one.",
            "No model is tuned. The paper's four tables are missing from our copy, so only its text gives figures.",
            "GAN-BERT's epochs are balanced, as in the paper: 25 legitimate rows and 24 synthetic frauds a real one.",
        ],
        reductions=[
            f"The encoder is {_ENCODER} (the paper: FinBERT), and CTGAN trains for {steps} steps.",
            f"NGBoost learns from {sample:,} rows, the random forest from {2 * sample:,}, each SVM from 5,000, and "
            "TabNet from 50 legitimate rows a fraud in each of 8 epochs.",
        ],
        sample_note=f"A sample of at most {rows or 0:,} rows, and {repeats} repeat (the paper: 10).",
        most_rows=rows,
        leaky_settings={"gan-bert.sampler": "ctgan"},
        leak_free_settings={"sampler": "outliers", "gan-bert.sampler": "outliers+ctgan"},
        exhibits=_outlier_projection,
    )
