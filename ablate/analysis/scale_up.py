"""Builds the tables for an experiment run at several model sizes: predictions at a larger scale,
and a backtest that predicts the largest size from the smaller ones.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ablate.analysis.column_names import is_loss
from ablate.analysis.metrics import Metric
from ablate.analysis.paired import assumed_error, holm, standard_error, welch
from ablate.analysis.prediction import (
    SIZES,
    STEP,
    Prediction,
    Size,
    compute_multiplier,
    predict,
    trend,
)
from ablate.analysis.scores import paired, scores
from ablate.store.command import Command, CompareCommand, Ladder
from ablate.store.tables import Tables

_COMMON = ["variant", "flops", "delta", "low", "high"]
_COLUMNS = {
    "predictions": [*_COMMON, "trend", "worth", "worth_low", "worth_high", "setting"],
    "backtest": [*_COMMON, "measured", "setting"],
}
_NONE = Prediction(*[math.nan] * 5)
_NO_RUNS = pd.Series(dtype=float)
_Row = tuple[object, ...]
_Scores = dict[str, dict[str, pd.Series]]
"""Maps a model size and a variant to its score on each seed."""


def target(ladder: Ladder) -> float:
    """Returns the compute budget, in FLOPs, at which the variants' effects are predicted."""
    return ladder.predict or STEP * ladder.flops[ladder.top]


@dataclass(frozen=True)
class _Effect:
    """Holds the differences between one variant and the baseline, at each size that it has."""

    sizes: list[Size]
    judged: pd.DataFrame

    def predict(self, sizes: int, at: float) -> Prediction:
        """Predicts the effect at `at` FLOPs from only the `sizes` smallest model sizes.

        The prediction is NaN if a size that it needs has no valid test.
        """
        used = self.judged.iloc[:sizes].iloc[-SIZES:]
        if len(used) < SIZES or used.p_value.isna().any() or used.all_or_nothing.any():
            return _NONE
        return predict(self.sizes[:sizes], at)

    @property
    def signs(self) -> list[int]:
        decided = self.judged.verdict.isin(["better", "worse"])
        return np.sign(self.judged.delta).where(decided, 0).astype(int).tolist()


def _effects(
    ladder: Ladder, asked: Command, values: _Scores, compared: pd.DataFrame
) -> dict[str, _Effect]:
    """Returns each variant's effect along a ladder. A size at which the variant was never run is
    skipped, unless it is the largest.
    """
    found = {}
    for name, part in compared[compared.setting.isin(values)].groupby("variant", sort=False):
        judged = part.set_index("setting")
        judged = judged.reindex([s for s in values if s in judged.index or s == ladder.top])
        sizes = []
        for size, row in judged.iterrows():
            own, base = (values[size].get(n, _NO_RUNS) for n in (name, asked.baseline))
            error = (math.nan,) * 2 if math.isnan(row.p_value) else _error(asked, own, base)
            sizes.append(Size(ladder.flops[size], base.mean(skipna=False), row.delta, *error))
        found[name] = _Effect(sizes, judged)
    return found


def _error(asked: Command, own: pd.Series, base: pd.Series) -> tuple[float, float]:
    """Returns the standard error of a mean difference, and its degrees of freedom."""
    differences = paired(own, base)
    counts = [len(differences)] * 2 if asked.paired else [len(own), len(base)]
    if min(counts) < 2:
        return assumed_error(Metric.of(asked).noise or math.nan, *counts), math.inf
    if asked.paired:
        return standard_error(differences), len(differences) - 1
    return welch(own.to_numpy(), base.to_numpy()) if own.std() or base.std() else (0.0, 1.0)


def tables(asked: Command, runs: pd.DataFrame, compared: pd.DataFrame) -> Tables:
    rows: dict[str, list[_Row]] = {name: [] for name in _COLUMNS}
    for ladder in (ladder for ladder in asked.ladders if len(ladder.flops) >= SIZES):
        values = {size: scores(runs[runs.setting == size]) for size in ladder.flops}
        effects = _effects(ladder, asked, values, compared)
        rows["predictions"] += _predictions(asked, ladder, effects, values, runs)
        if len(ladder.flops) > SIZES:
            rows["backtest"] += [(n, *_backtest(each), ladder.name) for n, each in effects.items()]
    return {name: pd.DataFrame(each, columns=_COLUMNS[name]) for name, each in rows.items() if each}


def _predictions(
    asked: Command, ladder: Ladder, effects: dict[str, _Effect], values: _Scores, runs: pd.DataFrame
) -> Iterator[_Row]:
    at, metric = target(ladder), Metric.of(asked)
    # Only a loss on text is known to fall as a power of compute.
    outside_loss = isinstance(asked, CompareCommand) and is_loss(metric.name) and not metric.higher
    # Another trainer's variants need not have spent the baseline's FLOPs.
    spent = runs[(runs.setting == ladder.top) & (runs.status == "ok")].groupby("variant").flops
    shares = spent.mean() / ladder.flops[ladder.top] if outside_loss else {}
    # The multiplier uses every size that the baseline ran, even one that a variant lacks.
    ran = [size for size in values if asked.baseline in values[size]]
    flops = [ladder.flops[size] for size in ran]
    base = [values[size][asked.baseline].mean(skipna=False) for size in ran]
    found = [effect.predict(len(effect.sizes), at) for effect in effects.values()]
    absent = set(asked.family) - {asked.baseline, *effects}
    adjusted = holm([each.p_change for each in found] + [math.nan] * len(absent))
    for (name, effect), each, p in zip(effects.items(), found, adjusted, strict=False):
        top = effect.judged.iloc[-1]
        word = "cannot tell" if each is _NONE else trend(each, p, effect.signs, metric.margin)
        known = each is not _NONE and (outside_loss or not asked.decide_by)
        ends = [top.delta, top.ci_high, top.ci_low] if known else [math.nan] * 3
        multipliers = [compute_multiplier(flops, base, end) / shares.get(name, 1) for end in ends]
        yield name, at, each.delta, each.low, each.high, word, *multipliers, ladder.name


def _backtest(effect: _Effect) -> _Row:
    at, top = effect.sizes[-1].flops, effect.judged.iloc[-1]
    found = effect.predict(len(effect.sizes) - 1, at)
    measured = math.nan if math.isnan(top.p_value) else top.delta
    return at, found.delta, found.low, found.high, measured
