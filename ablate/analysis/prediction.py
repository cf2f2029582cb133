"""Predicts the difference between a variant and the baseline at more compute than was run, from the
differences measured at several smaller model sizes.

docs/scale.md gives the method and its backtest.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from ablate.analysis.paired import ALPHA

SIZES = 3
"""A prediction uses this many of the largest model sizes that were trained."""
STEP = 4.0
"""Distances in compute are counted in steps of this factor. The default prediction is one step."""
BACKTESTED = 23.0
"""The backtests on public runs reach this multiple of the compute of the largest size used."""
DRIFT = 0.7
"""The interval lets an effect drift by this multiple of `Extrapolation.scale`. scripts/backtest
fits it.
"""


class Size(NamedTuple):
    """Holds what was measured at one model size: the baseline's mean score, and the variant's
    difference from it, with that difference's standard error and degrees of freedom.
    """

    flops: float
    baseline: float
    delta: float
    error: float
    freedom: float = math.inf


@dataclass(frozen=True)
class Prediction:
    delta: float
    low: float
    high: float
    change: float
    """The change in the effect from the smallest model size used to the predicted budget, along a
    straight line fitted in log compute.
    """
    p_change: float


class Extrapolation:
    """Carries the differences at the largest model sizes forward to a budget of `at` FLOPs."""

    def __init__(self, sizes: Sequence[Size], at: float) -> None:
        flops, baseline, deltas, self._errors, self._freedoms = np.array(sizes[-SIZES:]).T
        x, far = np.log(flops / flops[-1]) / math.log(STEP), math.log(at / flops[-1], STEP)
        slope = (x - x.mean()) / np.square(x - x.mean()).sum()  # As weights of the sizes.
        top, rise = np.eye(SIZES)[-1], slope @ deltas
        self.centres = deltas[-1] + np.array([0, far * rise])
        """The effect if it stays as it is, and if it follows its straight line in log compute."""
        # A run at that budget would have its own noise, taken to be as large as the top size's.
        noise = [self._error(np.hypot(top + share * slope, top)) for share in (0, far)]
        self.noise = np.array([-stdtrit(freedom, ALPHA / 2) * error for error, freedom in noise])
        movement = math.sqrt(np.mean(np.square(np.diff(deltas)) / np.diff(x)))
        gain = max(abs(slope @ baseline), abs(slope @ (baseline + deltas)))
        # A factor may be zero by luck, so each counts for at least the standard error.
        factors = np.maximum([abs(deltas).max(), movement, gain], self._errors[-1])
        self.scale = far * np.cbrt(factors.prod())
        """An effect drifts further if it is large, if it has been moving, and if the models
        themselves are improving fast.
        """
        error, freedom = self._error(slope)
        self.change = rise * (far - x[0])
        self.p_change = 2 * stdtr(freedom, -abs(rise) / error) if error else 1.0

    def interval(self, drift: float | np.ndarray = DRIFT) -> np.ndarray:
        """Returns the interval's two ends, or a pair of arrays if `drift` is an array."""
        half = np.hypot(self.noise, np.expand_dims(drift, -1) * self.scale)
        return np.array([(self.centres - half).min(-1), (self.centres + half).max(-1)])

    def _error(self, weights: np.ndarray) -> tuple[float, float]:
        """Returns the standard error of a weighted sum of the differences at each model size, and
        Satterthwaite's degrees of freedom.
        """
        parts = np.square(weights * self._errors)
        spread = (np.square(parts) / self._freedoms).sum()
        return math.sqrt(parts.sum()), parts.sum() ** 2 / spread if spread else math.inf


def predict(sizes: Sequence[Size], at: float) -> Prediction:
    """Predicts the difference between a variant and the baseline at a budget of `at` FLOPs.

    The estimate is the difference at the largest model size. The interval also covers a linear
    extrapolation in log compute, the noise of the runs, and a drift away from both.
    """
    found = Extrapolation(sizes, at)
    low, high = found.interval()
    return Prediction(sizes[-1].delta, low, high, found.change, found.p_change)


def trend(found: Prediction, p_change: float, signs: Sequence[int], margin: float) -> str:
    """Returns whether an effect "grows", "holds", "fades" or "reverses" as compute rises, or
    "cannot tell".

    `p_change` has been corrected for the number of variants. `signs` has the sign of the difference
    at each model size, or 0 where the difference was not significant.
    """
    if min(signs) < 0 < max(signs):
        return "reverses"
    if (sign := min(signs) or max(signs)) and p_change < ALPHA and abs(found.change) > margin:
        return "grows" if sign * found.change > 0 else "fades"
    return "holds" if signs[-1] and found.low * found.high > 0 else "cannot tell"


def compute_multiplier(flops: Sequence[float], baseline: Sequence[float], delta: float) -> float:
    """Returns the multiple of the largest model's compute that the baseline would need to change
    its loss by `delta`.

    Between model sizes the loss is interpolated as a power law in compute. The last power law is
    extended to `STEP` times the largest compute. Outside that range the result is 0 or
    infinity.
    """
    if not (np.diff([*baseline, 0]) < 0).all() or math.isnan(delta):
        return math.nan
    x, y = np.log(np.array(flops) / flops[-1]), np.log(baseline)
    further = math.log(STEP)
    x, y = np.append(x, further), np.append(y, y[-1] + further * (y[-2] - y[-1]) / x[-2])
    wanted = math.log(max(baseline[-1] + delta, 1e-300))
    return math.exp(np.interp(-wanted, -y, x, left=-math.inf, right=math.inf))
