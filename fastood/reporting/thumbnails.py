"""The novel images that a run most took for known ones, read back from their betons."""

import hashlib
import io
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from fastood.beton.reader import Beton
from fastood.data.splits import Subset
from fastood.studies.results import Result
from fastood.system.errors import InputError

PER_SET = 8
MAX_SIDE = 128


@dataclass(frozen=True)
class Thumbnail:
    png: bytes | None
    source: str
    label: str
    prediction: str
    score: float
    accepted: bool | None  # None without a threshold.


@dataclass(frozen=True)
class Gallery:
    name: str
    thumbnails: list[Thumbnail]
    problem: str | None  # Why there are no pictures.


def galleries(result: Result) -> list[Gallery]:
    """One for each novel set, by the detector's score."""
    files, indices, labels, predictions = map(result.column, ("file", "index", "label", "prediction"))
    scores, upper = result.column(result.detector_score), result.metrics["detector"]["upper"]
    found = []
    for name in result.novel_sets:
        rows = result.members[name]
        top = rows[np.argsort(-scores[rows], kind="stable")[:PER_SET]]
        pictures: list[tuple[bytes | None, str]]
        try:
            betons = _unchanged(files[rows], indices[rows], result.fingerprints[name])
            pictures, problem = [_picture(betons[files[row]], int(indices[row])) for row in top], None
        except (InputError, OSError):
            pictures = [(None, f"image {indices[row]}") for row in top]
            paths = " or ".join(dict.fromkeys(files[rows].tolist()))
            problem = f"No pictures: {paths} is gone, or has changed since the run was evaluated."
        thumbnails = [
            Thumbnail(
                *picture,
                str(labels[row]),
                str(predictions[row]),
                float(scores[row]),
                None if upper is None else bool(scores[row] >= upper),
            )
            for row, picture in zip(top, pictures, strict=True)
        ]
        found.append(Gallery(name, thumbnails, problem))
    return found


def _unchanged(files: np.ndarray, indices: np.ndarray, fingerprint: str) -> dict[str, Beton]:
    betons = {file: Beton(Path(file)) for file in dict.fromkeys(files.tolist())}
    parts = "".join(Subset(beton, indices[files == file]).fingerprint for file, beton in betons.items())
    if hashlib.sha256(parts.encode()).hexdigest() != fingerprint:
        raise InputError("The set has changed.")
    return betons


def _picture(beton: Beton, index: int) -> tuple[bytes, str]:
    """With Pillow: the training decoder would take longer to start than the whole page takes."""
    content = beton.content[beton.offsets[index] :][: beton.sizes[index]].tobytes()
    provenance = beton.catalog.provenance
    if provenance and zlib.crc32(content) != provenance.checksums[index]:
        raise InputError("The image has changed.")
    if beton.is_jpeg[index]:
        image = Image.open(io.BytesIO(content), formats=["JPEG"]).convert("RGB")
    else:
        image = Image.frombytes("RGB", tuple(beton.shapes[index, ::-1].tolist()), content)
    image.thumbnail((MAX_SIDE, MAX_SIDE))
    image.save(png := io.BytesIO(), "PNG")
    return png.getvalue(), provenance.name(index) if provenance else f"image {index}"
