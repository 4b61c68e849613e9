"""OpenOOD's `data` folder as one beton a list. A beton that is up to date is left alone."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Collection, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from fastood.beton.reader import Beton
from fastood.converters.imglist import list_entries, listed_images
from fastood.converters.openood_lists import BENCHMARKS, LABELLED, Benchmark, ImageList
from fastood.converters.workers import Workers
from fastood.converters.writer import stored_bytes, write_beton
from fastood.system.errors import InputError, suggestion
from fastood.system.files import write_json
from fastood.system.terminal import note

LISTS = "benchmark_imglist"


@dataclass(frozen=True, eq=False)
class Job:
    """One list that is to be converted."""

    image_list: ImageList
    entries: list[tuple[str, int]]
    root: Path
    beton: Path
    stamp: dict[str, str]  # What the beton is made from. It is kept in a JSON file beside it.
    size: int  # About, in bytes.
    is_done: bool = False


class MissingSet(Exception):
    """The message says what is missing."""


def _lists_folder(data: Path, benchmark: Benchmark) -> Path:
    if not (data / LISTS).is_dir():
        is_inside = (data / "data" / LISTS).is_dir()
        hint = f"Did you mean {data / 'data'}?" if is_inside else "Name OpenOOD's data folder."
        raise InputError(f"{data} has no folder {LISTS}. {hint}")
    if not (folder := data / LISTS / benchmark.name).is_dir():
        raise InputError(
            f"{folder} does not exist. Download that benchmark's lists, or choose another --benchmark."
        )
    return folder


def left_out(benchmark: Benchmark, typed: Sequence[str]) -> set[ImageList]:
    """`typed` are lists' names or, for test sets, their rows' names, with or without commas between."""
    by_name = {each.row: each for each in benchmark.lists if each.role in ("near", "far", "shifted")}
    by_name |= {each.stem: each for each in benchmark.lists}
    names = [
        name.strip().removesuffix(".txt") for words in typed for name in words.split(",") if name.strip()
    ]
    if unknown := [name for name in names if name not in by_name]:
        raise InputError(
            f"--without: {benchmark.name} has no set {unknown[0]!r}. {suggestion(unknown[0], by_name)}"
        )
    # A list that is left out has no beton of either kind.
    chosen = {by_name[name].stem for name in names}
    return {each for each in benchmark.lists if {each.name, each.stem} & chosen}


def beton_path(folder: Path, image_list: ImageList) -> Path:
    return folder / f"{image_list.stem}.beton"


def convert_benchmark(data: Path, name: str, folder: Path, without: Sequence[str]) -> None:
    """The standard table's lists, and those for the full spectrum and for training that are there."""
    benchmark = BENCHMARKS[name]
    skipped = left_out(benchmark, without)
    lists = [each for each in benchmark.lists if each not in skipped]
    optional = [each for each in lists if each.whole or each.role in ("shifted", "outliers")]
    convert(plan_conversion(data, benchmark, lists, folder, optional))
    note(f"The betons in {folder} are up to date.")


def plan_conversion(
    data: Path,
    benchmark: Benchmark,
    lists: Sequence[ImageList],
    folder: Path,
    optional: Collection[ImageList] = (),
    features: Callable[[int], dict[Path, int]] = lambda images: {},
) -> list[Job]:
    """Looks at every file of every list, so that all that is missing is named before any work.

    `features` gives the bytes that so many images will take in other folders.
    """
    jobs, missing = [], {}
    for each in lists:
        try:
            jobs.append(_job(data, benchmark, each, beton_path(folder, each)))
        except MissingSet as cause:
            if each in optional:
                note(f"Left out {each.stem}, which the standard table does not need: {cause}.")
            else:
                missing[each] = f"  {each.stem}: {cause}"
    if missing:
        remedy = f"Download them, or go on without them: --without {','.join(each.stem for each in missing)}"
        if any(each.role == "test" for each in missing):
            remedy = "Download them. Nothing can be measured without the known test images."
        raise InputError(
            "\n".join([f"These sets of {benchmark.name} are missing:", *missing.values(), remedy])
        )
    _check_room(jobs, folder, features(sum(len(job.entries) for job in jobs)))
    return [job for job in jobs if not job.is_done]


def convert(jobs: Sequence[Job]) -> None:
    with closing(Workers()) as workers:
        for job in jobs:
            images = listed_images(job.entries, job.root)
            remedy = "Download it again, or take it off its list."
            write_beton(images, job.beton, job.image_list.preparation, workers=workers, remedy=remedy)
            write_json(job.beton.with_suffix(".json"), job.stamp | {"beton": Beton(job.beton).fingerprint})


def _job(data: Path, benchmark: Benchmark, image_list: ImageList, beton: Path) -> Job:
    path, root = _lists_folder(data, benchmark) / f"{image_list.name}.txt", data / image_list.root
    if not path.is_file():
        raise MissingSet(f"there is no {path}")
    entries = list_entries(path, root)
    if image_list.role not in LABELLED:
        entries = [(name, -1) for name, _ in entries]
    elif wrong := [(name, label) for name, label in entries if not 0 <= label < benchmark.classes]:
        raise InputError(
            f"{path} gives {wrong[0][0]} the label {wrong[0][1]}, not one from 0 to {benchmark.classes - 1}."
        )
    files, size, absent = _survey(entries, root)
    stamp = {
        "list": hashlib.sha256(repr((entries, image_list.preparation.as_saved())).encode()).hexdigest(),
        "files": files,
    }
    old = _stamp_of(beton)
    # Without any of its images, as on a machine that was sent only the betons, the list must do.
    if old.get("list") == stamp["list"] and (old.get("files") == files or len(absent) == len(entries)):
        return Job(image_list, entries, root, beton, stamp, 0, is_done=True)
    if absent:
        raise MissingSet(
            f"{len(absent):,} of its {len(entries):,} images are not there, such as {root / absent[0]}"
        )
    image_bytes = size // len(entries) if image_list.whole else 3 * benchmark.crop**2
    return Job(image_list, entries, root, beton, stamp, stored_bytes(len(entries), image_bytes))


def _survey(entries: list[tuple[str, int]], root: Path) -> tuple[str, int, list[str]]:
    """A hash of the files' sizes and times, their bytes in all, and the names that are no file."""
    digest, size, absent = hashlib.sha256(), 0, []
    for name, _ in entries:
        try:
            status = os.stat(os.path.join(root, name))  # noqa: PTH116, PTH118 (thrice as fast as Path)
        except (FileNotFoundError, NotADirectoryError):
            absent.append(name)
        else:
            digest.update(b"%d %d " % (status.st_size, status.st_mtime_ns))
            size += status.st_size
    return digest.hexdigest(), size, absent


def _stamp_of(beton: Path) -> dict[str, str]:
    with suppress(OSError, ValueError, KeyError, TypeError):  # A missing or damaged file is made again.
        stamp = json.loads(beton.with_suffix(".json").read_bytes())
        if stamp["beton"] == Beton(beton).fingerprint:
            return stamp
    return {}


def _check_room(jobs: Sequence[Job], folder: Path, features: dict[Path, int]) -> None:
    needs = [
        (next(each for each in (path, *path.absolute().parents) if each.exists()), path, size)
        for path, size in [(folder, sum(job.size for job in jobs)), *features.items()]
    ]
    for place, path, _ in needs:
        need = sum(size for other, _, size in needs if other.stat().st_dev == place.stat().st_dev)
        if need > (free := shutil.disk_usage(place).free):
            largest = max(jobs, key=lambda job: (job.size, len(job.entries)))
            raise InputError(
                f"The betons{' and features' if features else ''} need about {need / 1e9:,.1f} GB, but "
                f"{path} has room for {free / 1e9:,.1f} GB. Choose another disk, or leave out a set: "
                f"--without {largest.image_list.stem}"
            )
