"""The targets for a GPU. Those of speed are for an H100."""

import gc
from dataclasses import replace

import pytest
import torch

import ablate as api
from ablate.training.device import configured
from ablate.training.loop import Trainer
from ablate.training.memory import peak
from ablate.training.probe import probe
from tests.benchmarks import plain_gpt
from tests.benchmarks.stacked_seeds import stacked_step
from tests.benchmarks.timing import (
    EXPERIMENTS,
    TEXT,
    ablate,
    plain,
    shipped,
    side_by_side,
    training_step,
)
from tests.training import tiny
from tests.training.test_cuda import half

pytestmark = pytest.mark.cuda


def test_tutorial_step(figure):
    precision = half()
    config = shipped("tutorial", "gpu", **{"train.precision": precision, "train.compile": True})
    (theirs,) = side_by_side(plain_gpt.Trainer(plain_gpt.RECIPES["tutorial"], TEXT, "cuda").step)
    with configured(torch.device("cuda:0"), precision, 1):
        (ours,) = side_by_side(training_step(config, "cuda"), calls=20)
    figure("a full-size tutorial step, ms", 1000 * ours, most=5)
    figure("  times as fast as the plain GPT's", theirs / ours, least=4)


def test_sweep_of_small_models(figure, tmp_path):
    corpus = tmp_path / "text.txt"
    corpus.write_text("".join(chr(48 + token) for token in TEXT.tolist()))
    seconds, _ = plain(corpus, "small", 4)
    options = "--scale", "cpu", "--device", "cuda", "--workers", 12, "--out", tmp_path / "out"
    ours = ablate("run", EXPERIMENTS / "modernize.yaml", f"data.corpus={corpus}", *options)
    rate = len(api.load_results(tmp_path / "out")) / ours.seconds
    figure("a sweep of small models: times the plain GPT's runs a minute", rate * seconds / 4, 10)


def test_stacking_seeds(figure):
    gpu = torch.device("cuda:0")
    precision = half()
    config = shipped("modernize", "gpu", **{"train.precision": precision, "train.lr": 1e-3})
    with configured(gpu, precision, 1):
        one, five = side_by_side(training_step(config, gpu), stacked_step(config, 5, gpu))
    figure("a step of modernize's gpu scale, ms", 1000 * one)
    figure("  five seeds stacked in one model: times as fast as one by one", 5 * one / five)


SMALL = {"layers": 6, "heads": 6, "width": 384, "context": 256, "train": {"batch_size": 64}}
LLAMA = {"norm": "rmsnorm", "mlp": "swiglu", "position": "rope", "data": {"vocab_size": 50_304}}
BILLION = LLAMA | {"layers": 16, "heads": 16, "width": 2048, "context": 8192}
THRIFTY = {"batch_size": 8, "accumulate": 2, "optimizer": "muon", "gradient_checkpointing": True}
MODELS = {
    "tutorial": SMALL | {"dropout": 0.2},
    "llama": SMALL | LLAMA,
    "relative": SMALL | {"position": "relative"},
    "sinks": SMALL | {"mixer": "sinks"},
    "deltanet": SMALL | {"mixer": "gated_deltanet"},
    "mamba2": SMALL | {"mixer": "mamba2"},
    "a billion": BILLION | {"train": {"batch_size": 1}},
    "a billion, Muon, recomputed": BILLION | {"train": THRIFTY},
}


@pytest.mark.parametrize("name", MODELS)
def test_planned_memory(figure, name):
    gpu = torch.device("cuda:0")
    precision = half()
    config = tiny.config(**MODELS[name])
    config = replace(config, train=replace(config.train, precision=precision))
    job, tokens = tiny.job(config, text=tiny.TEXT * 10)
    planned = peak(config, job.dataset.tokenizer.size, "cuda", config.train.accumulate)
    if planned > 0.8 * probe(gpu).memory:
        pytest.skip("the GPU is too small")
    gc.collect()
    with configured(gpu, precision, 1):
        trainer = Trainer(job, tokens, device=gpu)
        for step in range(2):
            trainer.stepper.step(*trainer.data_source.batch(step), 1.0)
        real = torch.cuda.max_memory_allocated()
    figure(f"{name}: a step's peak memory, MB", real / 1e6)
    figure("  plan's error, %", 100 * abs(planned / real - 1), most=25)
