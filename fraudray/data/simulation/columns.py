"""Simulated rows, held as a dataclass with one array for each column."""

from typing import Self

import numpy as np


class Columns:
    """The base of such a dataclass."""

    def where(self, chosen: np.ndarray) -> Self:
        return type(self)(*(values[chosen] for values in vars(self).values()))

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))
