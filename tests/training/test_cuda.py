"""The tuned path on a GPU, against float32 on the CPU. `make test-cuda` runs these tests in order
until its time is up, so the most important come first.
"""

import gc

import pytest
import torch

import ablate
from ablate.data.batches import Batches
from ablate.evaluation.agreement import compare_with_cpu
from ablate.spec.options import Samples
from ablate.training import device, loop
from ablate.training.budget import tokens_per_step
from ablate.training.checkpoint import unpack_weights
from ablate.training.cost import measure
from ablate.training.messages import Snapshot
from ablate.training.probe import probe
from tests import lab
from tests.benchmarks.timing import shipped, side_by_side, training_step
from tests.training import tiny

pytestmark = pytest.mark.cuda
CUDA = torch.device("cuda:0")
SIZES = {"width": 64, "context": 32}

MUP = {"type": "mup", "base_width": 32, "base_layers": 1}
EVERY_COMPONENT = {"mup": {"parametrization": MUP, "tie_head": True}} | tiny.EVERY_COMPONENT

# Compiling takes tens of seconds a model. These three hold muP and every mixer, stack and head.
_MASKED = {"with": {"documents": True}}
COMPILED_FIRST = {
    "llama": {
        "norm": "rmsnorm",
        "position": "rope",
        "mlp": ["swiglu", "relu2"],
        "mixer": [
            {"type": "attention", "kv_heads": 1, "qk_norm": True, "gate": True, **_MASKED},
            "mla",
        ],
        **EVERY_COMPONENT["mup"],
    },
    "recurrent": {
        "position": "sinusoidal",
        "mlp": ["silu", "reglu"],
        "mixer": ["gated_deltanet", "mamba2"],
        "stack": "hyper_connections",
    },
    "ideas": {
        "mixer": [
            {"type": "value_residual", "with": {"canon": True, "differential": True}},
            {"type": "value_residual", "with": {"sinks": True, "value_embeddings": True}},
        ],
        "mlp": "canon",
        "stack": {"type": "unet", "with": {"looped": True}},
        "head": "multi_token",
    },
}
COMPILED_LATER = {
    "alibi": {
        "position": "alibi",
        "mlp": ["gelu", "geglu"],
        "placement": ["post", "parallel"],
        "mixer": {"window": 8},
    },
    "relative": {"position": "relative", "norm": "dyt", "placement": ["sandwich", "reordered"]},
    "bare": {"layers": 1, "position": "none", "norm": "none", "logit_cap": 15},
}
# The makers' dense half-precision TFLOP/s. The first name that a GPU's own name holds applies.
PEAKS = {"MIG": None, "H100 PCIe": 756, "H100 NVL": 835, "H100": 989, "H200 NVL": 835, "H200": 989}
PEAKS |= {"A100-": 312, "A100 ": 312, "L40S": 362, "Tesla T4": 65}


def configured(settings, **train):
    return tiny.config(**SIZES | settings | {"train": settings.get("train", {}) | train})


def half():
    return probe(CUDA).half_precision or "fp32"


def assert_matches_the_cpu(settings, compiled):
    config = configured(settings | {"context": 128}, precision=half())
    assert compare_with_cpu(config, tiny.VOCABULARY, CUDA, compiled) == "passed"


def fineweb_edu(variant, compiled=False):
    settings = {"train.precision": half(), "train.compile": compiled}
    return shipped("fineweb-edu", "", variant, **settings)


def record_throughput(record, variant, compiled):
    config, gpu = fineweb_edu(variant, compiled), probe(CUDA).name
    vocab_size, label = config.data.vocab_size, f"fineweb-edu, {variant}{', compiled' * compiled}"
    with device.configured(CUDA, half(), 1):
        (seconds,) = side_by_side(training_step(config, "cuda", vocab_size), rounds=4)
        record(f"{label}: peak memory, MB", torch.cuda.max_memory_allocated() // 10**6)
    rate = measure(config, vocab_size).flops_per_step / seconds / 1e12
    record(f"{label}: tokens a second", round(tokens_per_step(config) / seconds))
    record(f"{label}: TFLOP/s", round(rate, 1))
    if peak := next((peak for name, peak in PEAKS.items() if name in gpu), None):
        record(f"{label}: % of the peak of {peak} TFLOP/s", round(100 * rate / peak, 1))
        assert rate >= 0.35 * peak or not (compiled and "H100" in gpu)


@pytest.fixture
def bf16():
    if half() != "bf16":
        pytest.skip("the GPU has no bf16")


def test_a_large_product_is_right(record_property):
    record_property("GPU", f"{probe(CUDA).name}, {probe(CUDA).memory / 1e9:.0f} GB, {half()}")
    record_property("versions", f"ablate {ablate.__version__}, torch {torch.__version__}")
    ones = torch.ones(8192, 8192, dtype=device.HALF.get(half()), device=CUDA)
    noise = torch.randn_like(ones)  # A GPU multiplies constant numbers faster than real ones.
    (seconds,) = side_by_side(lambda: noise @ noise, rounds=3)
    record_property("a large matrix product: TFLOP/s", round(2 * 8192**3 / seconds / 1e12, 1))
    assert (ones @ ones == 8192).all()


@pytest.mark.parametrize("variant", ["gpt2", "llama"])
def test_fineweb_edu_matches_the_cpu(variant):
    assert compare_with_cpu(fineweb_edu(variant), 50_304, CUDA, False) == "passed"


def test_an_experiment_trains_on_a_worker_and_passes_its_check(tmp_path):
    runs = ablate.run(lab.write(tmp_path), out=tmp_path / "out", device="cuda:0").runs
    assert set(runs.status) == {"ok"} and set(runs.gpu_check) == {"passed"}
    assert runs.gpu_fallback.isna().all()


@pytest.mark.parametrize("name", EVERY_COMPONENT)
def test_every_component_matches_the_cpu(name):
    assert_matches_the_cpu(EVERY_COMPONENT[name], compiled=False)


@pytest.mark.parametrize("compiled", [False, True])
def test_throughput_of_fineweb_edu(record_property, compiled):
    record_throughput(record_property, "gpt2", compiled)


@pytest.mark.parametrize("name", COMPILED_FIRST)
def test_every_mixer_stack_and_head_compiled(name):
    assert_matches_the_cpu(COMPILED_FIRST[name], compiled=True)


@pytest.mark.parametrize("optimizer", tiny.built_in("optimizer"))
@pytest.mark.parametrize("precision", ["fp32", "tf32", "fp16"])
def test_a_whole_run_ends_near_the_cpus_and_its_checkpoint_loads_there(precision, optimizer):
    config = configured({}, precision=precision, optimizer=optimizer, lr=1e-3)
    outcome = tiny.outcome(config, CUDA, samples=Samples(length=40, prompts=["the"]))
    on_cpu = tiny.outcome(configured({}, optimizer=optimizer, lr=1e-3))
    assert outcome.row["device"] == "cuda"
    assert outcome.row["val_loss"] == pytest.approx(on_cpu.row["val_loss"], abs=0.05)
    assert len(outcome.samples[0][1]) == 40
    assert unpack_weights(outcome.files["model.safetensors"], "model").model().head.weight.is_cpu


@pytest.mark.parametrize("order", ["random", "shuffle", "disjoint"])
@pytest.mark.parametrize("kept_on", ["cpu", "cuda"])
def test_batches_are_those_of_the_cpu(order, kept_on):
    text = tiny.tokens(1, 500)[0].to(torch.int16)
    here, there = Batches(text, 4, 12, 7, order), Batches(text.to(kept_on), 4, 12, 7, order, CUDA)
    assert all(torch.equal(here[step][0], there[step][0].cpu()) for step in range(130))


@pytest.mark.parametrize("name", tiny.STATIC_COMPONENTS)
def test_a_step_never_waits_for_the_gpu(name):
    config = configured(tiny.EVERY_COMPONENT[name], precision=half(), accumulate=2)
    trainer = loop.Trainer(*tiny.job(config), device=CUDA)
    torch.cuda.set_sync_debug_mode("error")
    try:
        steps = [trainer.stepper.step(*trainer.data_source.batch(n), 1.0) for n in (0, 64)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(value.is_cuda for metrics in steps for value in metrics.values())


@pytest.mark.parametrize(
    ("settings", "fused"),
    [
        *(({"position": name}, True) for name in ("learned", "relative", "alibi")),
        ({"mixer": {"window": 8}}, True),
        ({"mixer": "sinks"}, False),
    ],
)
def test_a_run_records_whether_its_attention_was_fused(settings, fused):
    config = configured(settings, precision=half())
    assert (loop.Trainer(*tiny.job(config), device=CUDA).kernels != "none") == fused


def test_a_resumed_run_draws_the_same_dropout():
    """To a tolerance, since atomic additions on a GPU reorder sums."""
    config = configured({"dropout": 0.3}, lr=1e-3)
    job, tokens = tiny.job(config)
    *_, stopped = loop.train(job, tokens, CUDA, None, iter([False, True]).__next__)
    assert isinstance(stopped, Snapshot)
    *_, resumed = loop.train(job, tokens, CUDA, stopped.state)
    whole = tiny.outcome(config, CUDA)
    assert resumed.curve["train_loss"] == pytest.approx(whole.curve["train_loss"], abs=2e-4)


def test_a_run_that_runs_out_of_memory_leaves_the_gpu_fit_for_the_next():
    tiny.outcome(configured({}), CUDA)  # cuBLAS keeps the workspace that its first call takes.
    gc.collect()
    before = torch.cuda.memory_allocated(CUDA)
    # One activation of this batch is 2**20 * 256 * 1024 floats: a terabyte.
    huge = tiny.config(layers=1, width=1024, context=256, train={"batch_size": 2**20})
    with pytest.raises(torch.OutOfMemoryError):
        tiny.outcome(huge, CUDA)
    gc.collect()
    assert torch.cuda.memory_allocated(CUDA) < before + 2**26
    assert tiny.outcome(configured({}), CUDA).row["status"] == "ok"


@pytest.mark.parametrize("accumulate", [1, 2])
def test_cuda_graphs_train_like_eager(bf16, accumulate):
    train = {"precision": "bf16", "lr": 1e-3, "compile": "cuda-graphs", "accumulate": accumulate}
    config = configured({"layers": 1, "position": "rope"}, **train)
    graphed, eager = tiny.outcome(config, CUDA, compile="cuda-graphs"), tiny.outcome(config, CUDA)
    assert graphed.row["compiled"]
    assert graphed.curve["train_loss"] == pytest.approx(eager.curve["train_loss"], abs=0.02)


@pytest.mark.parametrize("name", COMPILED_LATER)
def test_the_other_layers_compiled(name):
    assert_matches_the_cpu(COMPILED_LATER[name], compiled=True)


def test_throughput_of_fineweb_edus_llama(record_property):
    record_throughput(record_property, "llama", compiled=True)
