"""Reads our own scaling ladders, which the backtest of predictions uses."""

from pathlib import Path

import ablate
from ablate.analysis.paired import standard_error
from ablate.analysis.prediction import Size
from ablate.analysis.scores import paired, scores
from ablate.store.command import Command

FOLDER = Path(__file__).parents[2] / "results" / "reference" / "findings" / "ladders"


def parent(variant: str) -> str:
    return next((p for p in ("llama", "post-norm") if variant.startswith(f"{p}-")), "classic")


def sizes() -> dict[str, list[Size]]:
    """Returns each change's effect against its parent, at each size of the four-size ladder."""
    runs, (ladder,) = ablate.load_results(FOLDER), Command.read(FOLDER).ladders
    found: dict[str, list[Size]] = {}
    for setting, flops in ladder.flops.items():
        losses = scores(runs[runs.setting == setting])
        for variant in sorted(losses.keys() - {"classic"}):
            own = paired(losses[variant], base := losses[parent(variant)])
            size = Size(flops, base.mean(), own.mean(), standard_error(own), len(own) - 1)
            found.setdefault(variant, []).append(size)
    return found
