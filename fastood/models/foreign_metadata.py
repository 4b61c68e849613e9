"""What a checkpoint records beside its weights: its classes, its normalisation, and T2FNorm's tau."""

import argparse
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from fastood.models.colours import Colours

CLASS_KEYS = ("class_to_idx", "idx_to_class", "classes", "class_names")
COLOUR_KEYS = (("mean", "std"), ("image_mean", "image_std"))
MAX_DEPTH = 3


@dataclass(frozen=True)
class Metadata:
    classes: tuple[str, ...] | None = None  # Of each logit.
    colours: Colours | None = None
    tau: float | None = None


def metadata_in(content: Any) -> Metadata:
    """The first of each that makes sense, wherever a training script has put it."""
    groups = list(_groups(content, MAX_DEPTH))
    classes = (_classes(each.get(key)) for each in groups for key in CLASS_KEYS)
    # Among the weights they would be buffers, which the network applies itself.
    notes = [each for each in groups if not any(str(key).endswith(".weight") for key in each)]
    colours = (_colours(each.get(mean), each.get(std)) for each in notes for mean, std in COLOUR_KEYS)
    taus = (_tau(each) for each in groups)
    return Metadata(
        next(filter(None, classes), None), next(filter(None, colours), None), next(filter(None, taus), None)
    )


def tau_key(weights: Mapping[Any, Any]) -> str | None:
    """OpenOOD's T2FNorm network keeps it as a buffer, beside a head named new_fc."""
    for key in weights:
        name = str(key).removesuffix("new_fc.weight") + "tau"
        if str(key).endswith("new_fc.weight") and name in weights:
            return name
    return None


def _groups(content: Any, depth: int) -> Iterator[Mapping[Any, Any]]:
    content = vars(content) if isinstance(content, argparse.Namespace) else content
    if isinstance(content, Mapping) and depth:
        yield content
        for value in content.values():
            yield from _groups(value, depth - 1)


def _classes(value: Any) -> tuple[str, ...] | None:
    if isinstance(value, Mapping):
        pairs = [(at, name) if isinstance(name, str) else (name, at) for at, name in value.items()]
        by_number = {str(at): name for at, name in pairs}
        value = [by_number.get(str(at)) for at in range(len(pairs))]
    is_list = isinstance(value, list | tuple) and all(isinstance(name, str) for name in value)
    return tuple(value) if is_list else None


def _colours(mean: Any, std: Any) -> Colours | None:
    """Lists only: two plain numbers may be of anything, such as an accuracy."""
    with suppress(TypeError, ValueError):
        if np.ndim(mean) and np.ndim(std):
            pair = np.array([np.broadcast_to(np.asarray(each, float).ravel(), 3) for each in (mean, std)])
            pair = (pair / 255 if pair[1].min() > 1 else pair).round(7)
            if (pair >= 0).all() and (pair <= 1).all() and pair[1].all():
                return Colours(tuple(pair[0].tolist()), tuple(pair[1].tolist()))
    return None


def _tau(weights: Mapping[Any, Any]) -> float | None:
    tau = weights[key] if (key := tau_key(weights)) else None
    # As it was typed, without float32's rounding.
    return float(f"{tau.item():.7g}") if isinstance(tau, Tensor) and tau.numel() == 1 and tau > 0 else None
