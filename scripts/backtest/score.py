"""Scores prediction intervals on hidden model sizes, and fits their one constant."""

import numpy as np

from ablate.analysis.prediction import Extrapolation
from scripts.backtest.public import Case

GRID = np.arange(5, 300) / 100
"""These are the candidates for `DRIFT`."""
WIDEST = 6
"""A fit keeps the median width under this many mean errors. With normal errors of one size, a 95%
interval would take 4.9, and the aim is to stay under 8.
"""


class Study:
    """Holds one study's hidden effects, and their intervals under each of `drifts`."""

    def __init__(self, cases: list[Case], drifts: np.ndarray = GRID) -> None:
        self.kinds = np.array([kind for kind, _ in cases])
        found = [Extrapolation(sizes[:-1], sizes[-1].flops) for _, sizes in cases]
        top, hidden = np.array([[size.delta for size in sizes[-2:]] for _, sizes in cases]).T
        low, high = np.stack([each.interval(drifts) for each in found], axis=-1)
        self.held, self.width = (low <= hidden) & (hidden <= high), high - low
        self.signed = low * high > 0
        self.error, self.small = abs(hidden - top), abs(top) <= np.median(abs(top))
        self.line_error = abs(hidden - [each.centres[1] for each in found])
        self.distance = np.array([sizes[-1].flops / sizes[-2].flops for _, sizes in cases])

    def score(self, row: int, kind: str = "") -> dict[str, float]:
        kept = (self.kinds == kind) | (not kind)
        width, error = np.median(self.width[row, kept]), self.error[kept].mean()
        return {
            "pairs": kept.sum(),
            "furthest": self.distance[kept].max(),
            "held": self.held[row, kept].mean(),
            "small held": self.held[row, kept & self.small].mean(),
            "width": width,
            "error": error,
            "ratio": width / error,
            "line error": self.line_error[kept].mean(),
            "signed": self.signed[row, kept].mean(),
        }


def fit(studies: list[Study]) -> int:
    """Returns the last row of `GRID` whose median width is under `WIDEST` mean errors in every
    study. A study's median width is far steadier than its coverage, which rests on a few runs.
    """
    widest = np.max([np.median(s.width, axis=1) / s.error.mean() for s in studies], axis=0)
    return int(np.flatnonzero(widest < WIDEST)[-1])
