"""Five models, each with and without the features that come from time."""

from fraudray.config.specs import Spec
from fraudray.training.experiments.design import Candidate
from fraudray.training.papers.protocols import Protocol
from fraudray.training.papers.study import Experiment, Study, without_past

_FROM_TIME = ("Is_Weekend", "Avg_Transaction_Amount_7d")
_MEASURES = ["accuracy", "precision", "recall", "f1", "average_precision"]
_LOGISTIC = {"accuracy": 0.80, "recall": 0.64}  # given once, and said to be nearly the same for both groups


def _without_time(spec: Spec) -> Spec:
    numeric = tuple(column for column in spec.numeric if column not in _FROM_TIME)
    return without_past(spec).model_copy(update={"calendar": (), "numeric": numeric})


def study(quick: bool) -> Study:
    rows, settings = (30_000, {"trees": 100, "epochs": 4, "svm.max_rows": 4000}) if quick else (None, {"trees": 300})
    models = ["logistic", "svm", "xgboost", "lstm", "xgb-lstm"]
    candidates = [Candidate(model, model).with_settings(settings) for model in models]
    return Study(
        subject="XGBoost joined to an LSTM, with and without time-series features",
        spec="transactions50k",
        protocol=Protocol(
            "The paper does not say how it splits, so this assumes the usual 80:20 at random. That learns from "
            "transactions that come after the test rows, and from the same bursts of fraud."
        ),
        experiments=[
            Experiment(
                "With time features",
                candidates,
                _MEASURES,
                {"logistic": _LOGISTIC, "lstm": {"f1": 0.997}, "xgb-lstm": {"accuracy": 0.999}},
            ),
            Experiment(
                "Without time features",
                candidates,
                _MEASURES,
                {"logistic": _LOGISTIC, "xgboost": {"accuracy": 0.9989}, "lstm": {"f1": 0.991}},
                features=_without_time,
            ),
        ],
        notes=[
            "In the paper's 50,000-row set the label is a formula of two columns (Failed_Transaction_Count_7d >= 4 or "
            "Risk_Score > 0.85), so near-perfect figures on it prove little. Sparkov's cards have real sequences.",
            "Time features are the hour, the weekday, all of the card's past, and the set's own weekend flag and "
            "seven-day mean.",
            "No model is tuned. The paper's four tables are missing from our copy, so only its text gives figures.",
        ],
        reductions=[
            f"XGBoost has {settings['trees']} trees at most. The SVM and logistic regression learn from samples, and "
            "the LSTM from a draw of legitimate rows each epoch, as by default."
        ],
        sample_note=f"A sample of at most {rows or 0:,} rows, 4 epochs, and 4,000 rows for the SVM.",
        most_rows=rows,
    )
