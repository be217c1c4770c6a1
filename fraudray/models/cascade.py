"""A forest scores every row, and a slow model scores again only the most suspicious."""

from dataclasses import dataclass, replace

import numpy as np
from pydantic import BaseModel, Field

from fraudray.features.examples import at
from fraudray.models.batch import Batch
from fraudray.models.calibration import Calibration
from fraudray.models.contract import BatchPredictor, Files, Fitted, StandIn, under, within
from fraudray.models.lightgbm import LightGBM

CASCADE_FILE = "cascade.json"
_PASSED_A_FRAUD = 2
_MOST_WORTH_PASSING = 0.25


class Screen(LightGBM):
    name = "screen"
    summary = "The forest in front of a cascade"

    passes: float = Field(0.01, gt=0, le=1)  # this share of rows, or more where fraud is commoner


class _Joint(BaseModel):
    """Each side of the cut-off has its own calibration, which puts the two on one scale."""

    cutoff: float
    share_passed: float  # of the held-out rows
    below: Calibration
    above: Calibration

    def margins(self, screened: np.ndarray, rescored: np.ndarray) -> np.ndarray:
        margins = self.below.log_odds(screened)
        margins[screened >= self.cutoff] = self.above.log_odds(rescored)
        return margins


def fit_cascade(
    screen: Screen, screened: Fitted, deep: Fitted, labels: np.ndarray, weights: np.ndarray | None = None
) -> Fitted:
    rows, falling = np.ones(len(labels)) if weights is None else weights, np.argsort(-screened.margins)
    share = min(max(screen.passes, _PASSED_A_FRAUD * np.average(labels, weights=rows)), 1)
    ahead = np.cumsum(rows[falling])
    cutoff = float(screened.margins[falling[np.searchsorted(ahead, share * ahead[-1])]])
    higher = screened.margins[screened.margins > cutoff]
    if np.average(screened.margins >= cutoff, weights=rows) > 2 * share and len(higher):  # many rows tie there
        cutoff = float(higher.min())
    passed = screened.margins >= cutoff
    joint = _Joint(
        cutoff=cutoff,
        share_passed=float(np.average(passed, weights=rows)),
        below=Calibration.fit(screened.margins, labels, weights),
        above=Calibration.fit(deep.margins[passed], labels[passed], at(weights, passed)),
    )
    files = deep.files | under(Screen.name, screened.files) | {CASCADE_FILE: joint.model_dump_json().encode()}
    return Fitted(files, joint.margins(screened.margins, deep.margins[passed]))


def share_passed(files: Files) -> float:
    """The share of the held-out rows that reached the slow model. Without a cascade, all do."""
    return _Joint.model_validate_json(files[CASCADE_FILE]).share_passed if CASCADE_FILE in files else 1


def cascade_warnings(files: Files) -> list[str]:
    share = share_passed(files) if CASCADE_FILE in files else 0
    warning = f"The cascade passes {share:.0%} of the rows on, so it saves little time."
    return [warning] if share > _MOST_WORTH_PASSING else []


@dataclass(frozen=True)
class Cascade(BatchPredictor):
    screen: BatchPredictor
    deep: BatchPredictor
    joint: _Joint

    @classmethod
    def load(cls, deep: BatchPredictor, files: Files) -> "Cascade":
        return cls(Screen.load(within(Screen.name, files)), deep, _Joint.model_validate_json(files[CASCADE_FILE]))

    def passes(self, batch: Batch) -> np.ndarray:
        """A mask of the rows that the slow model scores."""
        return self.screen.log_odds(batch) >= self.joint.cutoff

    def log_odds(self, batch: Batch, device: str = "cpu") -> np.ndarray:
        screened = self.screen.log_odds(batch)
        return self.joint.margins(screened, self.deep.log_odds(batch.where(screened >= self.joint.cutoff), device))

    def attributions(self, batch: Batch, device: str = "cpu") -> np.ndarray:
        """The forest's, which say why the row was passed on. A network's cost more, unless they name neighbours."""
        parts = self.screen.attributions(batch)
        if batch.neighbours.size and (passed := self.passes(batch)).any():
            parts[passed] = self.deep.attributions(batch.where(passed), device)
        return parts

    def with_networks(self, stand_in: StandIn) -> BatchPredictor:
        return replace(self, deep=self.deep.with_networks(stand_in))
