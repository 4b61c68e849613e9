"""Which column holds the labels. The fields of a tar's samples count as columns."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from fastood.converters.csv_rows import as_it_reads
from fastood.system.errors import InputError, listing, suggestion

# The first row that matches a heading decides.
LABEL_HEADINGS = (
    ("label", "labels", "class", "cls"),
    ("classes", "classname", "labelname", "category", "categoryname", "target"),
    ("choice", "classid", "labelid", "categoryid"),
)
# What an image shows, the widest first. A split that parted such a column's values would flatter a model.
OBJECTS = ("patient", "subject", "participant", "specimen", "lesion")
# Columns of these names hold no classes, so an unlabelled set may have them.
METADATA = re.compile(
    "id|key|index|indexlevel0|url|caption|prompt|split|(original)?(width|height)|status|errormessage|exif"
    "|md5|sha256|(file|image)(name|path|id|url)?|path|(note|comment|remark)s?"
)


@dataclass(frozen=True)
class Columns:
    """The columns that the user has named. The others are found by their headings."""

    image: str | None = None
    label: str | None = None
    group: str | None = None
    unlabelled: bool = False

    def __post_init__(self) -> None:
        if self.label and self.unlabelled:
            raise InputError("--label and --unlabelled contradict each other. Pass only one.")


def heading_word(heading: str) -> str:
    """Give the heading in lower case, without spaces and punctuation."""
    return re.sub(r"[\W_]", "", as_it_reads(heading).casefold())


def named_column(where: object, headings: Sequence[str], typed: str, flag: str) -> str:
    """Find the column that a flag names. Case and spacing count only where they tell two apart."""
    found = [each for each in headings if each == typed]
    found = found or [each for each in headings if heading_word(each) == heading_word(typed)]
    if not found:
        raise InputError(f"{flag}: {where} has no column {typed!r}. {suggestion(typed, headings)}")
    if len(found) > 1:
        raise InputError(f"{flag}: {where} has the columns {listing(found)}. Give each a heading of its own.")
    return found[0]


def label_column(where: object, headings: Sequence[str], marked: Collection[str] = ()) -> str | None:
    """Find the column of labels by its heading. `marked` are those that the file gives class names for."""
    candidates = [[each for each in headings if heading_word(each) in words] for words in LABEL_HEADINGS]
    candidates.insert(1, [each for each in headings if each in marked])
    # A tar's fields may have several parts, as output.cls and label.txt do.
    candidates.append([each for each in headings if set(each.lower().split(".")) & set(LABEL_HEADINGS[0])])
    for found in candidates:
        if len(found) > 1:
            raise InputError(f"{where} has labels in {listing(found)}. Choose one with --label.")
        if found:
            return found[0]
    return None


def object_column(headings: Sequence[str]) -> str | None:
    """Find a column such as patient_id, which groups the images even if no flag names it."""
    by_word = {heading_word(each): each for each in headings}
    return next((by_word[word] for name in OBJECTS if (word := f"{name}id") in by_word), None)


def is_metadata(heading: str) -> bool:
    return bool(METADATA.fullmatch(heading_word(heading)))


def may_be_labels(values: Sequence[object]) -> bool:
    """Numbers and texts that never repeat, such as ids and captions, are no classes. Anything else may be."""
    present = [value for value in values if value is not None]
    if not all(isinstance(value, str | int | float) for value in present):
        return True
    return len(present) == 1 or len(set(present)) < len(present)


def check_no_labels(
    where: object, headings: Sequence[str], values: Callable[[str], Sequence[object]]
) -> None:
    """Refuse to call a set unlabelled if one of its columns may hold labels under another heading."""
    unknown = [each for each in headings if not is_metadata(each) and may_be_labels(values(each))]
    if unknown:
        raise InputError(
            f"{where} has no column 'label', but has {listing(unknown)}. "
            "Name the one that holds the classes with --label, or pass --unlabelled."
        )
