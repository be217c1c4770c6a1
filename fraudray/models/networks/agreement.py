"""Whether a GPU's scores are the CPU's, as far as half precision allows."""

from dataclasses import dataclass

import numpy as np

TOLERANCE = 0.02  # in probability
_ALERTS_THAT_MAY_DIFFER = 0.01


@dataclass(frozen=True)
class Agreement:
    """How far a GPU's scores and alerts differ from the CPU's."""

    largest_difference: float
    alerts: int  # on the CPU
    alerts_differing: int

    @classmethod
    def of(cls, on_cpu: np.ndarray, on_gpu: np.ndarray, threshold: float) -> "Agreement":
        alerts = on_cpu >= threshold
        differing = alerts != (on_gpu >= threshold)
        return cls(float(np.abs(on_cpu - on_gpu).max()), int(alerts.sum()), int(differing.sum()))

    @property
    def holds(self) -> bool:
        """Whether they agree. One alert may always differ, since a row at the threshold can fall on either side."""
        allowed = max(_ALERTS_THAT_MAY_DIFFER * self.alerts, 1)
        return self.largest_difference <= TOLERANCE and self.alerts_differing <= allowed

    def __str__(self) -> str:
        return (
            f"scores differ by up to {self.largest_difference:.1e}, and {self.alerts_differing:,} of "
            f"{self.alerts:,} alerts: {'agree' if self.holds else 'DISAGREE'}"
        )
