"""Rows for models and samplers, and a trainer that needs no Ray."""

from dataclasses import replace

import numpy as np

from fraudray.features.examples import Examples, Layout, Period
from fraudray.models.batch import Batch
from fraudray.models.contract import Family, Fitted, Fitting, Predictor, with_lead

LAYOUT = Layout(codes=(0, 10, 0, 0), step_codes=(0, 10), steps=3)


def examples(seed: int, rows: int = 20_000, rate: float = 0.005) -> Examples:
    """Rare frauds, found by a number, a category and a missing value together."""
    random = np.random.default_rng(seed)
    labels = (random.random(rows) < rate).astype(np.int8)
    features = random.normal(size=(rows, LAYOUT.width)).astype(np.float32)
    features[:, 0] += 3 * labels
    features[:, 1] = np.where(labels, 3, random.integers(0, 9, rows))
    features[random.random(rows) < 0.1 + 0.7 * labels, 2] = np.nan
    features[:, 5::2] = random.integers(0, 9, (rows, LAYOUT.steps))
    return Examples(features, labels)


def batch_of(features: np.ndarray) -> Batch:
    return Batch.of(features, LAYOUT)


TRAIN, VALIDATION = examples(0), examples(1)


def fitting_for(
    family: Family, train: Examples = TRAIN, validation: Examples = VALIDATION, lead: Predictor | None = None
) -> Fitting:
    layout = LAYOUT.up_to(family.steps_read)
    parts = [Examples(part.features[:, : layout.width], part.labels) for part in (train, validation)]
    if lead:
        parts = [with_lead(part, layout, lead) for part in parts]
        layout = replace(layout, codes=(*layout.codes, 0))
    return Fitting(parts[0], parts[1], layout, parts[0].features[train.labels == 1], family.fetch_pretrained())


class ContractTrainer:
    labels, weights = VALIDATION.labels, VALIDATION.weights

    def __init__(self) -> None:
        self.fits: list[tuple[str, Period, bool]] = []

    def fit(self, family: Family, period: Period = "all", lead: Predictor | None = None) -> Fitted:
        self.fits.append((family.name, period, lead is not None))
        is_early = np.arange(len(TRAIN.labels)) < len(TRAIN.labels) // 2
        whole = Examples(np.vstack([TRAIN.features, VALIDATION.features]), np.append(TRAIN.labels, VALIDATION.labels))
        train = {"all": TRAIN, "earlier": TRAIN.where(is_early), "later": TRAIN.where(~is_early)}.get(period, whole)
        fitting = replace(fitting_for(family, train, lead=lead), is_refit=train is whole)
        files = family.fit(fitting)
        return Fitted(files, family.load(files).log_odds(fitting.validation_batch))
