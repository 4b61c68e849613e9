"""A run's ledger of images: written by `build`, and for any other run made from its betons."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fastood.beton.catalog import ANY_SIDE, TEST, TRAIN, VALIDATION
from fastood.data.ledger import Ledger
from fastood.data.splits import Splits, Subset
from fastood.evaluation.metrics import ID
from fastood.evaluation.store import stretches
from fastood.images.opening import BadImage, content_hash, open_rgb
from fastood.runs.folder import Run
from fastood.scores.registry import needs_kernel_head
from fastood.system.errors import InputError
from fastood.system.files import read_npz, write_npz
from fastood.system.host import own_cores
from fastood.system.preparation import Preparation, Preprocessing

if TYPE_CHECKING:
    from fastood.workflows.predict import Detector


def subsets_by_side(splits: Splits) -> Iterator[tuple[int, Subset]]:
    """All that an evaluation passes through the network."""
    yield TRAIN, splits.train
    yield VALIDATION, splits.validation
    for name, subsets in splits.test_sets.items():
        yield from ((TEST if name == ID else ANY_SIDE, each) for each in subsets)
    yield from ((ANY_SIDE, each) for each in (splits.calibration, *splits.val_ood.values()) if each)


def own_splits(run: Run, preprocessing: Preprocessing | None = None) -> Splits:
    """The run's images again. Another training file would split differently, so it is refused."""
    recipe, record = run.recipe(), run.record()
    splits = Splits(
        recipe.data, recipe.seed, recipe.detector.calibration, "imported" in record, preprocessing
    )
    if record["data"].get("data.train") not in (None, splits.files.train.fingerprint):
        raise InputError(f"{splits.files.train.path} is not the file that {run.folder} was trained with.")
    return splits


def ledger_of(run: Run) -> Ledger:
    if run.ledger_file.exists():
        return read_npz(run.ledger_file, Ledger, "Restore it, or delete it if the run still has its data/.")
    try:
        splits = own_splits(run)
    except InputError as error:
        raise InputError(
            f"{run.folder} keeps no list of its images, so its betons are needed. {error}"
        ) from None
    return Ledger.of((side, each) for side, subset in subsets_by_side(splits) for each in stretches(subset))


def write_ledger(run: Run) -> None:
    if not run.ledger_file.exists():
        write_npz(run.ledger_file, asdict(ledger_of(run)))


def trained_on(detector: "Detector", files: Sequence[Path]) -> np.ndarray:
    """Whether each file shows exactly what a training image does. A kernel head learns validation too."""
    ledger = ledger_of(Run(detector.folder))
    sides = [TRAIN, VALIDATION] if needs_kernel_head([each.score for each in detector.gates]) else [TRAIN]
    with ThreadPoolExecutor(own_cores()) as pool:
        hashes = list(pool.map(lambda file: _hash(file, detector.preprocessing.preparation), files))
    return ledger.has(hashes, sides)


def _hash(file: Path, preparation: Preparation) -> bytes:
    with suppress(BadImage):
        return content_hash(open_rgb(file, preparation))
    return b""
