"""What --split takes. Tables and shards follow the same rules."""

import re
from collections.abc import Iterable

from fastood.system.errors import InputError, listing, suggestion

SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
SPLIT_WORD = re.compile(
    r"(?<![a-z])(?i:(train(?:ing)?|test(?:ing)?|val(?:id(?:ation)?)?|dev))(?:set|data)?(?![a-z])"
)
ALL = "all"


def chosen_splits(where: object, names: Iterable[str], wanted: str | None) -> set[str]:
    """Give those of `names` that `--split wanted` takes. The name "" stands for no split.

    As in the datasets library, "train+val" takes two splits and "all" takes every one.
    """
    names = list(dict.fromkeys(names))
    if wanted == ALL:
        return set(names)
    if wanted is None:
        if len(set(map(_spelling, names))) > 1:
            raise InputError(
                f"{where} holds the splits {listing(names)}. Choose one with --split, "
                f"or join them with --split {ALL}."
            )
        return set(names)
    if not any(names):
        raise InputError(f"--split: {where} names no splits. Leave --split out to take all of it.")
    chosen: set[str] = set()
    for typed in [wanted] if wanted in names else wanted.split("+"):
        found = [name for name in names if _spelling(name) == _spelling(typed)]
        found = found or [name for name in names if usual_split(name) == usual_split(typed)]
        if not found:
            raise InputError(f"--split: {where} has no split {typed!r}. {suggestion(typed, names)}")
        chosen.update(found)
    return chosen


def usual_split(name: str) -> str:
    """Give train, val or test for their synonyms, and any other name in lower case."""
    return SPLITS.get(name.casefold(), name.casefold())


def check_groups_apart(where: object, groups: Iterable[str], splits: Iterable[str]) -> None:
    """Refuse a group that lies in two splits, since a test on it would flatter the model."""
    firsts: dict[str, str] = {}
    for group, split in zip(groups, map(usual_split, splits), strict=True):
        if group and firsts.setdefault(group, split) != split:
            raise InputError(
                f"{where}: group {group!r} is in both {firsts[group]} and {split}. Keep it in one, "
                "or remove the split column to have the groups split for you."
            )


def _spelling(name: str) -> str:
    """Some sets have both a dev and a validation split, so dev is val only where the other is absent."""
    return "dev" if name.casefold() == "dev" else usual_split(name)
