"""Naive Bayes over binned features, as an example of a model family for fraudray."""

import json
from typing import ClassVar

import numpy as np
from pydantic import Field

from fraudray.models.contract import Family, Files, Fitting, Predictor, json_file


def bins_of(values: np.ndarray, edges: list[float]) -> np.ndarray:
    """Each value's bin. The last is for missing values."""
    return np.where(np.isnan(values), len(edges) + 1, np.searchsorted(edges, values))


class BinWeights(Predictor):
    def __init__(self, saved: dict) -> None:
        self.prior, self.columns = saved["prior"], saved["columns"]

    def contributions(self, features: np.ndarray, device: str = "cpu") -> np.ndarray:
        parts = np.zeros(features.shape)  # in a vote, there may be more columns than it was trained on
        for place, (edges, weights) in enumerate(self.columns):
            parts[:, place] = np.take(weights, bins_of(features[:, place], edges))
        return parts

    def margins(self, features: np.ndarray, device: str = "cpu") -> np.ndarray:
        return self.prior + self.contributions(features).sum(axis=1)


class NaiveBayes(Family):
    name = "naive-bayes"
    summary = "Naive Bayes over binned features"
    search_space: ClassVar = {"bins": {"low": 8, "high": 64}}

    bins: int = Field(32, ge=2)

    def _fit(self, fitting: Fitting, natural_odds: float) -> Files:
        rows, is_fraud, columns = fitting.train.features, fitting.train.labels == 1, []
        weights = fitting.train.weights_or_ones
        for values, codes in zip(rows.T, fitting.layout.codes, strict=True):
            quantiles = np.quantile(np.nan_to_num(values), np.arange(1, self.bins) / self.bins)
            edges = list(range(codes)) if codes else np.unique(quantiles).tolist()
            bins = bins_of(values, edges)
            frauds, others = (np.bincount(bins, weights * mask, len(edges) + 2) + 0.5 for mask in (is_fraud, ~is_fraud))
            columns.append((edges, np.log(frauds / frauds.sum() / (others / others.sum())).tolist()))
        return {"weights.json": json_file({"prior": float(np.log(natural_odds)), "columns": columns})}

    @classmethod
    def load(cls, files: Files) -> Predictor:
        return BinWeights(json.loads(files["weights.json"]))
