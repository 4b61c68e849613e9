"""What a label's value means. Tables, shards and lists all follow these rules."""

import ast
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from fastood.converters.csv_rows import as_it_reads
from fastood.system.errors import InputError, listing

NO_CLASS = "-1"
# R, pandas, databases and spreadsheets write an empty cell like this. Case counts, since Na is sodium.
MISSING = frozenset(["", "NA", "N/A", "n/a", "#N/A", "<NA>", "nan", "NaN", "null", "NULL"])
WHOLE_NUMBER = re.compile(r"(-?[0-9]+)(?:\.0*|,0)?")
EXPONENT = re.compile(r"-?[0-9](\.[0-9]+)?[eE]\+0[0-9]")
# Among numbers, these may stand for -1 or for a gap, or be a spreadsheet's error.
DOUBTFUL = re.compile(r"\(1\)|1-|None|\?|#[A-Z/0]+[!?]")
FRACTION = re.compile(r"-?[0-9]*[.,][0-9]+(e-?[0-9]+)?")
# The webdataset library stores str(label), also of a tensor.
TENSOR = re.compile(r"tensor\((.+?)(, \w+=.*)?\)")


def label_text(value: object, where: str) -> str:
    """Spell a label in one way: 1, 1.0, "1.0" and [1] all give "1", and a missing value gives ""."""
    text = _spelling(value)
    if text is None:
        raise InputError(
            f"{where}: the label {value!r:.40} is not one class. "
            "Name another column with --label, or pass --unlabelled."
        )
    return text


def python_label_text(value: Any, where: str, index: int) -> str:
    """As `label_text`, for a label from a program. It may be an array or a tensor that holds one value."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple) and len(value) == 1:
        return python_label_text(value[0], where, index)
    if isinstance(value, int | float) and value < int(NO_CLASS):
        raise InputError(
            f"In {where}, image {index} has the label {value}. Count from 0, and write -1 for no class."
        )
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    text = _spelling(int(value) if isinstance(value, bool) else value)
    if text is None:
        raise InputError(
            f"In {where}, image {index} has the label {value!r:.40}, which is not one class. "
            "Give a whole number or a name for each image."
        )
    return text


def class_names(where: object, labels: Sequence[str], names: Sequence[str] = ()) -> list[str | None]:
    """Give the class of each label's text, or None if it has none. A number picks one of `names`, if any."""
    classes: dict[str, str | None] = {}
    for label in dict.fromkeys(labels):
        if label in ("", NO_CLASS):
            classes[label] = None
        elif not names or not WHOLE_NUMBER.fullmatch(label):
            classes[label] = label
        elif 0 <= int(label) < len(names):
            classes[label] = names[int(label)]
        else:
            raise InputError(
                f"In {where}, the label {label} has no name, as there are only {len(names):,}. "
                "Correct the names."
            )
    return [classes[label] for label in labels]


def check_labels(where: object, labels: Sequence[str]) -> None:
    """Refuse a column of label texts whose numbers may mean something other than classes."""
    counts = Counter(labels)
    if counts.keys() - {""} == {NO_CLASS, "1"}:
        raise InputError(
            f"{where} has only the labels -1 and 1, and -1 means no class. "
            "Write 0 if it is a class, or leave the label empty if it is none."
        )
    words = [label for label in counts if label and not WHOLE_NUMBER.fullmatch(label)]
    if 0 < len(words) < len(counts) and all(map(DOUBTFUL.fullmatch, words)):
        raise InputError(
            f"{where} has the label {words[0]!r} among numbers. Write a number if it is a class, or else -1."
        )
    fractions = [label for label, count in counts.items() if count == 1 and FRACTION.fullmatch(label)]
    if len(fractions) > len(labels) / 2:
        raise InputError(
            f"{where} has measurements for labels, such as {listing(fractions[:3])}. "
            "Name a column of classes with --label."
        )


def without_decimals(text: str) -> str:
    """pandas writes 1 as 1.0 in a column that has gaps, and NumPy as 1.000e+00."""
    if EXPONENT.fullmatch(text) and float(text).is_integer():
        return str(int(float(text)))
    match = WHOLE_NUMBER.fullmatch(text)
    return match[1] if match else text


def group_name(value: object) -> str:
    """Give the name that the images of one object share, or "" for an image that stands alone."""
    text = "" if value is None else as_it_reads(str(value))
    if text.upper() in MISSING or text.lower() in MISSING:
        return ""
    return without_decimals(text)


def _spelling(value: object) -> str | None:
    """None stands for a value that is not one class."""
    if isinstance(value, str):
        return _parse(value)
    if value is None or value != value:
        return ""
    if isinstance(value, int):
        return str(value)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, list) and len(value) <= 1:
        return _spelling(value[0]) if value else ""
    return None


@lru_cache(maxsize=1 << 16)
def _parse(text: str) -> str | None:
    text = text.strip()
    if text == "\N{MINUS SIGN}1":
        return NO_CLASS
    if text in MISSING:
        return ""
    if tensor := TENSOR.fullmatch(text):
        return _parse(tensor[1])
    if not text.startswith(("[", "{")):
        return without_decimals(text)
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        return text
    # Label Studio writes {"choices": [...]} where a task may have several.
    return _spelling(value.get("choices", value) if isinstance(value, dict) else value)
