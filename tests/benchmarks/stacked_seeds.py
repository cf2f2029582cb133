"""Trains several seeds of one model as a single model, to measure what that would save on a GPU.

It leaves out gradient clipping and the training curve, so it is a little faster than a real one.
"""

import torch
import torch.nn.functional as F
from torch.func import functional_call, stack_module_state, vmap

from ablate.components.optimizers import Muon
from ablate.data.batches import Batches
from ablate.model.gpt import GPT
from ablate.training.device import autocast
from tests.benchmarks.timing import TEXT


def stacked_step(config, seeds, device):
    models = [GPT(config.model, 65, seed).to(device) for seed in range(seeds)]
    weights, buffers = stack_module_state(models)
    hidden = set(models[0].roles().matrix)
    matrices = [weights[name] for name, p in models[0].named_parameters() if p in hidden]
    rest = [weights[name] for name, p in models[0].named_parameters() if p not in hidden]
    muon = Muon(matrices, 1e-3, 0.9, 5, 0.0, stacked=set(matrices))
    optimizers = torch.optim.AdamW(rest, fused=True), muon
    batches = Batches(TEXT.to(device), seeds * config.train.batch_size, config.model.context, 0)
    steps = iter(range(10**9))

    def loss(weights, buffers, x_BT, y_BT):
        logits_BTV = functional_call(models[0], (weights, buffers), (x_BT,))
        return F.cross_entropy(logits_BTV.flatten(0, 1), y_BT.flatten())

    def step():
        x_SBT, y_SBT = (tokens.unflatten(0, (seeds, -1)) for tokens in batches[next(steps)])
        with autocast(device, config.train.precision):
            losses_S = vmap(loss)(weights, buffers, x_SBT, y_SBT)
        losses_S.sum().backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()

    return step
