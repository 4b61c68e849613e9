"""The names of a transformers model's tensors, which change from one of its versions to the next.

A run stores the names that the hub's files have, since every version must read those. Runs of format 2 have
the names of whichever version wrote them.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

# Each name on the hub, and the installed tensors that it holds, one below the other.
HubNames = dict[str, tuple[str, ...]]
Meaning = tuple[str, ...]

# What transformers 5.0 to 5.27 call one layer. No version knows the names of a later one, so we must.
SYNONYMS = {
    "attention.output.dense": "o_proj",
    "intermediate.dense": "fc1",
    "output.dense": "fc2",
    "dense1": "fc1",
    "dense2": "fc2",
    "query": "q_proj",
    "key": "k_proj",
    "value": "v_proj",
    "out_proj": "o_proj",
    "weights_out": "down_proj",
    "norm1": "layernorm_before",
    "norm2": "layernorm_after",
    "layer_norm_1": "layernorm_before",
    "layer_norm_2": "layernorm_after",
    "sr": "sequence_reduction.sequence_reduction",
    "self.layer_norm": "sequence_reduction.layer_norm",
    "sa_qcontent_proj": "self_attn.q_content_proj",
    "sa_qpos_proj": "self_attn.q_pos_proj",
    "sa_kcontent_proj": "self_attn.k_content_proj",
    "sa_kpos_proj": "self_attn.k_pos_proj",
    "sa_v_proj": "self_attn.v_proj",
    "ca_qcontent_proj": "encoder_attn.q_content_proj",
    "ca_qpos_proj": "encoder_attn.q_pos_proj",
    "ca_kcontent_proj": "encoder_attn.k_content_proj",
    "ca_kpos_proj": "encoder_attn.k_pos_proj",
    "ca_v_proj": "encoder_attn.v_proj",
    "ca_qpos_sine_proj": "encoder_attn.q_pos_sine_proj",
}
# The modules that versions have put around a layer, or taken away.
WRAPPERS = {
    "attention",
    "block",
    "blocks",
    "conv_encoder",
    "encoder",
    "interpolation",
    "layer",
    "layers",
    "mlp",
    "model",
    "pixio",
    "relative_position_bias",
    "self",
    "shared_position_bias",
    "stages",
    "vision_model",
}
FUSED, HALVES = ".weights_in.", (".gate_proj.", ".up_proj.")  # Of DINOv2's SwiGLU.
COMPUTED = "relative_position_index"  # It follows from the configuration, and only some versions save it.


def hub_names(network: Any) -> HubNames:
    """Asks the code behind `save_pretrained` where it would put a marker for each tensor."""
    own = list(network.state_dict())
    network._weight_conversions = None  # Or it would go back to the names of the file that it came from.
    markers = {name: torch.tensor([at], device="cpu") for at, name in enumerate(own)}
    try:
        from transformers.core_model_loading import revert_weight_conversion

        saved = revert_weight_conversion(network, markers)
    except (ImportError, RuntimeError, IndexError, ValueError):  # It has moved, or does more than rename.
        saved = {}
    if sorted(at for each in saved.values() for at in each.tolist()) != list(range(len(own))):
        return {name: (name,) for name in own}
    return {name: tuple(own[at] for at in each.tolist()) for name, each in saved.items()}


def to_hub_names(tensors: Mapping[str, Tensor], names: HubNames) -> dict[str, Tensor]:
    """`tensors` are the weights, or what an optimiser keeps for some of them."""
    rest, found = dict(tensors), {}
    for name, parts in names.items():
        if all(part in rest for part in parts):
            found[name] = _joined([rest.pop(part) for part in parts])
    return found | rest


def to_installed_names(
    tensors: Mapping[str, Tensor], names: HubNames, installed: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """What finds no place keeps its name, for the caller to refuse."""
    rest = {name: each for name, each in tensors.items() if not name.endswith(COMPUTED)}
    found = {name: each for name, each in installed.items() if name.endswith(COMPUTED)}
    ambiguous = _ambiguous(rest) | _ambiguous(installed)
    stored = {meaning: name for name in rest if (meaning := _meaning(name)) not in ambiguous}

    def take(name: str) -> Tensor | None:
        if name in rest:
            return rest.pop(name)
        return rest.pop(stored.get(_meaning(name), name), None)

    for name, parts in names.items():
        tensor = take(name)
        if tensor is None and FUSED in name:
            halves = [each for half in HALVES if (each := take(name.replace(FUSED, half))) is not None]
            tensor = _joined(halves) if halves else None
        if tensor is None:
            found |= {part: each for part in parts if (each := take(part)) is not None}
        elif len(parts) == 1 or tensor.ndim == 0:
            found |= dict.fromkeys(parts, tensor)
        else:
            ends = list(accumulate(len(installed[part]) for part in parts[:-1]))
            found |= zip(parts, tensor.tensor_split(ends), strict=True)
    return found | rest


def _joined(parts: list[Tensor]) -> Tensor:
    """An optimiser's count of steps is the same for all."""
    return parts[0] if len(parts) == 1 or parts[0].ndim == 0 else torch.cat(parts)


def _meaning(name: str) -> Meaning:
    """What all spellings of a name share."""
    name = f".{name}."
    for old, new in SYNONYMS.items():
        name = name.replace(f".{old}.", f".{new}.")
    words = [word for word in name.strip(".").split(".") if word not in WRAPPERS]
    return tuple(sorted(words, key=str.isdigit))  # SegFormer's numbers have moved among its words.


def _ambiguous(names: Iterable[str]) -> set[Meaning]:
    return {meaning for meaning, count in Counter(map(_meaning, names)).items() if count > 1}
