"""Counts FLOPs by tracing every operation of the forward and backward passes and the optimizer."""

import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.optim import Optimizer
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ablate.components.abilities import abilities
from ablate.components.optimizers import Muon
from ablate.errors import ConfigError
from ablate.model.gpt import GPT
from ablate.model.initialise import random_stream
from ablate.spec.config import Config
from ablate.training.averaging import Averaging
from ablate.training.criterion import declared
from ablate.training.flop_formulas import operation_flops
from ablate.training.shifts import shifted_sum_flops
from ablate.training.step import objective

_USUAL_PERIOD, _LONGEST_PERIOD = 64, 1024
_COARSE, _FINE = 8, 256  # The budget is cut into this many parts where a step's cost may vary.
_NAMES_A_PERIOD = re.compile("freq|every|interval|period|gap|_steps?$")


class FlopCounter(TorchDispatchMode):
    """Adds up the FLOPs of the PyTorch operations that run inside this context manager."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.total = 0
        self.backward_ahead = 0
        """Counts backward-pass FLOPs that are charged during the forward pass, for products whose
        backward operations look elementwise.
        """
        self.uncounted: list[str] = []
        self.stated: list[range] = []
        """Holds the ranges of autograd nodes not to count, because their modules declare their own
        FLOPs.
        """
        self.ignored_tokens = False
        """Is true if some matrix product may have involved only weights, and not the input tokens.
        """
        self.read_progress = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        out = func(*args, **(kwargs or {}))
        self.read_progress |= any(hasattr(given, "is_progress") for given in args)
        node = torch._C._current_autograd_node()
        if node and any(node._sequence_nr() in nodes for nodes in self.stated):
            return out
        flops = operation_flops(func, args, kwargs or {}, out)
        if flops is None:
            self.uncounted.append(f"{func.namespace}.{func.__name__.partition('.')[0]}")
        flops = flops or 0
        if func.__name__.startswith(("mul.", "mul_.")):
            self.backward_ahead += 2 * flops  # The backward pass of an outer product looks free.
        if node is None:
            taps = shifted_sum_flops(func, args, out) if not flops else 0
            flops, self.backward_ahead = flops + taps, self.backward_ahead + 2 * taps
            self._follow_tokens(args, out, bool(flops))
        self.total += flops
        return out

    def _follow_tokens(self, args: Any, out: Any, has_flops: bool) -> None:
        if any(hasattr(given, "from_tokens") for given in tree_leaves(args)):
            for made in tree_leaves(out):
                if isinstance(made, Tensor):
                    made.from_tokens = True  # type: ignore[attr-defined]
        elif has_flops:
            self.ignored_tokens = True

    def refuse_uncounted(self, key: str, remedy: str) -> None:
        if self.uncounted:
            problem = f"the FLOPs of {self.uncounted[0]} cannot be counted, and it must not be free"
            raise ConfigError(key, f"{problem}. {remedy}")


def pass_flops(model: GPT, config: Config, criterion: nn.Module | None = None) -> tuple[int, int]:
    """Returns two FLOP counts for a forward and backward pass: the cost of each sequence, and the
    fixed cost that does not depend on the batch size. Each is a mean over the run.
    """
    trace = cache(partial(_trace_pass, model, config, criterion))
    # On the meta device nothing can branch on a value, so every step costs the same.
    varies = trace(1, 0.5).read_progress and model.device.type != "meta"

    def mean(batch: int) -> int:
        if not varies:
            return trace(batch, 0.5).total
        return _mean_over_run(lambda spent: trace(batch, spent).total)

    one = mean(1)
    if not any(trace(1, spent).ignored_tokens for spent in ((0.0, 1.0) if varies else (0.5,))):
        return one, 0
    each = mean(2) - one
    return each, one - each


def _mean_over_run(cost: Callable[[float], int]) -> int:
    """Integrates a step's cost over `state.progress`, in finer parts wherever the cost changes."""

    def area(start: float, width: float) -> float:
        first, last = cost(start), cost(start + width)
        if width <= 1 / _FINE or (first == last and width <= 1 / _COARSE):
            return width * (first + last) / 2
        return area(start, width / 2) + area(start + width / 2, width / 2)

    return round(area(0.0, 1.0))


def _trace_pass(
    model: GPT, config: Config, criterion: nn.Module | None, batch: int, spent: float
) -> FlopCounter:
    counter, corrections = FlopCounter(), list[float]()
    tokens: Any = torch.zeros(batch, config.model.context, dtype=torch.long, device=model.device)
    progress: Any = torch.full((), spent, device=model.device)
    tokens.from_tokens = progress.is_progress = True
    entered: list[tuple[int, int, int, int]] = []

    def before(*_: Any) -> None:
        node = torch.autograd._get_sequence_nr()
        entered.append((counter.total, counter.backward_ahead, len(counter.uncounted), node))

    def after(module: Any, inputs: Any, output: Any) -> None:
        start, ahead, uncounted, first_node = entered.pop()
        passes = 3  # Backward costs double, but an objective's teacher has no backward pass.
        if criterion is not None and isinstance(output, Tensor) and not output.requires_grad:
            passes, counter.backward_ahead = 1, ahead
        if module not in stating:
            return
        traced, x = counter.total - start, inputs[module is criterion]
        stated = module.flops(*x.shape[:2], traced)  # An expert sees only some tokens.
        # A `flops` inherited from a built-in knows nothing of what a subclass has added.
        if len(counter.uncounted) > uncounted and not module.flops.__module__.startswith("ablate."):
            del counter.uncounted[uncounted:]
            counter.stated.append(range(first_node, torch.autograd._get_sequence_nr()))
            counter.backward_ahead = ahead
            corrections.append(passes * stated - traced)
        else:
            corrections.append(passes * (stated - traced))

    stating = {module for module, can in declared(model, criterion).items() if can.flops}
    watched = stating if criterion is None else stating | {model, *criterion.modules()}
    hooks = [module.register_forward_pre_hook(before) for module in watched]
    hooks += [module.register_forward_hook(after) for module in watched]
    # The fused attention kernels hide their products.
    with random_stream(0, "dropout"), sdpa_kernel(SDPBackend.MATH), counter:
        objective(model, tokens, tokens, config.train.z_loss, criterion, progress)[0].backward()
    for hook in hooks:
        hook.remove()
    remedy = "Give the module that runs it a method flops(batch, time, traced) for its forward pass"
    counter.refuse_uncounted("model" if criterion is None else "train.objective", remedy)
    counter.total += counter.backward_ahead + round(sum(corrections))
    return counter


def optimizer_flops(optimizer: Optimizer, config: Config) -> int:
    """Returns the average FLOPs of an optimizer's step. Averaging matters for optimizers such as
    Shampoo, which do expensive work only every few steps.
    """
    stated = abilities(optimizer).flops

    def step() -> int:
        with FlopCounter() as counter:
            optimizer.step()
        if not stated:
            remedy = "Give the optimizer a method flops(batch, time, traced) for its mean step"
            counter.refuse_uncounted("train.optimizer", remedy)
        return counter.total + counter.backward_ahead

    with random_stream(0, "optimizer"):
        traced = step() if _steps_alike(optimizer) else _mean_step(optimizer, step, config)
    batch, time = config.train.batch_size, config.model.context
    return round(stated(batch, time, traced)) if stated else traced


def average_flops(averaging: Averaging, config: Config) -> int:
    """Returns the mean FLOPs of updating the average of the weights."""
    if not averaging.average:
        return 0
    with random_stream(0, "average"), FlopCounter() as counter:
        for step in range(1, _USUAL_PERIOD + 1):
            averaging.update(step / _USUAL_PERIOD)
    traced = round(counter.total / _USUAL_PERIOD)
    if stated := abilities(averaging.average).flops:
        return round(stated(config.train.batch_size, config.model.context, traced))
    remedy = "Give the average a method flops(batch, time, traced) for its mean update"
    counter.refuse_uncounted("train.average", remedy)
    return traced


def _steps_alike(optimizer: Optimizer) -> bool:
    stock = type(optimizer) is Muon or type(optimizer).__module__.startswith("torch.optim.")
    hooked = optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks
    return stock and not hooked and "step" not in vars(optimizer)


def _mean_step(optimizer: Optimizer, step: Callable[[], int], config: Config) -> int:
    options = [*vars(optimizer).items(), *config.train.optimizer.items()]
    parameters: list[nn.Parameter] = []
    for group in optimizer.param_groups:
        options += group.items()
        parameters += [p for p in group["params"] if p.grad is not None and not p.grad.is_sparse]
        group["lr"] *= 1e-6  # So that weights stay finite, as a factorisation needs them to.
    named = [v for k, v in options if type(v) is int and v > 1 and _NAMES_A_PERIOD.search(k)]
    costs: list[int] = []
    longest = min(max(named, default=_USUAL_PERIOD), _LONGEST_PERIOD)
    while True:
        while len(costs) < 2 * longest + 2:
            for parameter in parameters:
                parameter.grad = torch.randn_like(parameter)
            costs.append(step())
        later = costs[2:]  # The first steps set things up.
        period = next((p for p in range(1, longest + 1) if later[p:] == later[:-p]), 0)
        # Steps that all cost the same may be the quiet part of a longer period.
        quiet = period == 1 and (longest < _USUAL_PERIOD or max(costs[:2]) > costs[-1])
        if period and not quiet:
            return round(sum(later[:period]) / period)
        if longest >= _LONGEST_PERIOD:
            return round(sum(later) / len(later))
        longest = min(2 * longest, _LONGEST_PERIOD)
