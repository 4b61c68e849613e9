"""A run's manifest of images: written by `build`, and for any other run made from its betons."""

from collections.abc import Iterator

from fastood.beton.catalog import ANY_SIDE, TEST, TRAIN, VALIDATION
from fastood.data.manifest import Manifest
from fastood.data.splits import Splits
from fastood.data.subset import Subset
from fastood.evaluation.features import chunks
from fastood.metrics.ood import ID
from fastood.runs.folder import Run
from fastood.runs.splitting import own_splits
from fastood.system.errors import InputError


def subsets_by_side(splits: Splits) -> Iterator[tuple[int, Subset]]:
    """All that an evaluation passes through the network."""
    yield TRAIN, splits.train
    yield VALIDATION, splits.validation
    for name, subsets in splits.test_sets.items():
        yield from ((TEST if name == ID else ANY_SIDE, each) for each in subsets)
    yield from ((ANY_SIDE, each) for each in (splits.calibration, *splits.val_ood.values()) if each)


def manifest_of(run: Run) -> Manifest:
    if run.manifest_file.exists():
        return Manifest.load(run.manifest_file)
    try:
        splits = own_splits(run)
    except InputError as error:
        raise InputError(
            f"{run.folder} keeps no list of its images, so its betons are needed. {error}"
        ) from None
    return Manifest.of((side, each) for side, subset in subsets_by_side(splits) for each in chunks(subset))


def write_manifest(run: Run) -> None:
    if not run.manifest_file.exists():
        manifest_of(run).save(run.manifest_file)
