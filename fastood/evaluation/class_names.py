"""Which class each output of a foreign network stands for."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from fastood.data.splits import Splits
from fastood.system.errors import InputError, listing
from fastood.system.names import canonical

IMAGENET_CLASSES = 1000
MOST_MATCHED = 5000  # Classes.
LEAST_GAIN = 0.05


def output_names(splits: Splits, outputs: int, given: Sequence[str] | None, option: str) -> list[str]:
    """The network may know classes that the data lacks. `option` is how the user gives the names."""
    names = _guessed(splits, outputs, option) if given is None else [canonical(str(name)) for name in given]
    lacking = sorted(set(splits.classes) - set(names))
    if lacking or len(set(names)) < len(names):
        raise InputError(
            f"{option} must name each known class once, but "
            f"{f'lacks {listing(lacking)}' if lacking else 'has a repeated name'}. "
            "List the classes that the model lacks under data.holdout."
        )
    if len(names) != outputs:
        raise InputError(f"The model gives {outputs:,} logits, but {option} names {len(names):,} classes.")
    return names


def order_warnings(classes: Sequence[str], labels: np.ndarray, given: np.ndarray) -> list[str]:
    """Whether the outputs fit other names far better. Half the images find those, and the rest judge them."""
    numbers = {name: at for at, name in enumerate(classes)}
    truth, outputs = (np.array([numbers[name] for name in each]) for each in (labels, given))
    if len(classes) > MOST_MATCHED or len(truth) < 2:
        return []
    counts = np.eye(len(classes)) / 2  # An output keeps its name unless an image says otherwise.
    np.add.at(counts, (outputs[::2], truth[::2]), 1)
    order = linear_sum_assignment(counts, maximize=True)[1]
    then, now = order[outputs[1::2]] == truth[1::2], outputs[1::2] == truth[1::2]
    gain = then.sum() - now.sum()
    if gain < LEAST_GAIN * len(now) or gain <= 3 * np.sqrt((then != now).sum()):
        return []
    names = [classes[at] for at in order]
    ignores_capitals = names == sorted(names, key=str.lower) != sorted(names)
    hint = " It ignores capitals, as timm does." if ignores_capitals else ""
    return [
        f"Another order of the classes would raise the accuracy from {now.mean():.0%} to {then.mean():.0%}: "
        f"{listing(names, 12)}.{hint} If the network was trained so, list them for --classes."
    ]


def _guessed(splits: Splits, outputs: int, option: str) -> list[str]:
    known = set(splits.classes)
    for file in splits.files.labelled.values():
        # A folder's classes are sorted as ImageFolder sorts them, and a list's by number.
        names = [name for name in file.catalog.present_classes if name in known]
        if len(names) == len(known) == outputs:
            return names
    if known <= set(numbers := [str(number) for number in range(outputs)]):
        return numbers
    if outputs == IMAGENET_CLASSES:
        from timm.data import ImageNetInfo

        if known <= set(synsets := ImageNetInfo().label_names()):
            return list(synsets)
    raise InputError(
        f"The model gives {outputs:,} logits, but there are {len(known):,} known classes: "
        f"{listing(splits.classes, 4)}. Name each logit's class with {option}, or list the classes that the "
        "model lacks under data.holdout."
    )
