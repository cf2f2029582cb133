"""Experiments on a pretend GPU, which is the CPU with kernels that can be made wrong."""

from dataclasses import replace

import pytest
import torch.nn.functional as F

import ablate
from ablate.components.mlps import GELU
from ablate.errors import AblateError
from ablate.evaluation import agreement
from ablate.experiment import experiment
from ablate.training.probe import device_name
from ablate.training.step import Stepper
from tests import lab
from tests.training import tiny


@pytest.fixture
def gpu(monkeypatch):
    """Holds the modes in which GELU is wrong, and the comparisons that have been made."""

    class Gpu:
        wrong, compared, mode = set(), [], set()

    def find(*given):
        cpu = real_find(*given)
        features = {"half_precision": "bf16", "can_compile": True, "kinds": {name: ["cpu"]}}
        return replace(cpu, type="cuda", **features)

    def one_pass(config, vocab_size, training, device, *compiled, **noise):
        if compiled:  # Only the pass on the GPU says whether to compile.
            Gpu.mode = {"any", config.train.precision, *["compiled"] * compiled[0]}
            Gpu.compared.append((config.model.mlp["type"], config.train.precision, compiled[0]))
        try:
            return real_pass(config, vocab_size, training, device, *compiled, **noise)
        finally:
            Gpu.mode = set()

    def gelu(x, **options):
        if "compiled" in Gpu.wrong & Gpu.mode:
            raise RuntimeError("no such kernel")
        return real_gelu(-x if Gpu.wrong & Gpu.mode else x, **options)

    name = device_name(tiny.CPU)
    real_find, real_pass, real_gelu = experiment.find, agreement._pass, F.gelu
    monkeypatch.setattr(experiment, "find", find)
    monkeypatch.setattr(agreement, "_pass", one_pass)
    monkeypatch.setattr(GELU, "activation", staticmethod(gelu))
    monkeypatch.setattr(agreement, "_TOKENS", 256)
    monkeypatch.setattr(Stepper, "compile", lambda *_: None)
    monkeypatch.setattr("ablate.planning.planner._COMPILE_STEPS_ON_CUDA", 1)
    return Gpu


def test_a_sound_gpu_is_checked_once(gpu, tmp_path):
    lab.run(spec := lab.write(tmp_path))
    results, trained = lab.run(spec, "seeds=3")
    assert sorted(gpu.compared) == [("gelu", "bf16", True), ("relu", "bf16", True)]
    assert len(trained) == 2 and set(results.runs.gpu_check) == {"passed"}
    assert "checked against CPU float32" in results._repr_html_()


@pytest.mark.parametrize(
    ("wrong", "precision", "compiled", "said"),
    [
        ("compiled", "bf16", False, "train.compile=false, since"),
        ("bf16", "fp32", True, "train.precision=fp32, since"),
    ],
)
def test_all_variants_fall_back_even_those_already_trained(
    gpu, tmp_path, caplog, wrong, precision, compiled, said
):
    gpu.wrong.add(wrong)
    lab.run(spec := lab.write(tmp_path, **{"model.dropout": 0.1}), only=["plain"])
    results, trained = lab.run(spec)
    assert len(trained) == 4 and "So all variants now train with" in caplog.text
    assert set(results.runs.precision) == {precision} and set(results.runs.compiled) == {compiled}
    assert f"GPU fallback: all variants were switched to {said}" in results._repr_html_()
    planned = ablate.plan(spec, out=tmp_path / "out", device="cpu", workers=0)
    assert {run["run_id"] for run in planned} == set(results.runs.run_id)


def test_a_written_setting_is_never_overridden(gpu, tmp_path):
    gpu.wrong.add("bf16")
    with pytest.raises(AblateError, match=r"gelu.*differs.*passes with train.precision=fp32"):
        lab.run(lab.write(tmp_path), "train.precision=bf16")
    assert not (tmp_path / "out" / "runs").exists()


def test_a_gpu_that_is_always_wrong_trains_only_if_told_to(gpu, tmp_path, monkeypatch):
    gpu.wrong.add("any")
    with pytest.raises(AblateError, match="fails even uncompiled in fp32"):
        lab.run(spec := lab.write(tmp_path))
    monkeypatch.setenv("ABLATE_TRUST_GPU", "1")
    results, _ = lab.run(spec)
    assert set(results.runs.precision) == {"bf16"}
    assert "Unverified GPU: the results of gelu may be wrong" in results._repr_html_()


def test_a_search_falls_back_before_its_study_begins(gpu, tmp_path):
    gpu.wrong.add("bf16")
    search = {"search.space": {"train.lr": [1e-3, 1e-2]}, "model.mlp": "gelu"}
    spec = lab.write(tmp_path, variants={"plain": {}}, **search)
    assert set(lab.search(spec, trials=1).runs.precision) == {"fp32"}
    assert set(lab.search(spec, trials=2).runs.status) == {"ok"}


def test_a_node_with_another_kind_of_gpu_checks_itself(gpu, tmp_path, monkeypatch):
    lab.run(spec := lab.write(tmp_path))
    gpu.wrong.add("any")
    monkeypatch.setattr("ablate.training.probe.device_name", lambda _: "another GPU")
    monkeypatch.setattr("ablate.workers.tasks._COMPARED_HERE", {})
    runs = lab.run(spec, "seeds=3")[0].runs.query("seed == 2").set_index("variant")
    assert runs.gpu_check["plain"] == "passed" and "on another GPU failed" in runs.error["gelu"]
