"""A backbone's blocks, from the stem to the head, for layer-wise rates and for freezing."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from torch import nn

from fastood.system.errors import InputError

CONTAINERS = nn.Sequential, nn.ModuleList, nn.ModuleDict
HEAD = "(head)"  # No pattern of timm's matches this name, as none matches a head.


def depths(backbone: nn.Module) -> dict[str, int]:
    """For each parameter, how many blocks it lies before the head. A neck counts as part of the head."""
    if matcher := getattr(backbone, "group_matcher", None):
        from timm.models import group_parameters

        with_head: Any = SimpleNamespace(
            named_parameters=lambda: [*backbone.named_parameters(), (HEAD, None)]
        )
        blocks = group_parameters(with_head, matcher(coarse=False), reverse=True)
    else:
        blocks = _listed_blocks(backbone)
    head = blocks.pop(HEAD)
    return {name: max(0, head - block) for name, block in blocks.items()}


def _listed_blocks(backbone: nn.Module) -> dict[str, int]:
    """Each parameter's block. One that is in none, such as a last norm, goes with the block before it."""
    found = _blocks_within(backbone, len(list(backbone.parameters())))
    owners = {each: block for block in found for each in block.parameters()}
    numbers: dict[nn.Module | None, int] = {}
    blocks, number = {}, 0
    for name, parameter in backbone.named_parameters():
        if parameter in owners or not numbers:  # What comes before the first block is the stem.
            number = numbers.setdefault(owners.get(parameter), len(numbers))
        blocks[name] = number
    return blocks | {HEAD: len(numbers)}


def _blocks_within(module: nn.Module, total: int) -> Iterator[nn.Module]:
    """The members of containers that have a matrix or a filter. `total` counts the backbone's parameters."""
    for child in module.children():
        is_stage = type(child) in CONTAINERS or type(child).__name__.endswith("Stage")
        has_lists = any(isinstance(each, CONTAINERS) for each in child.modules())
        is_network = has_lists and len(list(child.parameters())) > total / 2
        if is_stage or is_network or not isinstance(module, CONTAINERS):
            yield from _blocks_within(child, total)
        elif any(each.ndim > 1 for each in child.parameters()):
            yield child


def freeze_all_but(backbone: nn.Module, blocks: int) -> list[str]:
    """Freezes what lies before the last `blocks`. Returns the names of the BatchNorm layers there."""
    found = depths(backbone)
    if blocks > (count := max(found.values(), default=0)):
        raise InputError(
            f"model.train_last is {blocks}, but this network has {count} blocks with its stem. Lower it."
        )
    frozen = {name for name, depth in found.items() if depth > blocks}
    for name in frozen:
        backbone.get_parameter(name).requires_grad_(False)
    return [
        name
        for name, layer in backbone.named_modules()
        if isinstance(layer, nn.modules.batchnorm._BatchNorm) and f"{name}.weight" in frozen
    ]
