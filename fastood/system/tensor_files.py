"""Named tensors and their metadata, in the safetensors format, which holds no code."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from fastood.system.errors import InputError
from fastood.system.files import FORMAT, atomic_write


def write_tensors(
    path: Path,
    tensors: Mapping[str, Tensor],
    metadata: dict[str, Any],
    for_others: Mapping[str, str] | None = None,
) -> None:
    """The library gives the header, and the data is written from where it lies.

    Its `save` would copy all twice and hold the GIL for 0.2 s a checkpoint, starving a GPU of launches.
    Its `save_file` leaves a stray file when killed, and hides a full disk's error number.

    `for_others` is more metadata, for other programs.
    """
    stand_ins = {name: torch.empty(0, dtype=each.dtype) for name, each in tensors.items()}
    own = {"fastood": json.dumps({"format": FORMAT, **metadata})}
    header, end = json.loads(safetensors.torch.save(stand_ins, own)[8:]), 0
    header["__metadata__"] |= for_others or {}
    names = sorted(tensors, key=lambda name: (-tensors[name].itemsize, name))  # So that each is aligned.
    for name in names:
        start, end = end, end + tensors[name].nbytes
        header[name] |= {"shape": list(tensors[name].shape), "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with atomic_write(path) as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for name in names:
            file.write(raw_bytes(tensors[name]))


def raw_bytes(tensor: Tensor) -> memoryview:
    """In row-major order, whatever the tensor's layout and device."""
    flat = tensor.detach().cpu().contiguous().view(-1)
    return flat.as_strided([len(flat)], [1]).view(torch.uint8).numpy().data


def read_tensors(
    path: Path, remedy: str = "Restore it from a copy."
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """What `write_tensors` wrote."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = json.loads((file.metadata() or {})["fastood"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
    except (safetensors.SafetensorError, KeyError, ValueError, OSError):
        raise InputError(f"{path} is missing, damaged or not fastood's. {remedy}") from None
    if metadata.pop("format") > FORMAT:
        raise InputError(f"{path} was written by a later release. Upgrade fastood to read it.")
    return tensors, metadata


def with_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": each for name, each in tensors.items()}


def below_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The reverse of `with_prefix`."""
    start = f"{prefix}."
    return {name.removeprefix(start): each for name, each in tensors.items() if name.startswith(start)}
