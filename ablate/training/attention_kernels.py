"""Finds which of PyTorch's fused attention kernels a model trains with."""

import re
from typing import Any

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from ablate.model.gpt import GPT
from ablate.training.step import objective


class _Names(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.seen: set[str] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.seen.add(func.__name__)
        return func(*args, **(kwargs or {}))


def attention_kernels(model: GPT, tokens_BT: Tensor) -> str:
    """Returns the names of the fused attention kernels that a training pass uses. The kernels
    differ in speed and in how they draw dropout.
    """
    with _Names() as names:
        objective(model, tokens_BT, tokens_BT, 0.0)
    found = re.findall(r"_scaled_dot_product_([a-z]+)_attention", " ".join(names.seen))
    return " and ".join(sorted(found)) or "none"
