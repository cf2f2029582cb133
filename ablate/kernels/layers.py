"""Defines layers that run as a C kernel where they can, and as plain PyTorch elsewhere."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from ablate.kernels.library import call, library, run, usable


def gated_silu(gate: Tensor, x: Tensor) -> Tensor:
    """Returns silu(gate) * x, for two tensors of one shape."""
    if usable(gate, x) and gate.shape == x.shape:
        return call("gated_silu", _gated_silu, [x.numel()], 0.0, gate, x)
    return _gated_silu(gate, x)


def _gated_silu(gate: Tensor, x: Tensor) -> Tensor:
    return F.silu(gate) * x


def causal_convolution(x_BTF: Tensor, taps_LF: Tensor) -> Tensor:
    """Returns each channel's weighted sum over the last L tokens. The last tap weighs the current
    token.
    """
    if usable(x_BTF, taps_LF):
        return call("convolution", _convolution, [*x_BTF.shape, len(taps_LF)], 0.0, x_BTF, taps_LF)
    return _convolution(x_BTF, taps_LF)


def _convolution(x_BTF: Tensor, taps_LF: Tensor) -> Tensor:
    if x_BTF.is_cuda:  # With time last in memory, PyTorch uses its own depthwise kernel.
        padded_BFT = F.pad(x_BTF.mT, (len(taps_LF) - 1, 0))
        return F.conv1d(padded_BFT, taps_LF.T[:, None].contiguous(), groups=x_BTF.shape[2]).mT
    # As an image one row high, the channels stay last in memory, which is faster on CPU.
    image_BF1T = F.pad(x_BTF, (0, 0, len(taps_LF) - 1, 0))[:, None].permute(0, 3, 1, 2)
    return F.conv2d(image_BF1T, taps_LF.T[:, None, None], groups=x_BTF.shape[2]).squeeze(2).mT


def mix(x_BTID: Tensor, weights_BTIO: Tensor) -> Tensor:
    """Returns O weighted sums of each token's I vectors, as (batch, time, O, width)."""
    if not usable(x_BTID, weights_BTIO):
        return _mix(x_BTID, weights_BTIO)
    (batch, time, inputs, width), outputs = x_BTID.shape, weights_BTIO.shape[3]
    sizes, shape = [batch * time, inputs, width, outputs], (batch, time, outputs, width)
    return call("mix", _mix, sizes, 0.0, x_BTID, weights_BTIO, shape=shape)


def _mix(x_BTID: Tensor, weights_BTIO: Tensor) -> Tensor:
    # Not a matrix product, which autocast would round to half precision.
    return (weights_BTIO[..., None] * x_BTID[:, :, :, None]).sum(2)


def solve_unit_lower(b_NCK: Tensor, lower_NCC: Tensor) -> Tensor:
    """Solves (I + L) x = b, where L is the part of `lower_NCC` below its diagonal."""
    if usable(b_NCK, lower_NCC) and max(b_NCK.shape[1:]) <= 128:
        return call("solve", _solve, b_NCK.shape, 0.0, b_NCK, lower_NCC)
    return _solve(b_NCK, lower_NCC)


def _solve(b_NCK: Tensor, lower_NCC: Tensor) -> Tensor:
    return torch.linalg.solve_triangular(lower_NCC, b_NCK, upper=False, unitriangular=True)


def softmax_and_logsumexp(logits_NV: Tensor) -> tuple[Tensor, Tensor]:
    """Returns each row's softmax, and its logsumexp as a column. Neither has a gradient."""
    if usable(logits_NV) and logits_NV.is_contiguous():
        outputs = logits_NV.new_empty(logits_NV.shape), logits_NV.new_empty(len(logits_NV), 1)
        run("softmax", (*logits_NV.shape, 0.0), logits_NV, *outputs)
        return outputs
    if torch.compiler.is_compiling():  # Written out, this becomes one kernel with what follows it.
        top_N1 = logits_NV.amax(-1, keepdim=True)
        log_sum_N1 = top_N1 + (logits_NV - top_N1).exp().sum(-1, keepdim=True).log()
        return (logits_NV - log_sum_N1).exp(), log_sum_N1
    softmax_NV = logits_NV.softmax(-1)
    # The largest probability gives the logsumexp without a second pass of exponentials.
    return softmax_NV, logits_NV.amax(-1, True) - softmax_NV.amax(-1, True).log()


def suits_linear(x: Tensor, weight: Tensor) -> bool:
    """Returns whether the C kernel of a linear layer beats PyTorch's on these tensors."""
    if not (usable(x, weight) and _linear_is_faster() and x.ndim > 1 and weight.ndim == 2):
        return False
    outputs, inputs = weight.shape
    small = min(inputs, outputs) >= 32 and inputs * outputs <= 2**17
    return small and x.shape[-1] == inputs and x.numel() >= 32 * inputs


@cache
def _linear_is_faster() -> bool:
    kernels = library()
    return bool(kernels and torch.backends.mkl.is_available() and kernels.linear_is_faster())


def linear_gradients(x_NI: Tensor, weight_OI: Tensor, dy_NO: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the gradients of a linear layer's input and weight, given that of its output."""
    if not (suits_linear(x_NI, weight_OI) and usable(dy_NO)):
        return dy_NO @ weight_OI, dy_NO.mT @ x_NI
    grads = x_NI.new_empty(x_NI.shape), weight_OI.new_empty(weight_OI.shape)
    inputs = x_NI.contiguous(), weight_OI.contiguous(), None, dy_NO.contiguous()
    run("linear_backward", (*x_NI.shape, len(weight_OI), 0.0), *inputs, *grads, None)
    return grads


def newton_schulz(x_NRC: Tensor, iterations: int, a: float, b: float, c: float) -> Tensor:
    """Repeats x = (a + b g + c g g) x, where g = x x^T, on a batch of wide matrices."""
    if not x_NRC.requires_grad and suits_linear(x_NRC, x_NRC[0]):
        x_NRC = x_NRC.clone(memory_format=torch.contiguous_format)
        run("newton_schulz", (*x_NRC.shape, iterations, 0.0), x_NRC, x_NRC.new_tensor([a, b, c]))
        return x_NRC
    for _ in range(iterations):
        gram = torch.bmm(x_NRC, x_NRC.mT)
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        x_NRC = torch.baddbmm(x_NRC, polynomial, x_NRC, beta=a)
    return x_NRC
