import pytest
import torch

from ablate.components.base import State
from ablate.model import loss
from ablate.model.gpt import GPT
from ablate.training.cost import measure
from ablate.training.device import autocast, configured
from tests.training import tiny

VOCABULARY = 2100
MUP = {"type": "mup", "base_width": 16}
MODELS = [{}, {"bias": True, "logit_cap": 3}, {"tie_head": True, "parametrization": MUP}]


def batch(masked):
    x, y = torch.randint(VOCABULARY, (2, 25, 12), generator=torch.Generator().manual_seed(0))
    return x, y.where(y % 3 > 0, -100) if masked else y


def both_ways(monkeypatch, function):
    chunked = function()
    monkeypatch.setattr(loss, "_chunk_length", lambda *_: None)
    return chunked, function()


@pytest.mark.parametrize("settings", MODELS)
@pytest.mark.parametrize("z_loss", [0.0, 0.1])
@pytest.mark.parametrize(("masked", "precision"), [(False, "fp32"), (True, "fp32"), (True, "bf16")])
def test_chunks_give_the_same_losses_and_gradients(
    monkeypatch, settings, z_loss, masked, precision
):
    model, (x, y) = (
        tiny.nudged(GPT(tiny.config(width=32, **settings).model, VOCABULARY)),
        batch(masked),
    )
    assert loss._chunk_length(model, y.flatten()) == 128

    def everything():
        with configured(tiny.CPU, precision, 1):
            with autocast(tiny.CPU, precision):
                state = State(model.position, targets=y)
                plain, total = loss.training_losses(model, x, y, state, z_loss)
                each = loss.token_losses(model, x, y)
            return plain, total, each, *torch.autograd.grad(3 * total, list(model.parameters()))

    tolerance = 1e-5 if precision == "fp32" else 2e-2
    for chunked, whole in zip(*both_ways(monkeypatch, everything), strict=True):
        assert (chunked - whole).abs().max() <= tolerance * max(0.1, whole.abs().max())


@pytest.mark.parametrize(("settings", "z_loss"), [(MODELS[0], 0.0), (MODELS[1], 0.1)])
def test_compiled_chunks_give_the_same_loss_and_gradients(monkeypatch, settings, z_loss):
    model = tiny.nudged(GPT(tiny.config(layers=1, width=32, **settings).model, VOCABULARY))
    x, y = batch(masked=True)

    def total():
        return loss.training_losses(model, x, y, State(model.position, targets=y), z_loss)[1]

    def with_gradients(value):
        return value, *torch.autograd.grad(value, list(model.parameters()))

    compiled = with_gradients(torch.compile(total, backend="aot_eager", fullgraph=True)())
    monkeypatch.setattr(loss, "_chunk_length", lambda *_: None)
    torch.testing.assert_close(compiled, with_gradients(total()), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("settings", MODELS)
def test_chunks_cost_the_same_flops(monkeypatch, settings):
    config = tiny.config(width=32, context=300, train={"z_loss": 0.1}, **settings)
    chunked, whole = both_ways(monkeypatch, lambda: measure(config, VOCABULARY))
    assert chunked == whole


def test_a_head_of_another_kind_returns_whole_logits():
    model = GPT(tiny.config(head="multi_token").model, VOCABULARY)
    assert loss._chunk_length(model, batch(False)[1].flatten()) is None
