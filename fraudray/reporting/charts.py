"""Charts as coordinates, which `parts.html` draws in SVG."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

WIDTH, HEIGHT = 340, 240
_MOST_TICKS = 6


@dataclass(frozen=True)
class Axis:
    """A chart's axis."""

    title: str
    ticks: Sequence[float]  # the first and the last are its ends
    form: str = "{:g}"
    log: bool = False
    labels: Sequence[str] = ()  # in place of the ticks' numbers

    @classmethod
    def around(cls, title: str, values: Iterable[float], form: str = "{:,g}", whole: bool = False) -> "Axis":
        """An axis with round ticks that hold all of the values."""
        values = list(values) or [0]
        low, high = min(values), max(values)
        rough = max((high - low) / (_MOST_TICKS - 1) or abs(high) / 10 or 1, whole)
        unit = 10 ** math.floor(math.log10(rough))
        step = next(unit * times for times in (1, 2, 5, 10) if unit * times >= rough)
        first = math.floor(low / step)
        return cls(title, [round(step * n, 12) for n in range(first, max(math.ceil(high / step), first + 1) + 1)], form)

    def shares(self, values: Any) -> np.ndarray:
        """How far along the axis each value lies, from 0 to 1."""
        low, high = self.ticks[0], self.ticks[-1]
        inside = np.clip(np.asarray(values, float), low, high)
        return np.log(inside / low) / math.log(high / low) if self.log else (inside - low) / (high - low)

    @property
    def marks(self) -> list[tuple[float, str]]:
        """Each tick's position, from 0 to 1, and its label."""
        labels = self.labels or map(self.form.format, self.ticks)
        return list(zip(self.shares(self.ticks).tolist(), labels, strict=True))


def share_axis(title: str) -> Axis:
    """A linear axis from 0 to 1."""
    return Axis(title, [0, 0.2, 0.4, 0.6, 0.8, 1])


def log_share_axis(title: str) -> Axis:
    """A logarithmic axis from 0.001% to 100%."""
    labels = ["≤0.001%", "0.01%", "0.1%", "1%", "10%", "100%"]
    return Axis(title, [1e-5, 1e-4, 1e-3, 0.01, 0.1, 1], log=True, labels=labels)


@dataclass(frozen=True)
class Series:
    """The points of one line, or one set of dots, bars or stems."""

    name: str
    across: Any
    up: Any
    kind: Literal["line", "dots", "bars", "stems"] = "line"


@dataclass(frozen=True)
class Chart:
    title: str
    across: Axis
    up: Axis
    series: Sequence[Series]
    shaded: tuple[float, str] | None = None  # from where on the across axis, and what that means
    events: Sequence[tuple[float, str]] = ()  # places on the across axis that get a dashed line, and why
    height: int = HEIGHT
    width = WIDTH

    def across_pixel(self, value: float) -> int:
        return round(float(self.across.shares(value)) * WIDTH)

    def path(self, series: Series) -> str:
        """The SVG path of a series, with at most one point a pixel."""
        shares = np.stack([self.across.shares(series.across), 1 - self.up.shares(series.up)], axis=1)
        pixels = np.rint(shares * [WIDTH, self.height]).astype(int)
        pixels = pixels[np.append(True, np.diff(pixels, axis=0).any(axis=1))[: len(pixels)]]
        if series.kind == "line":
            return "M" + "L".join(f"{x} {y}" for x, y in pixels) + "h0" if len(pixels) else ""
        end = "h0" if series.kind == "dots" else f"V{self.height}"
        return "".join(f"M{x} {y}{end}" for x, y in np.unique(pixels, axis=0))


def curve_charts(precisions: Sequence[Series], recalls: Sequence[Series]) -> list[Chart]:
    """The precision-recall chart and the ROC chart."""
    return [
        Chart("Precision and recall", share_axis("Recall"), share_axis("Precision"), precisions),
        Chart("ROC", log_share_axis("Legitimate rows alerted"), share_axis("Recall"), recalls),
    ]
