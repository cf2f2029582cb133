"""Computes the next-token loss. With a linear head it works on one chunk of tokens at a time, so
that a large batch's logits never exist whole. In tensor names, C counts the tokens of a chunk.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ablate.components.base import State
from ablate.components.heads import Head
from ablate.kernels.layers import linear_gradients, softmax_and_logsumexp
from ablate.kernels.library import usable
from ablate.model.gpt import GPT


def training_losses(
    model: GPT, x_BT: Tensor, y_BT: Tensor, state: State, z_loss: float = 0.0
) -> tuple[Tensor, Tensor]:
    """Returns the mean cross-entropy, and that loss plus the z-loss."""
    y_N = y_BT.flatten()
    if not (chunk := _chunk_length(model, y_N)):
        logits_NV = model(x_BT, state).flatten(0, 1)
        loss = F.cross_entropy(logits_NV, y_N, reduction="sum") / state.answers()
        return loss, loss + z_loss * logits_NV.logsumexp(-1).square().mean() if z_loss else loss
    hidden_ND, answers = _head_input(model, x_BT, state), state.answers()
    z_weight = z_loss * answers / len(y_N) if z_loss else None
    head = model.head.weight, model.head.bias, model.config.logit_cap
    loss, total = _InChunks.apply(hidden_ND, *head, y_N, z_weight, chunk)
    return loss / answers, total / answers


@torch.no_grad()
def token_losses(model: GPT, x_BT: Tensor, y_BT: Tensor) -> Tensor:
    """Returns the cross-entropy of each target, without a gradient."""
    y_N = y_BT.flatten()
    if not (chunk := _chunk_length(model, y_N)):
        return F.cross_entropy(model(x_BT).flatten(0, 1), y_N, reduction="none").view_as(y_BT)
    hidden_ND = _head_input(model, x_BT, State(model.position))
    head = model.head.weight, model.head.bias, model.config.logit_cap
    pairs = zip(hidden_ND.split(chunk), y_N.split(chunk), strict=True)
    losses = [F.cross_entropy(_logits(x, *head), y, reduction="none") for x, y in pairs]
    return torch.cat(losses).view_as(y_BT)


def _chunk_length(model: GPT, y_N: Tensor) -> int | None:
    """Returns how many tokens go in a chunk, or None if the logits should be computed whole."""
    if model.architecture is not None or type(model.head).forward is not Head.forward:
        return None
    if not model.head.weight.requires_grad:  # Its gradient would be computed, and counted.
        return None
    if model._forward_hooks or model.head._forward_hooks:  # Something wants to see the logits.
        return None
    # On a CPU a chunk's logits stay in the core's cache. Under 128 tokens, most of the time would
    # go to reading the weights. Over 4,096, a chunk's gradient could overflow in fp16.
    length = max(128, (2**18 if y_N.is_cpu else 2**27) // model.vocab_size // 128 * 128)
    return min(length, 4096) if length < len(y_N) else None


def _head_input(model: GPT, x_BT: Tensor, state: State) -> Tensor:
    hidden_ND, mup_factor = model.hidden(x_BT, state).flatten(0, 1), model.scaling.tied_head
    return hidden_ND if mup_factor == 1 else mup_factor * hidden_ND


def _logits(x_CD: Tensor, weight_VD: Tensor, bias_V: Tensor | None, cap: float | None) -> Tensor:
    return GPT.capped(F.linear(x_CD, weight_VD, bias_V), cap)


class _InChunks(torch.autograd.Function):
    """Returns the summed cross-entropy, and that sum plus `z_weight` times the summed z-loss.

    Only the second has a gradient. It is computed in the forward pass, while each chunk's logits
    exist, so no FLOPs are spent on computing them again.
    """

    @staticmethod
    def forward(
        ctx: Any,
        x_ND: Tensor,
        weight_VD: Tensor,
        bias_V: Tensor | None,
        cap: float | None,
        y_N: Tensor,
        z_weight: Tensor | None,
        chunk: int,
    ) -> tuple[Tensor, Tensor]:
        device = x_ND.device.type
        half = device != "meta" and torch.is_autocast_enabled(device)
        dtype = torch.get_autocast_dtype(device) if half else weight_VD.dtype
        dweight_VD = torch.zeros_like(weight_VD)
        dbias_V = None if bias_V is None else torch.zeros_like(bias_V)
        cast_VD, losses, log_sums, dx = weight_VD.to(dtype), [], [], []
        all_scored = usable(x_ND) and bool((y_N >= 0).all())  # Asking a GPU would stall it.
        tokens = x_ND.to(dtype), y_N.clamp(min=0)[:, None], (y_N >= 0).float()[:, None]
        compiling, one = torch.compiler.is_compiling(), None
        for x_CD, y_C1, scored_C1 in zip(*(each.split(chunk) for each in tokens), strict=True):
            logits_CV = _logits(x_CD if one is None else x_CD * one, cast_VD, bias_V, cap)
            grad_CV, log_sum_C1 = softmax_and_logsumexp(logits_CV)
            losses.append((log_sum_C1 - logits_CV.gather(1, y_C1)) * scored_C1)
            log_sums.append(log_sum_C1)
            if z_weight is not None:
                grad_CV *= scored_C1 + 2 * z_weight * log_sum_C1
            elif not all_scored:
                grad_CV *= scored_C1
            if compiling:  # A scatter would not fuse with the softmax.
                grad_CV -= (torch.arange(len(weight_VD), device=y_C1.device) == y_C1) * scored_C1
            else:
                grad_CV.scatter_add_(1, y_C1, -scored_C1)
            if cap:
                grad_CV *= 1 - (logits_CV / cap).square()
            if dbias_V is not None:
                dbias_V += grad_CV.sum(0)
            dx_CD, dweight_of_chunk_VD = linear_gradients(x_CD, cast_VD, grad_CV.to(dtype))
            dx.append(dx_CD)
            dweight_VD += dweight_of_chunk_VD
            if compiling:
                # The compiler keeps every chunk's logits at once, unless each chunk depends on the
                # one before. It cannot tell that this factor is always 1.
                one = (dx_CD[0, 0] + dweight_of_chunk_VD[0, 0]).nan_to_num().isfinite()
        loss = torch.cat(losses).sum()
        z = 0.0 if z_weight is None else z_weight * torch.cat(log_sums).square().sum()
        ctx.save_for_backward(torch.cat(dx).to(x_ND.dtype), dweight_VD, dbias_V)
        ctx.mark_non_differentiable(loss)
        return loss, loss + z

    @staticmethod
    def backward(ctx: Any, _: Tensor, scale: Tensor) -> tuple[Tensor | None, ...]:
        grads = (None if grad is None else grad * scale for grad in ctx.saved_tensors)
        return *grads, None, None, None, None
