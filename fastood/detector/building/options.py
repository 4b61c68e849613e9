"""What `fastood build` is given, and the sets of images that this stands for."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from fastood.converters.columns import Columns
from fastood.converters.folder import folder_images, unlabelled_images
from fastood.converters.table import table_images
from fastood.converters.writer import ImageSet
from fastood.runs import migrate
from fastood.runs.folder import Run
from fastood.system.errors import InputError, counted, listing
from fastood.system.names import canonical
from fastood.system.preparation import Range
from fastood.system.settings import absolute
from fastood.system.terminal import note

KNOWN_SETS = {"train": "photos", "val": "val", "test": "test"}  # The betons of a table's splits.


@dataclass(frozen=True, kw_only=True)
class Options:
    """`fastood.build` describes each."""

    photos: Path
    output: Path
    size: int | None = None
    fit: str | None = None
    range: Range | None = None
    earlier: Path | None = None
    labels: Path | None = None
    columns: Columns = field(default_factory=Columns)
    unrelated: Path | None = None
    novel: Path | None = None
    hierarchy: Path | None = None
    overrides: Sequence[str] = ()
    skip_bad: bool = False

    def __post_init__(self) -> None:
        output = self.output.resolve()
        for folder in (self.photos, self.unrelated, self.novel):
            if folder and output.is_relative_to(folder.resolve()):
                raise InputError(
                    f"{self.output} lies in {folder}, where it would pass for images. "
                    "Name a folder beside it."
                )
            if folder and folder.resolve().is_relative_to(output):
                raise InputError(
                    f"{self.output} holds the images of {folder}. Name a new folder to build in."
                )
        if self.earlier and self.earlier.resolve() == output:
            raise InputError(f"--from leaves {self.output} as it is. Name a new folder to build in.")


def image_sets(options: Options, run: Run) -> dict[str, ImageSet]:
    """By the names of their betons. A `run` that has begun has settled what its folders are."""
    strict = not run.holds_work
    known = _by_table(options, options.labels) if options.labels else {"photos": _by_folder(options, strict)}
    sets = {"photos": known["photos"]} | known  # They come first, since the others take their range.
    if options.unrelated:
        sets["unrelated"] = unlabelled_images(options.unrelated)
    if options.novel and run.holds_work and migrate.began_earlier(run.record()):
        sets["novel"] = unlabelled_images(options.novel)
    elif options.novel:
        sets["novel"] = _novel_images(options.novel, [path[-1] for path in sets["photos"].paths])
    return {name: replace(each, samples=list(each.samples)) for name, each in sets.items()}


def _by_table(options: Options, table: Path) -> dict[str, ImageSet]:
    everything, splits = table_images(table, options.photos, options.columns, options.hierarchy)
    if splits and "train" not in splits:
        raise InputError(f"{table} has no row whose split is train. Add some, or remove the column.")
    return {KNOWN_SETS[name]: images for name, images in splits.items()} or {"photos": everything}


def _by_folder(options: Options, strict: bool) -> ImageSet:
    if options.columns != Columns():
        raise InputError("--image, --label and --group name the columns of a table. Give that as --labels.")
    images = folder_images(options.photos, options.hierarchy, strict=strict)
    if images.paths:
        return images
    name = absolute(options.photos).name
    note(f"{options.photos} has no class folders, so its images are one class, {name!r}.")
    return ImageSet((sample._replace(label=0) for sample in images.samples), images.count, [(name,)])


def _novel_images(folder: Path, classes: Sequence[str]) -> ImageSet:
    """A download's test folder often has the known class beside the new kinds."""
    known = {canonical(name).casefold() for name in classes}
    samples, left_out = [], []
    for sample in unlabelled_images(folder).samples:
        named = [each for each in sample.name.split("/")[:-1] if canonical(each).casefold() in known]
        if named:
            left_out.append(named[0])
        else:
            samples.append(sample)
    if not samples:
        raise InputError(f"--novel: every folder of {folder} is named as a known class. Give new kinds.")
    if left_out:
        folders = listing(dict.fromkeys(left_out))
        note(f"--novel: left out {counted(len(left_out), 'image')} in {folders}, the name of a known class.")
    return ImageSet(samples, len(samples))
