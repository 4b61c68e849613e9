"""What a method owns beside the network, as one module."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from fastood.methods.registry import METHODS
from fastood.system.errors import InputError, misfit


def state_module(state: dict[str, Any]) -> nn.Module:
    """From what `Method.state` returns. The module has an attribute for each entry."""
    if not isinstance(state, dict) or not all(
        isinstance(each, Tensor | nn.Module) for each in state.values()
    ):
        raise InputError("A method's state() must return a dictionary of parameters, tensors and modules.")
    module = nn.Module()
    for name, value in state.items():
        if isinstance(value, nn.Parameter | nn.Module):
            setattr(module, name, value)
        else:
            module.register_buffer(name, value)
    return module


def load_state(module: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """A buffer takes its saved shape, since a queue of features grows."""
    for name, buffer in module.named_buffers():
        if name in tensors and buffer.shape != tensors[name].shape:
            buffer.data = buffer.new_empty(tensors[name].shape)
    module.load_state_dict(tensors)


def trained_state(keys: dict[str, Any], tensors: Mapping[str, Tensor], classes: int, width: int) -> nn.Module:
    """A finished run's, built again by the code of the method with these recipe keys."""
    if (name := keys["name"]) not in METHODS:
        raise InputError(
            f"It reads the state of the method {name}, whose code is not loaded. Pass --trust-code, or name "
            "its module under plugins."
        )
    with torch.random.fork_rng(devices=[]):
        module = state_module(METHODS[name].model_validate(keys).state(classes, width))
    try:
        load_state(module, tensors)
    except RuntimeError as error:
        raise InputError(
            f"The run's method.safetensors does not fit the state of {name} as it is built now: "
            f"{misfit(error)}"
        ) from None
    return module
