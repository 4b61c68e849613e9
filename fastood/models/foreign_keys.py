"""Foreign weights under a classifier's own keys. Every tensor must find its place, or none is loaded."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from fastood.models.classifier import Classifier
from fastood.models.foreign_files import StateDicts
from fastood.models.foreign_metadata import tau_key
from fastood.models.weights import ModelCard, as_built, load_weights
from fastood.system.errors import InputError, listing
from fastood.system.tensor_files import below_prefix, with_prefix

COMPILED = re.compile(r"(?<![^.])_orig_mod\.")
COUNTER = "num_batches_tracked"  # Older checkpoints lack it, and evaluation never reads it.
SHOWN = 4
# What training keeps beside a network, and no logit depends on.
LEFTOVER = re.compile(r"(^|\.)(n_averaged$|(criterion|loss)\w*\.)")
# torchvision's published ViT and DenseNet files have older keys, which it renames on loading.
OLD_KEYS = {
    r"\.mlp\.linear_1\.": ".mlp.0.",
    r"\.mlp\.linear_2\.": ".mlp.3.",
    r"(denselayer\d+\.(?:norm|conv))\.([12])\.": r"\1\2.",
}


def foreign_classifier(found: StateDicts, source: str, card: ModelCard, key: str | None = None) -> Classifier:
    """With as many classes as the weights have. With `key`, only the tensors below that dotted name count."""
    with torch.random.fork_rng(devices=[]):  # Loading leaves the caller's random numbers alone.
        classifier = card.build()
        weights = _own_weights(found, classifier, source, key)
        if (outputs := len(weights["head.weight"])) != len(card.classes):
            classifier = replace(card, classes=tuple(map(str, range(outputs)))).build()
    load_weights(classifier, weights, Path(source))
    return classifier.eval()


def _own_weights(
    found: StateDicts, classifier: Classifier, source: str, key: str | None
) -> dict[str, Tensor]:
    wanted = classifier.backbone.state_dict()
    found = {
        place: as_built(classifier, _renamed(tensors, wanted))
        for place, tensors in _below(found, key, source).items()
    }
    place, prefix = _locate(found, wanted, source)
    rest = dict(found[place])
    backbone = {name: rest.pop(prefix + name) for name in wanted if prefix + name in rest}
    for name, _ in classifier.backbone.named_buffers():  # Those that the network makes for itself.
        rest.pop(prefix + name, None)
    rest.pop(tau_key(rest) or "", None)
    leftovers = {name: rest.pop(name) for name in list(rest) if LEFTOVER.search(name)}
    head = _take_head(rest, classifier.head.in_features) or _take_head(leftovers, classifier.head.in_features)

    missing = [name for name in wanted if name not in backbone and not name.endswith(COUNTER)]
    shapes = [
        f"{name} is {list(each.shape)}, not {list(wanted[name].shape)}"
        for name, each in backbone.items()
        if each.shape != wanted[name].shape
    ]
    faults = []
    if missing:
        faults.append(f"  The file lacks {listing(missing, SHOWN)}.")
    if rest:
        faults.append(f"  The network has no place for {listing(rest, SHOWN)}.")
    if shapes:
        faults.append(
            f"  Shapes differ: {'; '.join(shapes[:SHOWN])}{'; and more' if shapes[SHOWN:] else ''}."
        )
    if not head:
        width = classifier.head.in_features
        faults.append(f"  The file has no one linear layer on {width} features, for the head.")
    if faults:
        remedy = "Set model.name or model.factory to the network that these weights belong to."
        if rest and len(faults) == 1:
            remedy = (
                f"All else fits. If no logit depends on them, save the file without them. Or else: {remedy}"
            )
        raise InputError("\n".join([f"The weights of {source} do not fit the network.", *faults, remedy]))
    weights = with_prefix("backbone", wanted | backbone) | with_prefix("head", head)
    if broken := [name for name, each in weights.items() if each.isnan().any()]:
        raise InputError(
            f"{source} has NaN in {broken[0]}, so its training diverged. Use an earlier checkpoint."
        )
    if classifier.head.bias is None and not weights["head.bias"].any():
        del weights["head.bias"]
    return weights


def _below(found: StateDicts, key: str | None, source: str) -> StateDicts:
    if key is None:
        return found
    every = {place + name: each for place, tensors in found.items() for name, each in tensors.items()}
    if not (tensors := below_prefix(key.rstrip("."), every)):
        tops = dict.fromkeys(name.partition(".")[0] for name in every)
        raise InputError(f"--key: {source} has no tensors below {key!r}. It has {listing(tops)}.")
    return {"": tensors}


def _renamed(tensors: dict[str, Tensor], wanted: Collection[str]) -> dict[str, Tensor]:
    """OpenOOD's small ResNet says `shortcut` for torchvision's `downsample`."""
    shortcut = ".shortcut." if any(".shortcut." in name for name in wanted) else ".downsample."
    changes = {old: new for old, new in OLD_KEYS.items() if not any(re.search(old, name) for name in wanted)}

    def renamed(name: str) -> str:
        for old, new in changes.items():
            name = re.sub(old, new, name)
        return COMPILED.sub("", name).replace(".shortcut.", shortcut)

    return {renamed(name): each for name, each in tensors.items()}


def _locate(found: StateDicts, wanted: Collection[str], source: str) -> tuple[str, str]:
    """The dictionary, and the prefix within it, under which most of the backbone's keys are."""
    needed = {name for name in wanted if not name.endswith(COUNTER)}
    matches: Counter[tuple[str, str]] = Counter()
    for place, tensors in found.items():
        for name in tensors:
            starts = [0, *(dot.end() for dot in re.finditer(r"\.", name))]
            matches.update((place, name[:start]) for start in starts if name[start:] in needed)
    complete = [where for where, count in matches.items() if count == len(needed)]
    if len(complete) > 1:
        keys = [(place + prefix).rstrip(".") for place, prefix in complete]
        # What the keys end with alike is the backbone's name, and would leave the head out.
        while all("." in key for key in keys) and len({key.rpartition(".")[2] for key in keys}) == 1:
            keys = [key.rpartition(".")[0] for key in keys]
        raise InputError(
            f"{source} holds the network {len(complete)} times, under {listing(keys)}. "
            f"Choose one: --key {max(keys)}"
        )
    return matches.most_common(1)[0][0] if matches else (max(found, key=lambda place: len(found[place])), "")


def _take_head(rest: dict[str, Tensor], width: int) -> dict[str, Tensor]:
    """Moves the one linear layer or 1x1 convolution on the features out of `rest`, whatever its name."""
    names = [
        name
        for name, each in rest.items()
        if name.endswith("weight") and each.shape[1:] in ((width,), (width, 1, 1))
    ]
    if len(names) != 1:
        return {}
    weight, bias_name = rest.pop(names[0]).flatten(1), names[0].removesuffix("weight") + "bias"
    has_bias = bias_name in rest and rest[bias_name].shape == (len(weight),)
    return {"weight": weight, "bias": rest.pop(bias_name) if has_bias else torch.zeros(len(weight))}
