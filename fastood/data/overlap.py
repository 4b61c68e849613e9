"""What in the data makes the figures less than they seem."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from fastood.beton.pictures import stored_image
from fastood.data.splits import Splits, Subset, joint_groups
from fastood.images.near_copies import first_alike, leaders_of, pairs_with, sketch, sketch_pairs
from fastood.system.errors import listing

FEW_IMAGES = 5
RARE_IMAGES, RARE_RATIO = 30, 4
PARTED_SHARE = 0.02  # Fewer would not move a threshold.
# A larger file is searched only for exact copies, which takes no decoding.
SKETCHED_IMAGES, SKETCHED_BYTES = 20_000, 1 << 30


def data_warnings(splits: Splits, trains_on_outliers: bool) -> list[str]:
    found = []
    seen = {"the training images": splits.train, "the validation images": splits.validation}
    if trains_on_outliers and splits.outliers:
        seen["the training outliers"] = splits.outliers
    if splits.calibration:
        seen["the images that set the lower threshold"] = splits.calibration
    seen |= {f"data.val_ood.{name}": subset for name, subset in splits.val_ood.items()}
    for name, parts in splits.test_sets.items():
        for role, subset in seen.items():
            if shared := [each for part in parts for each in shared_images(part, subset)]:
                found.append(
                    f"Test set {name!r} shares {len(shared):,} of its {sum(map(len, parts)):,} images "
                    f"with {role}, such as {shared[0]}. Remove them, or its figures will be biased."
                )
    found += _shared_by_test_sets(splits)
    if splits.data.test_fraction:
        found += _split_warnings(splits)
    if splits.files.val and (shared := shared_images(splits.validation, splits.train)):
        found.append(
            f"data.val shares {len(shared):,} of its {len(splits.validation):,} images with the training "
            f"images, such as {shared[0]}. Remove them, or the upper threshold will accept too few."
        )
    found += _parted_copies(splits)
    for key, file in splits.files.labelled.items():
        if unlabelled := len(file) - len(file.catalog.buckets.members):
            found.append(f"{key} has {unlabelled:,} unlabelled images, which are left out.")
    return found + list(_framing_warnings(splits))


def _split_warnings(splits: Splits) -> Iterator[str]:
    """Of one folder that was split for the user."""
    counts = zip(splits.classes, splits.train_buckets.counts, strict=True)
    tested = set(splits.test_sets["id"][0].class_names)
    if small := [name for name, count in counts if count < FEW_IMAGES or name not in tested]:
        yield (
            f"{listing(small)}: fewer than {FEW_IMAGES} training images, or none to test on. Such a class "
            "is often rejected, and the figures say little of it. Add images."
        )
    sizes = splits.train_buckets.counts
    is_rare = (sizes >= FEW_IMAGES) & (sizes < RARE_IMAGES) & (RARE_RATIO * sizes < sizes.max())
    if rare := [
        name for name, each in zip(splits.classes, is_rare, strict=True) if each and name not in small
    ]:
        yield (
            f"{listing(rare)}: far fewer images than other classes have. Expect fresh ones to be rejected or "
            "mistaken more often than the overall figures say. Add images."
        )
    file, originals = splits.files.train, splits.files.train.catalog.originals
    if originals is not None and len(misfiled := np.flatnonzero(file.labels != file.labels[originals])):
        one, other = Subset(file, np.array([originals[misfiled[0]], misfiled[0]])).source_names
        yield f"{len(misfiled):,} images are in two classes, such as {one} and {other}. Keep each in one."


def _parted_copies(splits: Splits) -> Iterator[str]:
    """Only a file's own groups keep copies together, and only within that file."""
    train, file = splits.train, splits.files.train
    is_tested_on_itself = splits.data.test == splits.data.train
    judged = [splits.validation, *([] if is_tested_on_itself else splits.test_sets["id"][:1])]
    judged = [
        each for each in judged if len(each) and (each.beton is not file or file.catalog.groups is None)
    ]
    if not (len(train) and judged):
        return
    subsets, betons = [train, *judged], {each.beton for each in (train, *judged)}
    if sum(map(len, betons)) > SKETCHED_IMAGES or sum(each.decoded_bytes for each in betons) > SKETCHED_BYTES:
        leaders = joint_groups(subsets)
    else:
        sketches = b"".join(sketch(stored_image(each.beton, at)) for each in subsets for at in each.indices)
        labels = np.concatenate([each.class_names for each in subsets])
        pairs = sketch_pairs(sketches, (np.flatnonzero(labels == name) for name in splits.classes))
        leaders = leaders_of(len(labels), pairs_with(first_alike(joint_groups(subsets))), pairs)
    is_parted = np.isin(leaders[len(train) :], leaders[: len(train)])
    if is_parted.mean() > PARTED_SHARE:
        example = np.concatenate([each.source_names for each in judged])[is_parted.argmax()]
        yield (
            f"{is_parted.sum():,} of {len(is_parted):,} validation and test images have a copy or near copy "
            f"in training, such as {example or 'some without names'}. So the figures are too hopeful. For a "
            "new run, convert them all into one file with --group-copies, or give `fastood build` no split "
            "column."
        )


def _shared_by_test_sets(splits: Splits) -> Iterator[str]:
    """An image cannot be both known and novel, and should count once in a held-out set."""
    parts = [(name, part) for name, own in splits.test_sets.items() for part in own]
    for (one, ours), (other, theirs) in combinations(parts, 2):
        if one not in splits.files.ood and (shared := shared_images(ours, theirs)):
            where = (
                f"twice, from {ours.beton.path.name} and {theirs.beton.path.name}"
                if one == other
                else f"in test set {other!r} too"
            )
            yield (
                f"Test set {one!r} has {len(shared):,} of its images {where}, such as {shared[0]}. "
                "Remove a copy."
            )


def _framing_warnings(splits: Splits) -> Iterator[str]:
    augment, crop = splits.data.augment, np.array(splits.input_shape)
    pads_anyway = splits.preprocessing.preparation.fit == "whole"
    for key, file in () if pads_anyway else splits.files.by_key.items():
        shapes = splits.frames.of(file)[:, 2:]
        if small := np.count_nonzero((shapes + 2 * augment.pad < crop).any(1)):
            yield (
                f"{key} has {small:,} images that are smaller than the crop, and evaluation pads them with "
                "black. Set data.resize to enlarge them."
            )
    side = np.median(splits.frames.of(splits.files.test)[:, 2:].min(1))
    if augment.resized_crop and not splits.data.resize and side > 1.5 * crop.max():
        yield (
            f"Evaluation takes a central {crop.max()} pixels of test images of about {side:.0f}, but "
            f"training sees more of each. Set data.resize, say to {round(crop.max() * 8 / 7)}."
        )


def shared_images(subset: Subset, other: Subset) -> list[str]:
    """The source names of the images of `subset` that `other` also has. None are found without catalogs."""
    ours, theirs = subset.beton.catalog.provenance, other.beton.catalog.provenance
    if ours is None or theirs is None:
        return []
    # Half of each hash is enough: a million images against a million collide once in 10^7 runs.
    our_keys = ours.content_hashes.view(np.uint64)[subset.indices, 0]
    their_keys = theirs.content_hashes.view(np.uint64)[other.indices, 0]
    return [ours.name(index) for index in subset.indices[np.isin(our_keys, their_keys)]]
