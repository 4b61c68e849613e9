"""The classes of images whose labels are Python's, NumPy's or torch's values."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fastood.beton.catalog import MAX_CLASSES, UNLABELLED
from fastood.converters.classes import check_spellings, class_tree, note_classless, ordered_classes
from fastood.converters.labels import BadLabel, check_labels, class_name, label_text
from fastood.converters.writer import Labelling
from fastood.system.errors import InputError
from fastood.system.names import canonical


def text_of(value: Any, where: str, index: int) -> str:
    """As `label_text`, also of an array or a tensor that holds one value."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple) and len(value) == 1:
        return text_of(value[0], where, index)
    if isinstance(value, int | float) and value < UNLABELLED:
        raise InputError(
            f"In {where}, image {index} has the label {value}. Count from 0, and write -1 for no class."
        )
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    try:
        return label_text(int(value) if isinstance(value, bool) else value)
    except BadLabel:
        raise InputError(
            f"In {where}, image {index} has the label {value!r:.40}, which is not one class. "
            "Give a whole number or a name for each image."
        ) from None


def labelling(where: str, texts: Sequence[str], names: Sequence[str], hierarchy: Path | None) -> Labelling:
    """From each image's label text. A number picks one of `names`, if there are any.

    Numbers stay the labels that they are, so a class that has no image keeps its place.
    """
    if not names:
        check_labels(where, texts)
    try:
        class_of = {text: class_name(text, names) for text in dict.fromkeys(texts)}
    except BadLabel as fault:
        raise InputError(f"In {where}, {fault}") from None
    present = {name for name in class_of.values() if name is not None}
    declared = names or _numbers_up_to_the_last(present)
    classes = ordered_classes(present | set(declared), declared) if present else []
    if not hierarchy and not present <= set(declared):
        check_spellings(where, classes)
    levels, paths = class_tree(where, classes, hierarchy)
    note_classless([class_of[text] for text in texts])
    numbers = {name: label for label, name in enumerate(classes)}
    label_of = {
        text: UNLABELLED if name is None else numbers[canonical(name)] for text, name in class_of.items()
    }
    return Labelling(paths, levels, np.array([label_of[text] for text in texts], np.int64))


def _numbers_up_to_the_last(present: set[str]) -> list[str]:
    """None unless all classes are plain numbers. Larger ones than a beton has classes are mere names."""
    if not present or not all(name.isdecimal() and name == str(int(name)) for name in present):
        return []
    last = max(map(int, present))
    return [str(number) for number in range(last + 1)] if last < MAX_CLASSES else []
