"""XGBoost on the row's features, joined to an LSTM on the card's transactions."""

import json
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from fraudray.models.batch import Batch
from fraudray.models.calibration import fit_logistic, sigmoid
from fraudray.models.clst import Lstm
from fraudray.models.contract import (
    BatchPredictor,
    Family,
    Files,
    Fitted,
    Model,
    StandIn,
    Trainer,
    in_probability,
    json_file,
    rescaled,
    under,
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
        weights, intercept = fit_logistic(probabilities, trainer.labels, trainer.weights)
        fusion = {_FUSION_FILE: json_file({"weights": weights, "intercept": intercept})}
        files = under("xgboost", trees.files) | under("lstm", network.files) | fusion
        return Fitted(files, _fused(trees.margins, network.margins, weights, intercept))

    @classmethod
    def load(cls, files: Files) -> BatchPredictor:
        members = XGBoost.load(within("xgboost", files)), Lstm.load(within("lstm", files))
        return _Fusion(*members, **json.loads(files[_FUSION_FILE])) if _FUSION_FILE in files else _Stack(*members)


@dataclass(frozen=True)
class _Pair(BatchPredictor):
    trees: BatchPredictor
    network: BatchPredictor

    def with_networks(self, stand_in: StandIn) -> BatchPredictor:
        return replace(self, network=self.network.with_networks(stand_in))


class _Stack(_Pair):
    def log_odds(self, batch: Batch, device: str = "cpu") -> np.ndarray:
        return self.network.log_odds(batch.with_feature(self.trees.log_odds(batch)), device)

    def attributions(self, batch: Batch, device: str = "cpu") -> np.ndarray:
        """What the network owes to XGBoost's prediction goes to the features behind that."""
        lead = batch.features.shape[1]
        parts = self.network.attributions(batch.with_feature(self.trees.log_odds(batch)), device)
        return np.delete(parts, lead, axis=1) + rescaled(self.trees.attributions(batch), parts[:, lead])


@dataclass(frozen=True)
class _Fusion(_Pair):
    weights: list[float]
    intercept: float

    def log_odds(self, batch: Batch, device: str = "cpu") -> np.ndarray:
        return _fused(self.trees.log_odds(batch), self.network.log_odds(batch, device), self.weights, self.intercept)

    def attributions(self, batch: Batch, device: str = "cpu") -> np.ndarray:
        trees, network = (in_probability(member, batch, device)[1] for member in (self.trees, self.network))
        return self.weights[0] * trees + self.weights[1] * network
