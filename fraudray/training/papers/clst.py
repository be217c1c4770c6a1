"""CLST against logistic regression and an SVM: before and after tuning, in parts, and on ten folds."""

from fraudray.models.clst import PAPER
from fraudray.training.experiments.design import Candidate
from fraudray.training.papers.protocols import Protocol
from fraudray.training.papers.study import Experiment, Study

_SHAPE = {
    key: PAPER[key] for key in ("learning_rate", "l2", "dense_layers", "dropout", "units", "filters", "kernel_size")
}
_ABLATIONS = {
    "MLP only": "mlp",
    "CNN only": "cnn",
    "LSTM only": "lstm",
    "No dense layers": "no-dense",
    "No fusion": "no-fusion",
    "CLST": "full",
}
_MEASURES = ["precision", "recall", "f1", "roc_auc"]


def _figures(*values: float) -> dict[str, float]:
    return dict(zip(_MEASURES, values, strict=False))


def study(quick: bool) -> Study:
    rows, epochs, trials, folds, svm_rows = (40_000, 2, 2, 2, 4000) if quick else (None, 6, 4, 10, 40_000)
    schedule = {"epochs": epochs, "batch_size": 512, "r_maj": "all"}
    tuned = _SHAPE | schedule
    models = [
        Candidate("logistic", "logistic", trials=trials),
        Candidate("svm", "svm", {"max_rows": svm_rows}, trials),
        Candidate("CLST before tuning", "clst", schedule),
        Candidate("CLST after tuning", "clst", schedule, trials, first_trial=_SHAPE),
    ]
    return Study(
        subject="a CNN and an LSTM side by side (Enhanced Credit Card Fraud Detection Using Deep Hybrid CLST Model)",
        spec="european",
        protocol=Protocol(
            "Going by the order of the paper's steps, SMOTE balances all rows before a split, taken here to be random, "
            "so the model trains on synthetic frauds made from its test frauds. It is judged on real rows only, since "
            "the paper's tables show the natural fraud rate.",
            first="smote",
        ),
        experiments=[
            Experiment(
                "Baselines, and CLST before and after tuning",
                models,
                ["accuracy", *_MEASURES, "average_precision"],
                {
                    "logistic": _figures(0.06, 0.92, 0.11) | {"accuracy": 0.97},
                    "svm": _figures(0.09, 0.87, 0.16) | {"accuracy": 0.98},
                    "CLST before tuning": _figures(0.70, 0.83, 0.76, 0.9733) | {"accuracy": 0.9995},
                    "CLST after tuning": _figures(0.83, 0.99, 0.91, 0.9995) | {"accuracy": 0.9998},
                },
            ),
            Experiment(
                "Ablations",
                [Candidate(name, "clst", tuned | {"variant": variant}) for name, variant in _ABLATIONS.items()],
                [*_MEASURES, "average_precision"],
                {
                    "CNN only": _figures(0.65, 0.84, 0.73, 0.9601),
                    "LSTM only": _figures(0.62, 0.85, 0.72, 0.956),
                    "No dense layers": _figures(0.74, 0.81, 0.77, 0.909),
                    "No fusion": _figures(0.70, 0.83, 0.76, 0.9733),
                    "CLST": _figures(0.83, 1.00, 0.91, 0.9995),
                },
            ),
            Experiment(
                "Cross-validation and throughput",
                [Candidate("CLST", "clst", tuned | {"epochs": 1})],
                ["accuracy", "log_loss", "f1", "average_precision"],
                {"CLST": {"accuracy": 0.9989, "log_loss": 0.0101, "scoring_rows_a_second": 1_000_000}},
                folds=folds,
            ),
        ],
        notes=[
            f"Logistic regression, the SVM and CLST each get a random search of {trials} trials on training rows. "
            "CLST's first trial, the ablations and the folds have the shape in the paper's Table 3.",
            "The paper does not give the network before tuning, so that is fraudray's default shape.",
            "Leak-free folds are rolling test periods over the later half of the rows.",
            "The paper's throughput is a lower bound, on a GPU. Ours is of one trial's device, by default one core.",
        ],
        reductions=[
            f"{epochs} epochs, and one in cross-validation, in batches of 512 with a falling learning rate "
            "(the paper: 20 epochs, batches of 32).",
            f"The SVM learns from {svm_rows:,} rows at most.",
        ],
        sample_note=f"A sample of at most {rows or 0:,} rows, and {folds} folds (the paper: all rows, and 10).",
        most_rows=rows,
        leak_free_settings={"sampler": "smote"},
    )
