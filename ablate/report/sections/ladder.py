"""Writes the report's sentences and tables on how each effect is predicted to change at larger
scale.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from ablate.analysis.prediction import BACKTESTED, SIZES, STEP
from ablate.analysis.scale_up import target
from ablate.report.formats.elements import Table
from ablate.report.variant_runs import VariantRuns, withheld
from ablate.report.view import View
from ablate.report.words import MISSING, counted, listed, placed, short
from ablate.store.command import Ladder

TRENDS = {
    "grows": "it gets larger from size to size",
    "holds": "it is clear at the largest size and in the prediction, and no change in it was found "
    f"over the {SIZES} largest sizes",
    "fades": "it gets smaller from size to size",
    "reverses": "it is better at one size and worse at another",
    "cannot tell": "these runs do not show that it grows, holds, fades or reverses",
}
_MULTIPLIER = "Compute multiplier"


class LadderSection:
    def __init__(self, experiment: View, ladder: Ladder) -> None:
        self.view, self.ladder = experiment, ladder
        self.predictions, backtest = (
            [row for row in experiment.rows(table) if row.setting == ladder.name]
            for table in ("predictions", "backtest")
        )
        self.predicted = [row for row in self.predictions if math.isfinite(row.delta)]
        self._distance = target(ladder) / max(ladder.flops.values())
        self._tested = [row for row in backtest if math.isfinite(row.low + row.measured)]
        self._cells = [c for c in experiment.cells if c.setting in list(ladder.flops)[-SIZES:]]
        self._where = f" in {ladder.name}" if ladder.name else ""

    def leader(self) -> tuple[Any, VariantRuns]:
        """Returns the prediction and the largest size's runs of the variant that opens the report:
        the primary, or else the one with the largest gain, preferring a significant one.
        """
        view, top = self.view, self.view.settings[self.ladder.top]

        def rank(row: Any) -> tuple[bool, bool, float]:
            clear = top[row.variant].verdict == "better"
            return row.variant != view.asked.primary, not clear, view.metric.sign * row.delta

        row = min(self.predicted, key=rank)
        return row, top[row.variant]

    def _side(self, row: Any) -> str:
        """Returns "better" or "worse" if the predicted interval is all on one side of zero."""
        side = self.view.toward("better", "worse") if row.high < 0 else ""
        return self.view.toward("worse", "better") if row.low > 0 else side

    def prediction(self, row: Any) -> str:
        view = self.view
        conditions = view.conditions([cell for cell in self._cells if cell.variant == row.variant])
        meaning = f"so {row.variant} could be better or worse there"
        if side := self._side(row):
            meaning = f"so {row.variant} should be {side} there"
        return (
            f"At {short(row.flops)} FLOPs{self._where}, {short(self._distance)} times the compute, "
            f"the difference{conditions} is predicted to be {view.number(row.delta, '+')} "
            f"(95% interval {self._interval(row)}), {meaning}."
        )

    def outlook(self, leader: Any) -> str:
        """Returns a sentence on the leading variant's trend, and on the other variants."""
        trend = f"As compute rises, the effect {leader.trend}"
        if leader.trend == "cannot tell":
            trend = "These runs cannot tell whether the effect grows, holds or fades"
        claims = {
            "better": "should be better",
            "worse": "should be worse",
            "": "could go either way",
        }
        others = [row for row in self.predicted if row is not leader]
        groups = ([row.variant for row in others if self._side(row) == side] for side in claims)
        parts = [f"{listed(g, 3)} {c}" for g, c in zip(groups, claims.values(), strict=True) if g]
        return f"{trend}; of the other variants, {', and '.join(parts)}." if parts else f"{trend}."

    def limits(self) -> Iterator[str]:
        """Yields sentences on the variants that have no prediction, and on a distant budget."""
        if (count := len(self.ladder.flops)) < SIZES:
            yield f"There is no prediction: it takes {SIZES} sizes, and this ladder has {count}."
        lacking = [row.variant for row in self.predictions if math.isnan(row.delta)]
        top = self.view.settings.get(self.ladder.top, {})
        if absent := listed(name for name in lacking if name not in top):
            yield f"There is no prediction for {absent}, with no run at size {self.ladder.top}."
        if untested := [name for name in lacking if name in top]:
            reasons = withheld(cell for cell in self._cells if cell.variant in untested)
            problem = (
                f"There is no prediction for {listed(untested)}{self._where}: each of the {SIZES} "
                "largest sizes must give a difference with its interval."
            )
            yield " ".join([problem, *reasons])
        if self.predicted and self._distance > BACKTESTED:
            yield (
                f"Caution: the method has been backtested only up to {BACKTESTED:g} times the "
                "compute of the largest size. This far out, its interval has no track record."
            )

    def _interval(self, row: Any) -> str:
        ends = (self.view.number(end, "+") for end in (row.low, row.high))
        return MISSING if math.isnan(row.low) else " to ".join(ends)

    def multiplier(self, row: Any) -> str:
        least = min(self.ladder.flops.values()) / max(self.ladder.flops.values())
        bounds = {0: f"under {least:.2g}", math.inf: f"over {STEP:g}"}
        values = row.worth, row.worth_low, row.worth_high
        middle, low, high = (bounds.get(value) or f"{value:.2f}" for value in values)
        spread = f" ({low} to {high})" * (row.worth_low != row.worth_high)
        return "" if math.isnan(row.worth) else middle + spread

    def tables(self) -> Iterator[Table]:
        view, top = self.view, self.view.settings.get(self.ladder.top, {})
        verdicts = {name: cell.verdict for name, cell in top.items()}
        rows = [
            {"Variant": row.variant}
            | {"Verdict at the largest size": verdicts.get(row.variant, MISSING)}
            | self._estimate(row)
            | {"Trend": row.trend, _MULTIPLIER: self.multiplier(row)}
            for row in self.predictions
        ]
        used = {row["Trend"] for row in rows}
        notes = [
            f"Values are in {view.unit}. The prediction is the difference at the largest size. Its "
            f"interval also holds the straight line through the {SIZES} largest sizes, and room "
            "for a change of course.",
            *(f"{word.capitalize()}: {TRENDS[word]}." for word in TRENDS if word in used),
            "At the largest size, the baseline needs the multiplier times a variant's compute to "
            "match it." * any(row[_MULTIPLIER] for row in rows),
        ]
        if rows:
            title = placed(f"Predicted at {short(target(self.ladder))} FLOPs", self.ladder.name)
            yield Table.of(title, rows, " ".join(notes).strip())
        if rows := [
            {"Variant": row.variant}
            | self._estimate(row)
            | {"Measured": view.number(row.measured, "+")}
            | {"Inside": "yes" if row.low <= row.measured <= row.high else "NO"}
            for row in self._tested
        ]:
            inside = sum(row["Inside"] == "yes" for row in rows)
            title = f"Backtest: size {self.ladder.top}, predicted from those below it"
            note = f"{inside} of {counted(len(rows), 'interval')} held what was then measured."
            yield Table.of(title, rows, note)

    def _estimate(self, row: Any) -> dict[str, str]:
        return {"Predicted": self.view.number(row.delta, "+"), "95% interval": self._interval(row)}


def sections(experiment: View) -> list[LadderSection]:
    ladders = experiment.asked.ladders if "comparisons" in experiment.tables else []
    return [LadderSection(experiment, ladder) for ladder in ladders]


def warnings(experiment: View) -> Iterator[str]:
    again = listed(cell.setting for cell in experiment.cells if cell.mean["passes"] > 1)
    if again and experiment.asked.ladders:
        yield f"Repeated data: size {again} reads the text more than once. Use more text."


def setbacks(experiment: View) -> Iterator[str]:
    """Warns if the baseline does worse at a larger size, which may mean mistyped FLOPs."""
    for ladder in experiment.asked.ladders:
        cells = [cell for size in ladder.flops if (cell := experiment.baseline(size))]
        for less, more in pairwise(cells):
            if experiment.metric.sign * (more.score - less.score) > experiment.metric.margin:
                yield (
                    f"Worse with more compute: {more.variant} does worse at size {more.setting} "
                    f"than at {less.setting}, which has fewer FLOPs. Check their FLOPs and their "
                    "learning rates before you trust a prediction."
                )
