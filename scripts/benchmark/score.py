"""Scores stored runs against the answer key, by the rules at the top of key.yaml."""

import math
from functools import cache
from typing import Any

import pandas as pd
from scipy.stats import binomtest

import ablate
from scripts.benchmark.train import KEY, TABLES, cells

MARGIN = KEY["scoring"]["margin"]
_MORE_PARAMETERS = 0.01
_KINDS = {"heads": "the output head", "residual": "the layout of blocks"}
"""Spells out the families whose names in the key would mislead a report's reader."""


def sign_of(difference: float) -> str:
    return "better" if difference < 0 else "worse" if difference > 0 else "none"


def contradicts(change: dict[str, Any], verdict: str, low: float, high: float) -> bool:
    """Returns whether our verdict, with its interval, contradicts a change's source."""
    if change["sign"] == "none":
        return verdict in ("better", "worse") and (low > MARGIN or high < -MARGIN)
    if verdict == "equivalent":
        return change["effect"] is None or abs(change["effect"]) >= 2 * MARGIN
    return verdict in ("better", "worse") and verdict != change["sign"]


def judged(change: dict[str, Any], runs: pd.DataFrame, before: str, after: str) -> dict[str, Any]:
    """Returns a change with our effect, our verdict and the answer of the rule on parameters."""
    pair = runs[runs.variant.isin([before, after])]
    (row,) = ablate.compare(pair, before, metric="val_loss", margin=MARGIN).itertuples()
    delta, low, high, verdict = row.delta, row.ci_low, row.ci_high, row.verdict
    if row.diverged and not row.baseline_diverged:
        delta, low, high, verdict = math.inf, math.inf, math.inf, "worse"
    params = pair.groupby("variant").params.first()
    growth = params[after] / params[before] - 1
    right, contrary = sign_of(delta) == change["sign"], contradicts(change, verdict, low, high)
    return change | {
        "delta": delta,
        "low": low,
        "high": high,
        "verdict": verdict,
        "seeds": row.seeds,
        "right": right,
        "contradicts": contrary,
        "errs": contrary or (change["sign"] != "none" and not right),
        "by_parameters": sign_of(-growth * (abs(growth) > _MORE_PARAMETERS)),
    }


@cache
def results(setting: str, half: str) -> pd.DataFrame:
    """Returns a row for each change of a half."""
    runs, (_, pairs) = pd.read_parquet(TABLES / f"{setting}-{half}.parquet"), cells(setting, half)
    changes = (change for change in KEY["changes"] if change["half"] == half)
    return pd.DataFrame([judged(change, runs, *pairs[change["name"]]) for change in changes])


def record(rows: pd.DataFrame) -> dict[str, Any]:
    """Returns the score that a report quotes. Its interval is Clopper and Pearson's."""
    real = rows[rows.sign != "none"]
    right = int(real.right.sum())
    kinds = rows[rows.errs].groupby("family").name.agg(", ".join).rename(_KINDS)
    return {
        "right": right,
        "real": len(real),
        "interval": [round(end, 3) for end in binomtest(right, len(real)).proportion_ci()],
        "contradictions": int(rows.contradicts.sum()),
        "changes": len(rows),
        "errors": [kind if names == kind else f"{kind} ({names})" for kind, names in kinds.items()],
    }


def parameter_rule(rows: pd.DataFrame) -> tuple[float, int]:
    """Returns the right signs and the contradictions of "whatever adds parameters wins"."""
    real, says = rows.sign != "none", rows.by_parameters != "none"
    right = (real & (rows.by_parameters == rows.sign)).sum() + (real & ~says).sum() / 2
    return right, int((says & (rows.by_parameters != rows.sign)).sum())
