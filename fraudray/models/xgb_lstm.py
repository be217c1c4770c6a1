"""XGBoost on the row's features, joined to an LSTM on the card's transactions."""

import json
from typing import Literal, Self

import numpy as np

from fraudray.models.calibration import fit_logistic, sigmoid
from fraudray.models.clst import Lstm
from fraudray.models.contract import (
    Family,
    Files,
    Fitted,
    Model,
    Predictor,
    Trainer,
    in_probability,
    json_file,
    rescaled,
    under,
    with_lead,
    within,
)
from fraudray.models.xgboost import XGBoost

_FUSION_FILE = "fusion.json"


def _fused(trees: np.ndarray, network: np.ndarray, weights: list[float], intercept: float) -> np.ndarray:
    return weights[0] * sigmoid(trees) + weights[1] * sigmoid(network) + intercept


class XgbLstm(Model):
    name = "xgb-lstm"
    summary = "XGBoost and an LSTM, joined by a learnt sigmoid layer over their probabilities"
    extras = Lstm.extras
    is_neural = True

    fusion: Literal["sigmoid", "stacked"] = "sigmoid"  # stacked: XGBoost's prediction feeds the LSTM
    xgboost: XGBoost = XGBoost.model_validate({})
    lstm: Lstm = Lstm.model_validate({})

    @property
    def families(self) -> list[Family]:
        return [self.xgboost, self.lstm]

    def sized_for(self, rows: int, frauds: int) -> Self:
        return self.model_copy(update={part.name: part.sized_for(rows, frauds) for part in self.families})

    def check_frauds(self, frauds: int) -> None:
        super().check_frauds(frauds // 2 if self.fusion == "stacked" else frauds)

    def train(self, trainer: Trainer) -> Fitted:
        """Either way, what joins the two learns from predictions on rows that they were not fitted on."""
        if self.fusion == "stacked":
            trees = trainer.fit(self.xgboost, "earlier")
            network = trainer.fit(self.lstm, "later", lead=XGBoost.load(trees.files))
            return Fitted(under("xgboost", trees.files) | under("lstm", network.files), network.margins)
        trees, network = self.xgboost.train(trainer), trainer.fit(self.lstm)
        probabilities = np.stack([sigmoid(trees.margins), sigmoid(network.margins)], axis=1)
        weights, intercept = fit_logistic(probabilities, trainer.labels)
        fusion = {_FUSION_FILE: json_file({"weights": weights, "intercept": intercept})}
        files = under("xgboost", trees.files) | under("lstm", network.files) | fusion
        return Fitted(files, _fused(trees.margins, network.margins, weights, intercept))

    @classmethod
    def load(cls, files: Files) -> Predictor:
        return _Fusion(files) if _FUSION_FILE in files else _Stack(files)


class _Stack(Predictor):
    def __init__(self, files: Files) -> None:
        self.trees, self.network = XGBoost.load(within("xgboost", files)), Lstm.load(within("lstm", files))

    def margins(self, features: np.ndarray, device: str = "cpu") -> np.ndarray:
        lead = self.network.layout.own - 1
        return self.network.margins(with_lead(features, lead, self.trees.margins(features)), device)

    def contributions(self, features: np.ndarray, device: str = "cpu") -> np.ndarray:
        """What the network owes to XGBoost's prediction goes to the features behind that."""
        lead = self.network.layout.own - 1
        parts = self.network.contributions(with_lead(features, lead, self.trees.margins(features)), device)
        return np.delete(parts, lead, axis=1) + rescaled(self.trees.contributions(features), parts[:, lead])


class _Fusion(Predictor):
    def __init__(self, files: Files) -> None:
        self.trees, self.network = XGBoost.load(within("xgboost", files)), Lstm.load(within("lstm", files))
        self.layer = json.loads(files[_FUSION_FILE])

    def margins(self, features: np.ndarray, device: str = "cpu") -> np.ndarray:
        return _fused(self.trees.margins(features), self.network.margins(features, device), **self.layer)

    def contributions(self, features: np.ndarray, device: str = "cpu") -> np.ndarray:
        trees, network = (in_probability(member, features, device)[1] for member in (self.trees, self.network))
        return self.layer["weights"][0] * trees + self.layer["weights"][1] * network
