"""The images that a run got most wrong, read back from their betons."""

import io
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from fastood.analysis.judged_images import JudgedImages
from fastood.analysis.results import Result
from fastood.beton.pictures import stored_image
from fastood.beton.reader import Beton
from fastood.data.subset import Subset, joint_fingerprint
from fastood.metrics.ood import ID
from fastood.system.errors import InputError

PER_SET, KNOWN_SHOWN = 8, 16
MAX_SIDE = 128


@dataclass(frozen=True)
class Thumbnail:
    png: bytes | None
    source: str
    label: str
    prediction: str
    score: float
    verdict: str | None  # None without thresholds.


@dataclass(frozen=True)
class Gallery:
    title: str
    note: str
    thumbnails: list[Thumbnail]
    problem: str | None  # Why there are no pictures.
    figure: str = "score"  # What the thumbnails' numbers are.


class _Images:
    """Of one set. Its betons are checked once, and only when a picture or a name is needed from them."""

    def __init__(self, judged: JudgedImages, set_name: str, pictures: bool = True) -> None:
        self.judged, self.set_name, self.pictures = judged, set_name, pictures
        self.files, self.indices = map(judged.result.column, ("file", "index"))
        self.rows = judged.result.members[set_name]

    def gallery(self, title: str, note: str, rows: np.ndarray) -> Gallery:
        names = self.judged.result.file_names()
        found: list[tuple[bytes | None, str]] = [(None, "" if names is None else names[row]) for row in rows]
        problem = None
        try:
            if self.pictures or names is None:
                found = [_picture(self._betons[self.files[row]], int(self.indices[row])) for row in rows]
        except (InputError, OSError):
            paths = " or ".join(dict.fromkeys(self.files[self.rows].tolist()))
            problem = f"No pictures: {paths} is gone, or has changed since the run was evaluated."
        thumbnails = [self._thumbnail(row, *each) for row, each in zip(rows, found, strict=True)]
        return Gallery(title, note, thumbnails, problem)

    @cached_property
    def _betons(self) -> dict[str, Beton]:
        files, indices = self.files[self.rows], self.indices[self.rows]
        betons = {file: Beton(Path(file)) for file in dict.fromkeys(files.tolist())}
        parts = (Subset(beton, indices[files == file]) for file, beton in betons.items())
        if joint_fingerprint(parts) != self.judged.result.fingerprints[self.set_name]:
            raise InputError("The set has changed.")
        return betons

    def _thumbnail(self, row: int, png: bytes | None, name: str) -> Thumbnail:
        judged = self.judged
        return Thumbnail(
            png,
            str(name) or f"image {self.indices[row]}",
            str(judged.labels[row]),
            str(judged.predictions[row]),
            float(judged.scores[row]),
            str(judged.verdicts[row]) if judged.choices else None,
        )


def novel_galleries(judged: JudgedImages) -> list[Gallery]:
    """One for each novel set."""
    found = []
    for name in judged.result.metrics.novel_sets:
        rows = judged.most_known_first(judged.result.members[name])
        title, passed = f"The images of {name} that look most like known ones", judged.passed[rows].sum()
        note = f"{passed:,} of {len(rows):,} passed as known." if judged.choices else ""
        found.append(_Images(judged, name).gallery(title, note, rows[:PER_SET]))
    return found


def known_galleries(judged: JudgedImages, most: int = KNOWN_SHOWN, pictures: bool = True) -> list[Gallery]:
    """One for each of the two kinds of mistake, if it was made."""
    found, images = [], _Images(judged, ID, pictures)
    for title, rows, order in (
        ("Known images that were given a wrong class", judged.misclassified, "most confident mistakes"),
        ("Known images that were wrongly rejected", judged.rejected, "most firmly rejected"),
    ):
        if len(rows):
            note = f"{len(rows):,} of {len(judged.known):,} known images."
            note += f" These are the {most} {order}." if len(rows) > most else ""
            found.append(images.gallery(title, note, rows[:most]))
    return found


def doubtful_gallery(result: Result, most: int = KNOWN_SHOWN, pictures: bool = True) -> Gallery | None:
    if not result.metrics.doubtful:
        return None
    images, problem = result.metrics.doubtful[:most], None
    pngs: list[bytes | None] = [None] * len(images)
    files = result.moved_with_the_run(np.array([each.file for each in images])).tolist()
    try:
        betons = {file: Beton(Path(file)) for file in set(files) if pictures}
        if not {each.fingerprint for each in betons.values()} <= set(result.record["data"].values()):
            raise InputError("A set has changed.")
        if pictures:
            pngs = [_picture(betons[file], each.index)[0] for file, each in zip(files, images, strict=True)]
    except (InputError, OSError):
        problem = f"No pictures: {' or '.join(dict.fromkeys(files))} is gone, or is not the run's first file."
    thumbnails = [
        Thumbnail(png, each.name or f"image {each.index}", each.label, each.prediction, each.margin, None)
        for png, each in zip(pngs, images, strict=True)
    ]
    note = "Each looks more like another class than its own. If it is filed wrongly, move it and rebuild."
    if (count := len(result.metrics.doubtful)) > most:
        note += f" These are the {most} most doubtful; metrics.json lists {count:,}."
    return Gallery("Doubtful labels", note, thumbnails, problem, "doubt")


def _picture(beton: Beton, index: int) -> tuple[bytes, str]:
    image, provenance = stored_image(beton, index), beton.catalog.provenance
    image.thumbnail((MAX_SIDE, MAX_SIDE))
    image.save(png := io.BytesIO(), "PNG")
    return png.getvalue(), provenance.name(index) if provenance else ""
