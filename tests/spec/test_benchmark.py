"""A benchmark lies beneath a spec, and its record is shown only where it applies."""

import json
import re

import pytest

import ablate
from ablate.errors import AblateError
from ablate.spec import folding
from ablate.spec.document import Document
from ablate.spec.shadowing import shadowed
from ablate.spec.spec import Spec
from tests import lab
from tests.lab import no_plots  # noqa: F401

PAIR = {"variants": {"baseline": {}, "mine": {"model.mlp": "gelu"}}}


def read(more=(), *overrides, scale=""):
    return Spec(Document.read({"benchmark": "small"} | PAIR | dict(more), overrides), scale)


def departures(more=(), *overrides):
    spec = read(more, *overrides)
    assert shadowed(spec) == [] and folding.is_faithful(spec)
    return spec.overridden(spec.settings[0])


@pytest.mark.parametrize("name", ["small", "medium"])
def test_four_lines_are_a_tuned_experiment_on_five_seeds(name):
    spec = read({"benchmark": name})
    config = spec.variant("mine").config
    assert (config.data.corpus, config.model.norm) == ("english-novels", {"type": "rmsnorm"})
    assert config.model.mlp == {"type": "gelu"} and len(spec.seeds) == 5
    assert spec.searches_lr("mine", spec.settings[0]) and departures({"benchmark": name}) == []


@pytest.mark.parametrize(
    ("more", "keys"),
    [
        ({"seeds": 8, "train.precision": "fp32", "model.layers": 4, "eval.every": 5}, []),
        ({"model.layers": 2}, ["model.layers"]),
        ({"data.corpus": "my.txt"}, ["data.corpus"]),
        ({"model.dropout": 0.1}, ["model.dropout"]),
        ({"train.optimizer.momentum": 0.9}, ["train.optimizer"]),
        ({"budget.steps": 10}, ["budget"]),
        ({"train.lr": 0.02}, ["train.lr"]),
        ({"variants": {"a": {"model.heads": 2}, "b": {"model.heads": 2}}}, ["model.heads"]),
        ({"variants": {"a": {"model.mlp": "relu"}, "b": {"model.mlp": "gelu"}}}, []),
        ({"model.mlp": "relu", "variants": {"a": {}, "b": {"model.mlp": "swiglu"}}}, []),
        ({"model.layers": 2, "variants": {"a": {}, "b": {"model.layers": 3}}}, ["model.layers"]),
    ],
)
def test_only_a_change_to_every_variant_voids_the_record(more, keys):
    assert departures(more) == keys


def test_the_command_line_and_an_extended_spec_lie_above_it(tmp_path):
    (tmp_path / "base.yaml").write_text("model.width: 32")
    assert departures({"extends": str(tmp_path / "base.yaml")}) == ["model.width"]
    assert departures({}, "model.context=32") == ["model.context"]


def test_keys_that_lose_their_meaning_are_dropped():
    changes = {"chars": {"data.tokenizer": "char"}, "whole": {"model.architecture": "transformers"}}
    spec = read({"variants": {"baseline": {}} | changes})
    baseline, chars, whole = (spec.variant(name).config for name in spec.names)
    assert (baseline.data.vocab_size, chars.data.vocab_size) == (1024, None)
    assert (whole.model.norm, whole.model.width) == ({"type": "layernorm"}, baseline.model.width)
    assert read({"data.task": "copy"}).variant("baseline").config.data.corpus == ""
    assert read({"data.mix.a.corpus": "a.txt"}).variant("baseline").config.data.corpus == ""
    assert read({"model.init_from": "a"}).variant("baseline").config.data.tokenizer == "char"


def test_an_unknown_benchmark_is_named():
    with pytest.raises(AblateError, match=r'spec:2: benchmark: no benchmark called "smal".*small'):
        read({"benchmark": "smal"})
    with pytest.raises(AblateError, match="should be one of: small, medium"):
        read({"benchmark": {"size": "small"}})


def test_modernize_has_a_scale_with_the_record():
    spec = Spec(Document.read(lab.ROOT / "experiments" / "modernize.yaml"), "benchmark")
    assert spec.overridden(spec.settings[0]) == []
    assert spec.variant("llama").config.model == read().variant("baseline").config.model


def test_the_answer_gives_the_record_or_says_that_there_is_none(tmp_path, monkeypatch):
    scores = {"right": 9, "real": 12, "interval": [0.4, 0.95], "contradictions": 1, "changes": 15}
    scores |= {"errors": ["heads"], "first_half_errors": ["positions"]}
    (file := tmp_path / "r.json").write_text(json.dumps({"small": scores}))
    monkeypatch.setattr("ablate.spec.benchmark.RECORDS", file)
    spec = lab.write(tmp_path)

    def last(*overrides):
        return lab.run(spec, *overrides, out="-".join(["out", *overrides]))[0]._summary.answer[-2]

    assert re.search("has no record of agreeing.*small gave 9 of 12", last())
    assert "does not apply, because the spec overrides data.corpus" in last("benchmark=small")
    assert "may change until it has one" in last("benchmark=medium")
    monkeypatch.setattr(Spec, "overridden", lambda *_: [])
    quoted = last("benchmark=small")
    assert "9 the right sign (75%, 95% interval 40% to 95%)" in quoted
    assert "With 3 changes known to do nothing, 1 of its 15 verdicts contradicted" in quoted
    assert "It erred on heads. Among the changes that the score leaves out, it also" in quoted
    assert "it also erred on positions. docs/benchmark.md says" in quoted


def test_a_plan_says_before_training_that_the_record_will_not_apply(tmp_path, caplog):
    with caplog.at_level("INFO", "ablate"):
        ablate.plan(lab.write(tmp_path), ["benchmark=small", "data.tokenizer=char"], workers=0)
    assert "benchmark: small applies, because the spec overrides data.corpus" in caplog.text


def test_a_plan_says_that_medium_has_no_record(tmp_path, caplog):
    with caplog.at_level("INFO", "ablate"):
        ablate.plan(lab.write(tmp_path), ["benchmark=medium", "data.tokenizer=char"], workers=0)
    assert "medium has no record yet" in caplog.text and "overrides" not in caplog.text
