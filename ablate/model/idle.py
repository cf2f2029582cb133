"""Raises an error for any setting that the chosen components would silently ignore."""

from collections.abc import Collection
from dataclasses import asdict
from typing import Any

from torch import nn

from ablate.components.abilities import abilities
from ablate.components.base import Position
from ablate.errors import ConfigError
from ablate.spec.config import Config, Dropout, Model, flatten, non_default

# Sizes are there for any architecture to read, and the rest are applied to it from outside.
_FOR_ANY = (
    *("layers", "heads", "width", "context"),
    *("init", "zero_init_outputs", "logit_cap", "parametrization", "init_from"),
)
_FOR_BLOCKS = ("mixer", "mlp", "placement", "bias.qkv", "bias.attention_out", "bias.mlp")


def _under(key: str, names: Collection[str]) -> bool:
    return any(f"{key}.".startswith(f"{name}.") for name in names)


def _changed(config: Model) -> list[str]:
    return [key.removesuffix(".type") for key in non_default(Config(model=config))]


def _ignored(key: str, config: Model, lack: str) -> ConfigError:
    problem = f'would do nothing: the architecture "{config.architecture["type"]}" {lack}'
    return ConfigError(key, f"{problem}. Set it only for other variants", ("model.architecture",))


def check_architecture(config: Model, architecture: nn.Module) -> None:
    honoured = "architecture", *_FOR_ANY, *abilities(architecture).honours
    for key in _changed(config):
        if not _under(key.removeprefix("model."), honoured):
            raise _ignored(key, config, "does not list it under honours")


def check_recomputation(config: Config, architecture: nn.Module | None) -> None:
    unable = architecture is not None and not abilities(architecture).checkpoint_gradients
    if config.train.gradient_checkpointing and unable:
        raise _ignored("train.gradient_checkpointing", config.model, "has no checkpoint_gradients")


def check_parts(config: Model, position: Position, built: dict[Any, int], head: nn.Module) -> None:
    """Raises an error for any model setting that the assembled modules would ignore. `built` maps
    each block to the index of its layer.
    """
    for key in _changed(config) if not built else ():
        if _under(key.removeprefix("model."), _FOR_BLOCKS):
            raise ConfigError(key, "would do nothing: the stack builds no block", ("model.stack",))
    patterns = {slot: value for slot, value in vars(config).items() if isinstance(value, list)}
    for slot, pattern in patterns.items():
        if len({layer % len(pattern) for layer in built.values()}) < len(pattern):
            problem = "would partly do nothing: the stack builds too few layers for the pattern"
            raise ConfigError(f"model.{slot}", problem, ("model.stack",))
    if config.bias.head and not any(name.endswith("bias") for name, _ in head.named_parameters()):
        problem = "would do nothing: the head has no bias"
        raise ConfigError("model.bias.head", problem, ("model.head",))
    _check_positions(config, position, built)
    _check_dropout(config.dropout, built)


def _check_positions(config: Model, position: Position, built: dict[Any, int]) -> None:
    pattern = config.position if isinstance(config.position, list) else [config.position]
    for index, choice in enumerate(pattern):
        mixers = [block.mixer for block, layer in built.items() if layer % len(pattern) == index]
        honoured = {hook for mixer in mixers for hook in abilities(mixer).honours}
        for hook in ("rotate", "bias"):
            if position.of_layer(index).uses(hook) and hook not in honoured:
                name = choice["type"]
                problem = f'{name} would do nothing: no layer\'s mixer honours its "{hook}" hook'
                fix = "Set model.position to none, or give some layer attention"
                raise ConfigError("model.position", f"{problem}. {fix}", ("model.mixer",))


def _check_dropout(dropout: Dropout, built: dict[Any, int]) -> None:
    rates = flatten(asdict(dropout))
    if len(set(rates.values())) == 1:  # One rate for every site is fine wherever some exist.
        return
    if dropout.attention and not any("dropout" in abilities(b.mixer).honours for b in built):
        problem = "would do nothing: no layer's mixer has attention weights"
        raise ConfigError("model.dropout.attention", problem, ("model.mixer",))
    for site in ("attention_out", "mlp") if not built else ():
        if rates[site]:
            problem = "would do nothing: the stack builds no block"
            raise ConfigError(f"model.dropout.{site}", problem, ("model.stack",))
