"""The tensors of a checkpoint that other code wrote. No code in the file is run."""

import argparse
import functools
import pickle
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from fastood.models.foreign_metadata import Metadata, metadata_in
from fastood.system.errors import InputError, first_line
from fastood.system.warning_filters import ignoring_warnings

MAX_DEPTH = 4
# Each dictionary of tensors in a file, by the dotted keys that lead to it.
StateDicts = dict[str, dict[str, Tensor]]


def read_state_dicts(path: Path) -> StateDicts:
    if not (found := dict(_state_dicts(_content(path), "", MAX_DEPTH))):
        raise InputError(
            f"{path} holds no dictionary of tensors. Save one: torch.save(model.state_dict(), FILE)"
        )
    return found


def read_metadata(path: Path) -> Metadata:
    return _metadata(path.absolute(), path.stat().st_mtime_ns, path.stat().st_size)


@functools.cache
def _metadata(path: Path, *_version: int) -> Metadata:
    """An import asks several times, and the file may have gigabytes."""
    return metadata_in(_content(path))


def _content(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"{path} is not a file. Name a .pt, .pth, .ckpt or .safetensors checkpoint.")
    # On leaving, torch forgets all that it was given, even what the program had allowed before.
    allowed = set(_harmless_types()) - set(torch.serialization.get_safe_globals())
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        # torch warns of TorchScript and of pickle protocols, ahead of the error itself.
        with (
            torch.serialization.safe_globals(list(allowed)),
            ignoring_warnings(".*(TorchScript|pickle protocol)"),
        ):
            return torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except Exception as error:  # The readers report a broken file with many exception types.
        raise InputError(_refusal(path, error)) from None


def _harmless_types() -> list[Any]:
    """What training scripts save beside the weights: their arguments, and an accuracy from NumPy."""
    makers = {"scalar": np.float64(0).__reduce__()[0], "_reconstruct": np.zeros(1).__reduce__()[0]}
    numpy_1 = [(maker, f"numpy.core.multiarray.{name}") for name, maker in makers.items()]
    dtypes = {type(np.dtype(code)) for code in "?bBhHiIlLefd"}
    # Python 3.13 keeps them in a module of its own. Pure paths can be made on any system.
    paths = [
        (stand_in, f"{module}.{prefix}{system}Path")
        for module in ("pathlib", "pathlib._local")
        for prefix in ("", "Pure")
        for system, stand_in in (("Posix", PurePosixPath), ("Windows", PureWindowsPath))
    ]
    return [
        argparse.Namespace,
        defaultdict,
        np.ndarray,
        np.dtype,
        *paths,
        *makers.values(),
        *numpy_1,
        *dtypes,
    ]


def _refusal(path: Path, error: Exception) -> str:
    remedy = "Where you trust it, load it yourself and keep only the weights: torch.save(state_dict, FILE)"
    if isinstance(error, pickle.UnpicklingError) and (name := re.search(r"GLOBAL (\S+)", str(error))):
        return f"{path} holds a pickled {name[1]}, and loading that could run any code. {remedy}"
    if "TorchScript" in str(error):
        return f"{path} is a TorchScript program, which is code. {remedy}"
    if "not in the zipfile format" in str(error) and _has_the_old_format(path):
        return f"{path} has the format of torch before 1.6, which this torch does not read safely. {remedy}"
    cause = "" if isinstance(error, pickle.UnpicklingError) else f" ({first_line(error)[:100].rstrip('.')})"
    return f"{path} is damaged, or is not a checkpoint{cause}. Copy or download it again."


def _has_the_old_format(path: Path) -> bool:
    start = pickle.dumps(torch.serialization.MAGIC_NUMBER, protocol=2)
    with path.open("rb") as file:
        return file.read(len(start)) == start


def _state_dicts(content: Any, place: str, depth: int) -> Iterator[tuple[str, dict[str, Tensor]]]:
    if not isinstance(content, Mapping) or not depth:
        return
    named = {key: value for key, value in content.items() if isinstance(key, str)}
    if tensors := {key: value for key, value in named.items() if isinstance(value, Tensor)}:
        yield place, tensors
    for key, value in named.items():
        yield from _state_dicts(value, f"{place}{key}.", depth - 1)
