"""A run's ledger of images: written by `build`, and for any other run made from its betons."""

from collections.abc import Iterator
from dataclasses import asdict

from fastood.beton.catalog import ANY_SIDE, TEST, TRAIN, VALIDATION
from fastood.data.ledger import Ledger
from fastood.data.splits import Splits
from fastood.data.subset import Subset
from fastood.evaluation.metrics import ID
from fastood.evaluation.store import stretches
from fastood.runs.folder import Run
from fastood.system.errors import InputError
from fastood.system.files import read_npz, write_npz
from fastood.workflows.splitting import own_splits


def subsets_by_side(splits: Splits) -> Iterator[tuple[int, Subset]]:
    """All that an evaluation passes through the network."""
    yield TRAIN, splits.train
    yield VALIDATION, splits.validation
    for name, subsets in splits.test_sets.items():
        yield from ((TEST if name == ID else ANY_SIDE, each) for each in subsets)
    yield from ((ANY_SIDE, each) for each in (splits.calibration, *splits.val_ood.values()) if each)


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
