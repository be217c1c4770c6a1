"""The spec's `weight`: how many rows each row stands for."""

import numpy as np

from fraudray.config.specs import Spec
from fraudray.errors import FraudrayError


def checked_weights(weights: np.ndarray, spec: Spec, advice: str = "") -> np.ndarray:
    """The weights of the rows that are learnt from or judged. Other rows need none."""
    if not (is_usable := np.isfinite(weights) & (weights >= 0)).all():
        fault = "negative" if (weights < 0).any() else "empty, infinite or not a number"
        cure = "Make it a number from 0 up, as with coalesce() or abs(), or leave those rows out with label_applies."
        raise FraudrayError(
            f"The weight ({spec.weight}) is {fault} for some labelled rows, {np.sum(~is_usable):,} or more. "
            f"{cure} {advice}".strip()
        )
    return weights
