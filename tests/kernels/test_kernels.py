"""Each C kernel against plain PyTorch in float64, at sizes that do not fill its tiles."""

import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ablate.kernels import layers, library
from ablate.training.device import configured
from tests.training import tiny

pytestmark = pytest.mark.skipif(not library.library(), reason="there is no C compiler")
SIZES = st.integers(32, 130)


@pytest.fixture(autouse=True, scope="module")
def as_in_training():
    with pytest.MonkeyPatch.context() as patch, configured(tiny.CPU, "fp32", 1):
        patch.setattr(layers, "_linear_is_faster", lambda: True)
        yield


def learned(*shapes, scale=1.0):
    return [(scale * tiny.noise(*s, seed=i)).requires_grad_() for i, s in enumerate(shapes)]


def ran_kernel(y):
    nodes = [y.grad_fn]
    while nodes and "_Kernel" not in nodes[-1].name():
        nodes += [node for node, _ in nodes.pop().next_functions if node]
    return bool(nodes)


def assert_as_in_float64(function, inputs, by_kernel=True):
    wide = [x.detach().double().requires_grad_() for x in inputs]
    actual, expected = function(*inputs), function(*wide)
    assert by_kernel is None or (ran_kernel(actual), ran_kernel(expected)) == (by_kernel, False)
    dy = tiny.noise(*actual.shape, seed=9)
    found = actual, *torch.autograd.grad(actual, inputs, dy)
    wanted = expected, *torch.autograd.grad(expected, wide, dy.double())
    for one, other in zip(found, wanted, strict=True):
        assert (one - other).abs().max() <= 2e-5 * max(1, other.abs().max())


@settings(max_examples=30)
@given(st.integers(1, 150), st.integers(1, 40), st.sampled_from([None, 0.05]))
def test_causal_attention(length, width, scale):
    assert_as_in_float64(
        lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True, scale=scale),
        learned(*[(2, 3, length, width)] * 3),
    )


@pytest.mark.parametrize("shape", [(), (3,), (1, 3), (2, 1), (2, 3)])
@pytest.mark.parametrize("boolean", [False, True])
def test_attention_with_a_mask(shape, boolean):
    bias = tiny.noise(*shape, 21, 21)
    seen = (bias > 0).tril()  # Some queries see no key at all.
    mask = seen if boolean else bias.where(seen, -math.inf)

    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, mask if boolean else mask.to(q.dtype))

    assert_as_in_float64(attend, learned(*[(2, 3, 21, 8)] * 3))


@pytest.mark.parametrize("options", [{}, {"attn_mask": torch.ones(9, 9).bool().tril(1)}])
def test_attention_that_sees_later_keys_is_left_to_pytorch(options):
    inputs = learned(*[(2, 3, 9, 8)] * 3)
    assert_as_in_float64(lambda *x: F.scaled_dot_product_attention(*x, **options), inputs, False)


@settings(max_examples=30)
@given(st.integers(16, 110), SIZES, SIZES, st.booleans())
def test_linear(time, inputs, outputs, bias):
    shapes = [(2, time, inputs), (outputs, inputs), (outputs,)]
    assert_as_in_float64(F.linear, learned(*shapes[: 2 + bias]))


@settings(max_examples=15)
@given(SIZES, st.integers(0, 70))
def test_newton_schulz(rows, more):
    x = tiny.noise(2, rows, rows + more) / rows
    found, wanted = (layers.newton_schulz(y, 5, 3.4445, -4.775, 2.0315) for y in (x, x.double()))
    assert layers.suits_linear(x, x[0]) and (found - wanted).abs().max() < 1e-4


@pytest.mark.parametrize("scale", [0.0, 1e-3, 1.0, 30.0, 1e3])
def test_pointwise_layers(scale):
    x, other, gain, taps, weights = learned(
        (2, 5, 19), (2, 5, 19), (19,), (7, 19), (1, 2, 5, 3), scale=scale
    )
    assert_as_in_float64(lambda x, gain: F.rms_norm(x, (19,), gain, 1e-5), [x, gain])
    assert_as_in_float64(lambda x: F.rms_norm(x.mT, (5,), eps=1e-5), [x])
    for activation in (F.gelu, F.silu, lambda x: F.gelu(x, approximate="tanh")):
        assert_as_in_float64(activation, [x], None)
    assert_as_in_float64(layers.gated_silu, [x, other])
    assert_as_in_float64(layers.causal_convolution, [x, taps])
    assert_as_in_float64(lambda x, weights: layers.mix(x[None], weights), [x, weights])
    logits = x.detach().flatten(0, 1)
    softmax, log_sum = layers.softmax_and_logsumexp(logits)
    torch.testing.assert_close((softmax, log_sum), (logits.softmax(1), logits.logsumexp(1, True)))


@settings(max_examples=15)
@given(st.integers(1, 40), st.integers(1, 40))
@example(32, 32)
@example(37, 70)
def test_triangular_solve(rows, width):
    inputs = learned((3, rows, width), (3, rows, rows), scale=0.3)
    assert_as_in_float64(layers.solve_unit_lower, inputs)


def test_a_diverged_activation_stays_visible():
    x = tiny.noise(1, 1, 20, 32)
    x[0, 0, 3, 5] = math.nan
    attended = F.scaled_dot_product_attention(x, x.nan_to_num(), x.nan_to_num(), is_causal=True)
    softmax = layers.softmax_and_logsumexp(x[0, 0])[0]
    for y in (attended[0, 0], softmax, F.gelu(x)[0, 0], layers.gated_silu(x, x + 1)[0, 0]):
        assert y.isnan().any(1).nonzero().tolist() == [[3]]


def test_second_derivatives():
    def slope(x, weight):
        h = F.rms_norm(F.gelu(F.linear(x, weight)), (32,), eps=1e-5)
        return torch.autograd.grad(layers.gated_silu(h, h).sum(), x, create_graph=True)[0]

    assert_as_in_float64(slope, learned((40, 32), (32, 32), scale=0.3), None)


def test_empty_tensors_pass_through():
    (x,) = learned((0, 32))
    for y in (F.rms_norm(x, (32,)), F.gelu(x), layers.gated_silu(x, x)):
        assert torch.autograd.grad(y.sum(), x)[0].shape == (0, 32)


def test_no_compiler_means_no_kernels(monkeypatch, tmp_path):
    monkeypatch.setenv("CC", str(tmp_path / "missing"))
    assert library.library.__wrapped__() is None
