"""Reads the public scaling ladders that the backtest uses. docs/scale.md describes the tables."""

import math
from collections.abc import Iterator
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pandas as pd

from ablate.analysis.prediction import SIZES, Size

GENERAL = ("openlm", "c4_val", "paloma_c4_en", "paloma_falcon-refinedweb", "paloma_redpajama")

Case = tuple[str, list[Size]]
"""Names a kind of ladder, and lists three sizes and the hidden size that follows them."""


def pairs(kind: str, losses: pd.DataFrame, noise: float) -> Iterator[Case]:
    """Yields a case for each pair of columns and each four successive sizes that both have.

    The index is proportional to compute. Each cell is one run, whose deviation is `noise`.
    """
    for base, other in combinations(losses.columns, 2):
        rows = losses[[base, other]].dropna().sort_index().itertuples()
        sizes = [Size(flops, b, v - b, math.sqrt(2) * noise) for flops, b, v in rows]
        for first in range(len(sizes) - SIZES):
            yield kind, sizes[first : first + SIZES + 1]


def optimizers(folder: Path) -> Iterator[Case]:
    runs = pd.read_csv(folder / "fantastic-optimizers.csv")
    params = runs["size"].map({"130m": 0.13, "300m": 0.3, "520m": 0.52, "1.2b": 1.2})
    runs["flops"] = params**2 * runs.chinchilla
    for kind, fixed in (("larger models", "chinchilla"), ("longer runs", "size")):
        for _, part in runs.groupby(fixed):
            yield from pairs(kind, part.pivot_table("cell_min_loss", "flops", "optimizer"), 0.0015)


def corpora(folder: Path, general: bool = True) -> Iterator[Case]:
    runs = pd.read_csv(folder / "gadre-overtraining.csv")
    runs["flops"] = runs.params.astype(float) * runs.tokens
    losses = [name for name in runs.filter(like="loss:") if name.endswith(GENERAL) == general]
    fourfold = np.log2(runs.chinchilla) % 2
    for kind, fixed in (("larger models", "chinchilla"), ("longer runs", ["params", fourfold])):
        for (_, part), loss in product(runs.groupby(fixed), losses):
            for _, sizes in pairs(kind, part.pivot_table(loss, "flops", "corpus"), 0.003):
                largest = sizes[-1].flops in runs.flops[runs.params > 1e9].to_numpy()
                yield "1.4B and 6.9B" if largest else kind, sizes


def shapes(folder: Path) -> Iterator[Case]:
    """Compares Gemstones' shapes within each class of size, and its two learning rates."""
    runs = pd.read_csv(folder / "gemstones.csv")
    edges, nominal = [0, 8e7, 2e8, 7e8, 1.5e9, math.inf], [5e7, 1e8, 5e8, 1e9, 2e9]
    runs["size"] = pd.cut(runs.params_active_precise, edges, labels=nominal).astype(float)
    runs["billions"] = (runs.tokens / 1e9).round()
    cooled = runs[runs.phase == "cool_end"]
    for _, part in cooled[cooled.billions.isin([11, 22, 44, 88])].groupby("size"):
        losses = part.pivot_table("final_loss", "billions", ["width", "depth"])
        yield from pairs("longer runs", losses, 0.003)
    aspect = (runs.width / runs.depth).groupby(runs["size"])
    ends = {end: runs[aspect.obj == aspect.transform(end)] for end in ("min", "max")}
    both = pd.concat(ends, names=["shape"]).reset_index()
    for _, part in both[both.phase == "cool_end"].groupby("billions"):
        yield from pairs("larger models", part.pivot_table("final_loss", "size", "shape"), 0.003)
    hot = both[both.phase.str.endswith("hot_477") & (both.billions % 20 == 0)]
    for _, part in hot.groupby(["shape", "billions"]):
        yield from pairs("larger models", part.pivot_table("final_loss", "size", "phase"), 0.003)


def routers(folder: Path) -> Iterator[Case]:
    """Compares a dense model and mixtures of 2 to 512 experts under three routers."""
    runs = pd.read_csv(folder / "curves.csv.gz").sort_values("step").groupby("hyper_id").tail(1)
    runs = runs.query("k == 1 and routing_frequency == 0.5 and flop_increase == 1")
    dense = runs[runs.router_type == "Dense"].groupby("model_size_label").flops_per_step.first()
    runs = runs.assign(flops=runs.model_size_label.map(dense))
    losses = runs.pivot_table("loss_validation", "flops", ["router_type", "num_experts"])
    yield from pairs("larger models", losses, 0.003)


def datasets(folder: Path) -> Iterator[Case]:
    """Compares six training sets. As on our own ladders, each budget has one model size, which is
    the nearest to 20 tokens a parameter among those that all six trained.
    """
    runs = pd.concat(pd.read_csv(folder / name) for name in ("sweep.csv", "extrapolation.csv"))
    runs = runs[runs.groupby(["iso_flop", "params"]).data.transform("nunique").to_numpy() == 6]
    off = np.log(runs.tokens / runs.params / 20).abs().to_numpy()
    nearest = runs.assign(off=off).sort_values("off").groupby("iso_flop").params.first()
    runs = runs[runs.params == runs.iso_flop.map(nearest)]
    for text in ("c4", "fineweb_100b", "fineweb_edu_100b", "slimpajama", "smollm"):
        losses = runs.pivot_table(f"eval/{text}_val/CrossEntropyLoss", "iso_flop", "data")
        for kind, sizes in pairs("larger models", losses, 0.003):
            yield "3.3B" if sizes[-1].flops == runs.iso_flop.max() else kind, sizes


def batch_sizes(folder: Path) -> Iterator[Case]:
    """Compares batch sizes, each at its best learning rate."""
    runs = pd.read_csv(folder / "dense_lr_bs_loss.csv")
    runs["flops"] = runs.N.astype(float) * runs.D
    length = pd.cut(runs.D / runs.N, [0, 30, 70])  # These are about 19 and 53 tokens a parameter.
    for kind, fixed in (("larger models", length), ("longer runs", "N")):
        for _, part in runs.groupby(fixed, observed=True):
            yield from pairs(kind, part.pivot_table("smooth loss", "flops", "bs", "min"), 0.0015)
