"""The benchmark's answer key is complete, can be run, and is split as its script says."""

import json
import runpy
from pathlib import Path

import pandas as pd
import pytest
import yaml

from ablate.model.gpt import GPT
from ablate.spec.benchmark import RECORDS
from ablate.spec.document import Document
from ablate.spec.spec import Spec
from ablate.training.step import build_optimizers
from scripts import findings
from scripts.benchmark import score
from scripts.benchmark.train import fitted

SCRIPT = runpy.run_path(str(Path(__file__).parents[1] / "scripts/benchmark/split.py"))
KEY = yaml.safe_load(SCRIPT["KEY"].read_text())
CHANGES = KEY["changes"]
LAYERS = 4
REFERENCE = {
    "data.corpus": "unused",
    "budget.steps": 1,
    "model": {"layers": LAYERS, "heads": 2, "width": 32, "context": 16},
    "model.norm": "rmsnorm",
    "model.mlp": "swiglu",
    "model.position": "rope",
    "train": {"optimizer": "muon", "lr": 0.01},
}


def test_the_key_has_enough_changes_of_every_kind():
    assert len({change["name"] for change in CHANGES}) == len(CHANGES) >= 30
    assert sum(change["sign"] != "better" for change in CHANGES) >= 10
    assert sum(c["sign"] != "none" and c["half"] == "second" for c in CHANGES) >= 10
    families = [
        "mlp",
        "attention",
        "positions",
        "norms",
        "residual",
        "embeddings",
        "heads",
        "optimizers",
    ]
    for half in ("first", "second"):
        assert {c["family"] for c in CHANGES if c["half"] == half} >= set(families)


def test_each_sign_follows_from_its_effect_and_has_a_source():
    for change in CHANGES:
        assert "https://" in change["source"]
        assert change["opened"].startswith(("primary", "quoted in"))
        if (effect := change["effect"]) is not None:
            real = "better" if effect < 0 else "worse"
            assert change["sign"] == (real if abs(effect) > KEY["scoring"]["margin"] else "none")


def test_the_script_reproduces_the_stored_split():
    assert SCRIPT["split"](CHANGES) == {change["name"]: change["half"] for change in CHANGES}
    first = {change["group"] for change in CHANGES if change["half"] == "first"}
    second = {change["group"] for change in CHANGES if change["half"] == "second"}
    assert not second & (first | set(SCRIPT["SEEN"].values()))


def test_every_baseline_and_variant_builds_and_they_differ():
    pytest.importorskip("pytorch_optimizer")
    for change in CHANGES:
        variants = {"before": change["baseline"], "after": change["baseline"] | change["keys"]}
        spec = Spec(Document.read(REFERENCE | {"variants": fitted(variants, LAYERS)}))
        before, after = (spec.variant(name).config for name in variants)
        assert before != after, change["name"]
        for config in (before, after):
            assert build_optimizers(GPT(config.model, 65, 0), config.train)


def pair(differences, params=(100, 100)):
    base = [4.0, 4.1, 3.9, 4.05]
    losses = {"a": base, "b": [loss + d for loss, d in zip(base, differences, strict=True)]}
    rows = [
        {"variant": name, "seed": seed, "val_loss": loss, "params": size}
        for (name, each), size in zip(losses.items(), params, strict=True)
        for seed, loss in enumerate(each)
    ]
    return pd.DataFrame(rows)


GAIN, TINY = [-0.05, -0.052, -0.049, -0.051], [-0.002, -0.003, -0.002, -0.0025]


@pytest.mark.parametrize(
    ("sign", "effect", "differences", "right", "contradicts"),
    [
        ("better", -0.05, GAIN, True, False),
        ("worse", 0.05, GAIN, False, True),
        ("none", 0.0, GAIN, False, True),
        ("none", 0.0, TINY, False, False),
        ("worse", 0.05, [-0.1, 0.1, -0.1, 0.05], False, False),
        ("worse", 0.05, [0.001, -0.001, 0.001, 0], True, True),
        ("worse", 0.015, [0.001, -0.001, 0.001, 0], True, False),
        ("worse", None, [0, 0.01, 0, float("nan")], True, False),
        ("none", 0.0, [0, 0.01, 0, float("nan")], False, True),
    ],
)
def test_scoring_follows_the_keys_rules(sign, effect, differences, right, contradicts):
    row = score.judged({"sign": sign, "effect": effect}, pair(differences), "a", "b")
    assert (row["right"], row["contradicts"]) == (right, contradicts)


def test_the_record_and_the_parameter_rule_count_as_the_key_says():
    cases = [("better", 120), ("worse", 120), ("better", 100), ("none", 80)]
    rows = pd.DataFrame(
        score.judged(
            {"name": f"c{i}", "family": "mlp", "sign": sign, "effect": None},
            pair(GAIN, (100, size)),
            *"ab",
        )
        for i, (sign, size) in enumerate(cases)
    )
    assert score.parameter_rule(rows) == (1.5, 2)
    assert score.record(rows) == {
        "right": 2,
        "real": 3,
        "interval": [0.094, 0.992],
        "contradictions": 2,
        "changes": 4,
        "errors": ["mlp (c1, c3)"],
    }


def test_the_record_that_reports_quote_is_that_of_the_stored_runs():
    assert json.loads(RECORDS.read_text()) == findings.records()
