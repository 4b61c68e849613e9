"""Which of a user's files a detector has been trained on."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np

from fastood.beton.catalog import TRAIN, VALIDATION
from fastood.beton.reader import Beton
from fastood.data.copies import NOVEL_RATIO
from fastood.data.thumbnails import stored_thumbnails
from fastood.detector.image_table import ImageTable
from fastood.detector.predictor import Predictor
from fastood.images.near_duplicates import GAP_RATIO, SIDE, as_thumbnails, near_pairs, thumbnail
from fastood.images.opening import BadImage, content_hash, open_rgb
from fastood.images.resizing import resized
from fastood.runs.folder import Run
from fastood.scores.registry import needs_kernel_head
from fastood.system.errors import InputError, counted
from fastood.system.host import own_cores
from fastood.system.preparation import Preparation
from fastood.system.terminal import note


def fresh_files(
    detector: Predictor, files: Sequence[Path], folder: Path, are_known: bool = False
) -> list[Path]:
    """Those of `files`, from `folder`, that it was not trained on. It finds the others too familiar."""
    try:
        is_seen = _trained_on(detector, files, GAP_RATIO if are_known else NOVEL_RATIO)
    except InputError as error:  # Only a run that stored no split needs its betons for this.
        note(f"Warning: whether {detector.folder} was trained on these images cannot be told. {error}")
        return list(files)
    if is_seen.all():
        raise InputError(
            f"{detector.folder} was trained on every image of {folder}. Give images that it has not seen."
        )
    if is_seen.any():
        count, example = counted(int(is_seen.sum()), "image"), files[int(is_seen.argmax())]
        note(f"Left out {count} that {detector.folder} was trained on, such as {example}.")
    return list(compress(files, ~is_seen))


def _trained_on(detector: Predictor, files: Sequence[Path], ratio: float) -> np.ndarray:
    """A mask of `files`. Near duplicates are found too, while the run's training file is in its place."""
    run = Run(detector.folder)
    seen = _seen_hashes(run, with_validation=needs_kernel_head(detector.gates))
    with ThreadPoolExecutor(own_cores()) as pool:
        found = list(pool.map(partial(_hash_and_thumbnail, detector.preprocessing.preparation), files))
    is_seen = np.isin(np.frombuffer(b"".join(each for each, _ in found), np.uint64), seen)
    if path := run.recipe().data.train:
        with suppress(InputError):
            beton = Beton(path)
            thumbnails = as_thumbnails(b"".join(each for _, each in found))
            pairs = near_pairs(thumbnails, stored_thumbnails(beton)[np.isin(beton.hashes, seen)], ratio)
            is_seen[pairs[:, 0]] = True
    return is_seen


def _seen_hashes(run: Run, with_validation: bool) -> np.ndarray:
    """A kernel head learns from the validation images too."""
    if run.image_table_file.exists() and not run.split_file.exists():
        sides = [TRAIN, VALIDATION] if with_validation else [TRAIN]
        return ImageTable.load(run.image_table_file).hashes_on(sides)
    assignment = run.assignment()
    if with_validation:
        return np.union1d(assignment.seen.hashes, assignment.validated)
    return assignment.seen.hashes


def _hash_and_thumbnail(preparation: Preparation, file: Path) -> tuple[bytes, bytes]:
    """As the image would have in the training file. A broken one is like none, and is named when judged."""
    with suppress(BadImage):
        image = open_rgb(file, preparation)
        return content_hash(image)[:8], thumbnail(resized(image, preparation.steps))
    return bytes(8), bytes(SIDE * SIDE)
