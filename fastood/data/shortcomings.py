"""What the images lack, which no default can make up for."""

from collections.abc import Iterator

import numpy as np

from fastood.data.splits import Splits
from fastood.data.subset import Subset
from fastood.system.errors import listing

FEW_IMAGES = 5
RARE_IMAGES, RARE_RATIO = 30, 4


def data_warnings(splits: Splits) -> list[str]:
    found = [*_rare_classes(splits), *_misfiled(splits)] if len(splits.train) else []
    for key, file in splits.files.labelled.items():
        if unlabelled := len(file) - len(file.catalog.buckets.members):
            found.append(f"{key} has {unlabelled:,} unlabelled images, which are left out.")
    if splits.data.keep_copies and splits.copy_counts:
        counts = ", ".join(f"{count:,} in {name}" for name, count in splits.copy_counts.items())
        found.append(f"data.keep_copies keeps exact copies of images that the run uses otherwise: {counts}.")
    return found


def _rare_classes(splits: Splits) -> Iterator[str]:
    sizes, classes = splits.train_buckets.counts, np.array(splits.classes)
    is_tested = np.isin(np.arange(len(classes)), splits.targets(splits.test_sets["id"][0]))
    is_small = (sizes < FEW_IMAGES) | ~is_tested
    if small := classes[is_small].tolist():
        yield (
            f"{listing(small)}: fewer than {FEW_IMAGES} training images, or none to test on. Such a class "
            "is often rejected, and the figures say little of it. Add images."
        )
    if rare := classes[~is_small & (sizes < RARE_IMAGES) & (RARE_RATIO * sizes < sizes.max())].tolist():
        yield (
            f"{listing(rare)}: far fewer images than other classes have. Expect fresh ones to be rejected or "
            "mistaken more often than the overall figures say. Add images."
        )


def _misfiled(splits: Splits) -> Iterator[str]:
    file, originals = splits.files.train, splits.files.train.catalog.originals
    if originals is not None and len(misfiled := np.flatnonzero(file.labels != file.labels[originals])):
        one, other = Subset(file, np.array([originals[misfiled[0]], misfiled[0]])).source_names
        yield f"{len(misfiled):,} images are in two classes, such as {one} and {other}. Keep each in one."
