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
    json_file,
    rescaled,
    under,
    within,
)
from fraudray.models.learnt_vote import LearntVote, weighted_sum
from fraudray.models.xgboost import XGBoost

_FUSION_FILE = "fusion.json"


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
        return Fitted(files, weighted_sum(list(probabilities.T), weights, intercept))

    @classmethod
    def load(cls, files: Files) -> BatchPredictor:
        members = XGBoost.load(within("xgboost", files)), Lstm.load(within("lstm", files))
        if _FUSION_FILE in files:
            return LearntVote(members, **json.loads(files[_FUSION_FILE]), of_probabilities=True)
        return _Stack(*members)


@dataclass(frozen=True)
class _Stack(BatchPredictor):
    trees: BatchPredictor
    network: BatchPredictor

    def with_networks(self, stand_in: StandIn) -> BatchPredictor:
        return replace(self, network=self.network.with_networks(stand_in))

    def log_odds(self, batch: Batch, device: str = "cpu") -> np.ndarray:
        return self.network.log_odds(batch.with_feature(self.trees.log_odds(batch)), device)

    def attributions(self, batch: Batch, device: str = "cpu") -> np.ndarray:
        """What the network owes to XGBoost's prediction goes to the features behind that."""
        lead = batch.features.shape[1]
        parts = self.network.attributions(batch.with_feature(self.trees.log_odds(batch)), device)
        return np.delete(parts, lead, axis=1) + rescaled(self.trees.attributions(batch), parts[:, lead])
