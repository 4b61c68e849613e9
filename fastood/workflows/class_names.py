"""Which class each output of a foreign network stands for."""

from collections.abc import Sequence

from fastood.data.splits import Splits
from fastood.system.errors import InputError, listing
from fastood.system.names import canonical

IMAGENET_CLASSES = 1000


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
