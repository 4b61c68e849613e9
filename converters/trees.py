"""Refuses folders that are not one set of classes: those that hold splits, or masks beside the images."""

import re
from collections.abc import Collection
from itertools import combinations
from pathlib import Path

from fastood.converters.split_names import SPLIT_WORD, SPLITS, usual_split
from fastood.system.errors import InputError, listing

MOST_SPLITS = 4
IF_CLASSES = "If the folders are classes after all, list them in a --hierarchy table."
TRAIN_FOLDER = re.compile("([^/]+/)*?train/")
GROUND_TRUTH = re.compile("ground[-_ ]?truths?")
# Alone, a folder of such a name may hold photographs of masks or labels.
MASK_FOLDER = re.compile("(mask|label|annotation|segmentation)s?")
IMAGE_FOLDERS = ("image", "images", "img", "imgs")
MASK_FILE = re.compile(r"(.+)[-_.](?:mask|label|gt|seg|segmentation)(?:_\d+)?\.\w+", re.IGNORECASE)


def check_no_masks(source: Path, names: Collection[str]) -> None:
    """Refuse a tree in which some of the images, `names`, are the segmentation masks of others."""
    mask = _mask_folder(names) or _mask_file(names)
    if not mask:
        return
    train = next((match[0] for name in names if (match := TRAIN_FOLDER.match(name))), None)
    example = f", such as {source / train}" if train and not mask.startswith(train) else ""
    raise InputError(
        f"{source} holds masks, such as {mask}, which would pass for images. Name a folder without "
        f"them{example}, move them away, or list the images in a table. If they are no masks, rename them."
    )


def check_folders_are_classes(source: Path, names_by_class: dict[str, list[str]]) -> None:
    tops = {top: names[0].partition("/")[0] for top, names in names_by_class.items()}
    folders = {top: {name.rpartition("/")[0] for name in names} for top, names in names_by_class.items()}
    inner = {
        top: {folder.rpartition("/")[2].casefold() for folder in own if "/" in folder}
        for top, own in folders.items()
    }
    if splits := _named_as_splits(inner) or _holding_the_same_folders(inner):
        first = min(splits, key=lambda name: "train" not in name.casefold())
        raise InputError(
            f"{listing(splits)} in {source} look like splits, not classes. If they are, name the one to "
            f"train on, such as {source / tops[first]}\n{IF_CLASSES}"
        )
    for top, own in folders.items():
        if split := _split_with_classes(own):
            raise InputError(
                f"{top!r} in {source} looks like a data set with its own splits and classes. If it is, "
                f"name the split to train on, such as {source / split}\n{IF_CLASSES}"
            )
        if len(folders) == 1 and len(inner[top]) > 1:
            raise InputError(
                f"{source} holds only {top!r}, and that holds {listing(sorted(inner[top]), 3)}. "
                f"If those are the classes, name {source / tops[top]}\n{IF_CLASSES}"
            )


def _mask_folder(names: Collection[str]) -> str | None:
    folders = {Path(folder) for folder in {name.rpartition("/")[0] for name in names}}
    folders |= {parent for folder in folders for parent in folder.parents}
    with_images = {folder.parent for folder in folders if folder.name.casefold() in IMAGE_FOLDERS}
    for folder in sorted(folders):
        name = folder.name.casefold()
        if GROUND_TRUTH.fullmatch(name) or (MASK_FOLDER.fullmatch(name) and folder.parent in with_images):
            return folder.as_posix()
    return None


def _mask_file(names: Collection[str]) -> str | None:
    stems = {name.rpartition(".")[0] for name in names}
    for name in names:
        match = MASK_FILE.fullmatch(name)
        if match and match[1] in stems:
            return name
    return None


def _named_as_splits(tops: Collection[str]) -> list[str]:
    """One alone may be a class of railway trains, and among many classes so may bullet_train."""
    exact = [name for name in tops if name.casefold() in SPLITS]
    if len(exact) > 1:
        return exact
    words = {name: usual_split(match[1]) for name in tops if (match := SPLIT_WORD.search(name))}
    return list(words) if len(tops) <= MOST_SPLITS and len(set(words.values())) > 1 else []


def _holding_the_same_folders(inner: dict[str, set[str]]) -> list[str]:
    """Classes may share folders too, but then those are splits or are numbered, as cam1 and cam2 are."""
    if len(inner) > MOST_SPLITS:
        return []
    for one, other in combinations(inner, 2):
        shared = inner[one] & inner[other]
        fewer = min(len(inner[one]), len(inner[other]))
        if not shared or len(shared) < fewer / 2 or shared <= SPLITS.keys():
            continue
        is_hinted = SPLIT_WORD.search(one) and SPLIT_WORD.search(other)
        if is_hinted or len({re.sub(r"\d+", "", name) for name in shared}) > 1:
            return [name for name in inner if inner[name] & shared]
    return []


def _split_with_classes(folders: set[str]) -> str | None:
    """Find a split below a would-be class, if splits hold named folders as MVTec's good and broken."""
    splits = {}
    below = set()
    for folder in sorted(folders):
        parts = folder.split("/")
        if len(parts) > 2 and parts[1].casefold() in SPLITS:
            splits[usual_split(parts[1])] = "/".join(parts[:2])
            below.add(re.sub(r"\d+", "", parts[2]))
    if len(splits) < 2 or len(below) < 2:
        return None
    return splits.get("train") or splits["val"]
