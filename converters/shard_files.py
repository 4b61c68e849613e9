"""Finds the shards of one split of one data set, and checks that none is missing."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from fastood.converters.split_names import ALL, SPLIT_WORD, SPLITS, chosen_splits
from fastood.images.finding import is_passed_over
from fastood.system.errors import InputError, listing
from fastood.system.files import read_text

HUB_SHARD = re.compile(r"(?P<series>.+?)[-_.](?P<number>\d+)-of-(?P<total>\d+).*")
NUMBERED_SHARD = re.compile(r"(?P<series>.*?)[-_. ]?(?P<number>\d+)")
MOST_DIGITS = 7  # A longer number is a date or an id, as in ImageNet's n01440764.tar.
FURTHER_NUMBERS = re.compile(r"[-_.]\d+([-_.].*)?$")  # Each of several writers may add its own.
PLAIN_NAME = re.compile("[A-Za-z][A-Za-z_-]*")
GENERIC_SERIES = ("data", "part", "shard")
# Such a word makes another split of a usual one, as in ood_test.
QUALIFIER = re.compile(r"(?<![a-z])(ood|id|extra|novel|unseen)(?![a-z])", re.IGNORECASE)
ONLY_THESE = "To convert only the shards that are there, link them into a new folder as 1, 2 and so on."
COUNT_FILE = "nshards.txt"  # CLIP Benchmark keeps it beside a split's shards.


class ShardFiles(NamedTuple):
    paths: dict[str, Path]  # By their names below the source, with shard 2 before shard 10.
    # The one split that the names show, or "". None if they show several, and --split has chosen.
    split: str | None


class _File(NamedTuple):
    """A shard's path below the source, and the parts of a name such as train-00001-of-00004."""

    path: Path
    folder: str  # Without the parts that hold a column's value.
    series: str
    number: str = ""
    total: str = ""


def find_shards(source: Path, suffixes: tuple[str, ...], split: str | None) -> ShardFiles:
    """Where the names show only one split, it is left to the caller to apply `split` to the rows."""
    if source.is_file():
        own = _split_name(_parsed(Path(source.name), suffixes))
        own = own or _split_of_folder(source.absolute().parent, split)
        return ShardFiles({source.name: source}, _shortened([own], split)[own])
    if not source.is_dir():
        raise InputError(f"{source} is no file or folder. Check the path.")
    paths = sorted((path for path in _files(source) if path.name.lower().endswith(suffixes)), key=_natural)
    if not paths:
        raise InputError(f"{source} holds no {suffixes[0]} file. Check the path.")
    by_split = _by_split(source, [_parsed(path, suffixes) for path in paths], split)
    chosen = chosen_splits(source, by_split, split) if len(by_split) > 1 else set(by_split)
    for name in sorted(chosen):
        if split != ALL:
            _check_one_set(source, by_split[name])
        _check_complete(source, by_split[name])
    taken = {file.path for name in chosen for file in by_split[name]}
    found = {path.as_posix(): source / path for path in paths if path in taken}
    return ShardFiles(found, None if len(by_split) > 1 else chosen.pop())


def partition_values(name: str) -> dict[str, str]:
    """Give the columns that Spark and pyarrow have moved into a shard's folders, such as label=cat/."""
    pairs = [folder.partition("=") for folder in name.split("/")[:-1]]
    return {column: unquote(value) for column, equals, value in pairs if equals}


def _files(source: Path) -> Iterator[Path]:
    seen = set()
    for folder, folders, files in os.walk(source, followlinks=True):
        seen.add(os.path.realpath(folder))
        folders[:] = [each for each in folders if not is_passed_over(each)]
        folders[:] = [each for each in folders if os.path.realpath(Path(folder, each)) not in seen]
        below = Path(folder).relative_to(source)
        yield from (below / name for name in files if not is_passed_over(name))


def _by_split(source: Path, files: list[_File], wanted: str | None) -> dict[str, list[_File]]:
    if any(map(_split_name, files)):
        names = [_split_name(file) or file.folder or file.series or "other" for file in files]
    else:
        names = list(map(_other_name, files))
        if len(set(names)) == 1 or _are_numbered_through(files):
            names = [_split_of_folder(source.resolve(), wanted)] * len(files)
    short = _shortened(set(names), wanted)
    by_split = defaultdict(list)
    for file, name in zip(files, names, strict=True):
        by_split[short[name]].append(file)
    return by_split


def _split_name(file: _File) -> str:
    """Give the last part of the path that names a split, such as ood_test, or "" if none does."""
    if file.total and file.series not in GENERIC_SERIES:
        return file.series
    if word := SPLIT_WORD.search(file.series):
        return file.series[: word.end()] + FURTHER_NUMBERS.sub("", file.series[word.end() :])
    return next((part for part in reversed(file.folder.split("/")) if SPLIT_WORD.search(part)), "")


def _split_of_folder(folder: Path, wanted: str | None) -> str:
    """The folder that the user has named, or that of a single shard, may be a split's own."""
    return folder.name if folder.name == wanted or folder.name.casefold() in SPLITS else ""


def _other_name(file: _File) -> str:
    """Name a set without a usual split's name by its folder, or by a series such as extra-0000.tar."""
    is_named_series = len(file.number) > 2 and PLAIN_NAME.fullmatch(file.series)
    return file.folder or (file.series if is_named_series else "other")


def _shortened(names: Collection[str], wanted: str | None) -> dict[str, str]:
    """Drop what the splits' names all share, so that imagenet-train and imagenet-val become train and val."""
    words = {name: match[1] for name in names if (match := SPLIT_WORD.search(name))}
    rests = {SPLIT_WORD.sub("", name, count=1) for name in words}
    is_shared = len(rests) == 1 and not (len(words) == 1 and QUALIFIER.search(rests.pop()))
    if not is_shared or set((wanted or "").split("+")) <= set(names):
        words = {}
    return {name: words.get(name, name) for name in names}


def _check_one_set(source: Path, files: list[_File]) -> None:
    folders = sorted({file.folder or "." for file in files})
    if len(folders) > 1 and not _are_numbered_through(files):
        raise InputError(
            f"{source} holds several data sets or configurations: {listing(folders)}. "
            f"Name one of those folders, or join all the shards with --split {ALL}."
        )


def _are_numbered_through(files: list[_File]) -> bool:
    """A large set may spread one series of shards over several folders."""
    is_one_series = len({(file.series, file.total) for file in files}) == 1
    return is_one_series and len({file.number for file in files}) == len(files)


def _check_complete(source: Path, files: list[_File]) -> None:
    is_one_series = _are_numbered_through(files)
    by_series = defaultdict(list)
    for file in files:
        if file.number:
            by_series[Path() if is_one_series else file.path.parent, file.series].append(file)
    for (_, series), shards in by_series.items():
        first = shards[0].path
        folder = source / first.parent
        numbers = {int(shard.number) for shard in shards}
        totals = {shard.total for shard in shards}
        if len(totals) > 1:
            raise InputError(f"{folder} mixes the shards of two versions of {series!r}. Remove the older.")
        total = totals.pop()
        if not total and (folder / COUNT_FILE).is_file():
            total = read_text(folder / COUNT_FILE).strip()
        if total.isdecimal() and len(numbers) < int(total):
            raise InputError(
                f"{folder} has {len(numbers):,} of the {int(total):,} shards like {first.name}. "
                f"Download the others. {ONLY_THESE}"
            )
        # Numbers that are not padded may be years or sizes.
        is_padded = any(1 < len(shard.number) <= MOST_DIGITS and shard.number[0] == "0" for shard in shards)
        missing = next((number + 1 for number in sorted(numbers)[:-1] if number + 1 not in numbers), None)
        if is_padded and missing:
            raise InputError(f"{folder} lacks shard {missing} after {first.name}. Download it. {ONLY_THESE}")


def _parsed(path: Path, suffixes: tuple[str, ...]) -> _File:
    folder = "/".join(part for part in path.parent.parts if "=" not in part)
    suffix = next((each for each in suffixes if path.name.lower().endswith(each)), "")
    stem = path.name[: len(path.name) - len(suffix)]
    if match := HUB_SHARD.fullmatch(stem) or NUMBERED_SHARD.fullmatch(stem):
        return _File(path, folder, **match.groupdict())
    return _File(path, folder, stem)


def _natural(path: Path) -> list[str | int]:
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", path.as_posix()))]
