"""What models and samplers are given: a float32 matrix, and what its columns are. Needs only NumPy."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

Period = Literal["all", "earlier", "later", "with held-out"]  # of the training rows


@dataclass(frozen=True)
class Layout:
    """The columns of a feature matrix: the row's own features, a step for each earlier transaction, and neighbours.

    Steps come newest first, so a model that reads fewer of them, or none, takes the first columns of the same matrix.
    """

    codes: tuple[int, ...]  # for each own feature, how many codes it has; 0 for a number
    step_codes: tuple[int, ...] = ()  # the same for the columns of one step
    steps: int = 0
    neighbours: tuple[int, ...] = (0, 0, 0)  # lists, places and channels, as `NeighbourLists` describes them
    compared: tuple[int, ...] = ()  # for each number of a neighbour, the own feature that is the same thing, or -1

    @property
    def own(self) -> int:
        """How many features the row itself has."""
        return len(self.codes)

    @property
    def named(self) -> int:
        """How many columns are features with a name, which are all but the neighbours'."""
        return self.own + self.steps * len(self.step_codes)

    @property
    def width(self) -> int:
        return self.named + math.prod(self.neighbours)

    @property
    def has_neighbours(self) -> bool:
        return bool(self.neighbours[0])

    @property
    def categorical(self) -> list[int]:
        return [position for position, count in enumerate(self.codes) if count]

    @property
    def numeric(self) -> list[int]:
        return [position for position, count in enumerate(self.codes) if not count]

    def up_to(self, steps: int) -> "Layout":
        """This layout with at most `steps` steps, and no neighbours."""
        return Layout(self.codes, self.step_codes, min(steps, self.steps))


@dataclass(frozen=True)
class Examples:
    """A feature matrix and its labels."""

    features: np.ndarray
    labels: np.ndarray
    synthetic: int = 0  # how many rows at the end a sampler made up
    weights: np.ndarray | None = None  # how many rows each stands for, by the spec or in a sample
    days: np.ndarray | None = None  # when each happened, if the spec has a time

    def where(self, keep: np.ndarray) -> "Examples":
        synthetic = int(keep[len(keep) - self.synthetic :].sum())
        return Examples(self.features[keep], self.labels[keep], synthetic, at(self.weights, keep), at(self.days, keep))

    @property
    def weights_or_ones(self) -> np.ndarray:
        return np.ones(len(self.labels)) if self.weights is None else self.weights

    def with_mean_weight_of_one(self) -> "Examples":
        """These rows with weights scaled to a mean of 1, so that a fit's penalties do not depend on their unit."""
        return self if self.weights is None else replace(self, weights=self.weights / self.weights.mean())

    def with_classes_alike(self) -> tuple["Examples", float]:
        """These rows with a mean weight of 1 in each class, and the factor that gives back their odds of fraud."""
        if self.weights is None or self.labels.min() == self.labels.max():
            return self.with_mean_weight_of_one(), 1
        means = np.bincount(self.labels, self.weights) / np.bincount(self.labels)
        return replace(self, weights=self.weights / means[self.labels]), float(means[1] / means[0])

    def with_synthetic(self, frauds: np.ndarray) -> "Examples":
        """These rows and synthetic frauds, each of the real ones' mean weight and day."""

        def extended(values: np.ndarray | None) -> np.ndarray | None:
            like = self.labels == self.labels.max()  # a worker's share may hold no fraud
            return None if values is None else np.append(values, np.full(len(frauds), values[like].mean()))

        features, labels = np.vstack([self.features, frauds]), np.pad(self.labels, (0, len(frauds)), constant_values=1)
        return Examples(features, labels, len(frauds), extended(self.weights), extended(self.days))


def at(values: np.ndarray | None, rows: np.ndarray | slice) -> np.ndarray | None:
    """Some rows of an optional column, such as the weights."""
    return None if values is None else values[rows]
