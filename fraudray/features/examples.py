"""What models and samplers are given: a float32 matrix, and what its columns are. Needs only NumPy."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

Period = Literal["all", "earlier", "later", "with held-out"]  # of the training rows


@dataclass(frozen=True)
class Layout:
    """The columns of a feature matrix: the row's own features, then one step for each earlier transaction.

    Steps come newest first, so a model that reads fewer of them, or none, takes the first columns of the same matrix.
    """

    codes: tuple[int, ...]  # for each own feature, how many codes it has; 0 for a number
    step_codes: tuple[int, ...] = ()  # the same for the columns of one step
    steps: int = 0

    @property
    def own(self) -> int:
        """How many features the row itself has."""
        return len(self.codes)

    @property
    def width(self) -> int:
        return self.own + self.steps * len(self.step_codes)

    @property
    def categorical(self) -> list[int]:
        return [position for position, count in enumerate(self.codes) if count]

    @property
    def numeric(self) -> list[int]:
        return [position for position, count in enumerate(self.codes) if not count]

    def up_to(self, steps: int) -> "Layout":
        """This layout with at most `steps` steps."""
        return replace(self, steps=min(steps, self.steps))


@dataclass(frozen=True)
class Examples:
    """A feature matrix and its labels."""

    features: np.ndarray
    labels: np.ndarray
    synthetic: int = 0  # how many rows at the end a sampler made up

    def where(self, keep: np.ndarray) -> "Examples":
        return Examples(self.features[keep], self.labels[keep], int(keep[len(keep) - self.synthetic :].sum()))
