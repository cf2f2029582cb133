"""Backtests the prediction intervals on studies that did not fit them.

    python -m scripts.backtest FOLDER

FOLDER holds the public tables that docs/scale.md describes. Nothing is trained.
"""

import sys
from pathlib import Path

import pandas as pd

from ablate.analysis.prediction import DRIFT
from scripts.backtest import ladders, public
from scripts.backtest.score import GRID, Study, fit


def fitting(folder: Path) -> dict[str, Study]:
    """Returns the studies that chose the form of the interval and fit its constant."""
    return {
        "Optimizers": Study(list(public.optimizers(folder))),
        "Corpora": Study(list(public.corpora(folder))),
        "Shapes": Study(list(public.shapes(folder))),
        "Ours": Study([("larger models", sizes) for sizes in ladders.sizes().values()]),
    }


def held_out(folder: Path) -> dict[str, Study]:
    """Returns the studies that only test the interval. Never fit anything on them."""
    return {
        "Routers": Study(list(public.routers(folder))),
        "Datasets": Study(list(public.datasets(folder))),
        "Batch sizes": Study(list(public.batch_sizes(folder))),
    }


def show(title: str, studies: dict[str, Study], rows: dict[str, int]) -> None:
    scores = {
        (name, kind or "all"): study.score(rows[name], kind) | {"drift": GRID[rows[name]]}
        for name, study in studies.items()
        for kind in ("", *sorted(set(study.kinds)))
    }
    table = pd.DataFrame.from_dict(scores, orient="index")
    print(f"{title}:\n{table.to_string(float_format='{:.4f}'.format)}\n")


def main(folder: Path) -> None:
    studies = fitting(folder)
    others = {name: fit([studies[n] for n in studies if n != name]) for name in studies}
    show("Fitted without the study", studies, others)
    best = fit(list(studies.values()))
    print(f"All four studies give a drift of {GRID[best]}, and ablate uses {DRIFT}.\n")
    studies["Corpora, on code, PTB and German"] = Study(list(public.corpora(folder, general=False)))
    try:
        studies |= held_out(folder)
    except FileNotFoundError as error:
        print(f"The three studies that test the interval are left out: {error}.\n")
    show("Fitted on all four", studies, dict.fromkeys(studies, best))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
