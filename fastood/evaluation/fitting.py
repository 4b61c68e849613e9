"""What the scores learn from the known images. Every rank takes part, and the first gets the result."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fastood.data.splits import Splits
from fastood.data.subset import Subset
from fastood.evaluation.features import FeatureStore
from fastood.models.single_pass import Activations
from fastood.scores.registry import (
    fitted_on,
    needs_bank,
    needs_kernel_head,
    needs_statistics,
    needs_training_images,
)
from fastood.scores.scorer import LabelledFeatures
from fastood.scores.settings import EvalSettings
from fastood.scores.statistics import Statistics, StatisticsBuilder
from fastood.system.errors import InputError

GET_VALIDATION = "Set data.val to a beton of them, or give data.train a data.val_fraction above 0."


def check_images_suffice(splits: Splits, names: Sequence[str], settings: EvalSettings) -> None:
    if not len(splits.train) and (fitted := [name for name in names if needs_training_images([name])]):
        raise InputError(
            f"The score {fitted[0]} is fitted on the training images. Set data.train, or leave it out."
        )
    has_known_images = len(splits.train) or len(splits.validation)
    if not has_known_images and (fitted := fitted_on(settings.scores, "sample")):
        raise InputError(f"The score {fitted[0]} needs known images that are not tested on. Set data.train.")
    if not len(splits.validation) and (fitted := fitted_on(names, "validation")):
        raise InputError(f"The score {fitted[0]} is fitted on validation images. {GET_VALIDATION}")
    if settings.tune and not len(splits.validation):
        raise InputError(f"eval.tune needs known validation images. {GET_VALIDATION}")
    if settings.tune and not splits.val_ood:
        raise InputError(
            "eval.tune needs novel images that are in no test set. Name some: data.val_ood.NAME=FILE.beton"
        )


def labelled_features(
    splits: Splits, subset: Subset, classes: Sequence[str], chunks: Callable[[], Iterable[Activations]]
) -> LabelledFeatures:
    """`classes` names the network's logits."""
    labels = _columns(splits, subset, classes)

    def with_labels() -> Iterator[tuple[Activations, Tensor]]:
        start = 0
        for activations in chunks():
            yield activations, labels[start : (start := start + len(activations["features"]))]

    return LabelledFeatures(len(subset), with_labels)


def pass_over_training(
    store: FeatureStore,
    names: Sequence[str],
    settings: EvalSettings,
    classes: Sequence[str],
    statistics_file: Path | None,
    read_again: bool,
) -> tuple[LabelledFeatures, Statistics | None]:
    """One pass serves the shared statistics, the whole bank and each score's fit.

    `statistics_file` may have the statistics already. The features can be read if a score has a fit, or with
    `read_again`.
    """
    splits, train = store.splits, store.splits.train
    held: list[Activations] = []  # Where there is no folder to read them from again.

    def chunks() -> Iterable[Activations]:
        return held or store.kept(train)

    features = labelled_features(splits, train, classes, chunks)
    if not needs_training_images(names):
        return features, None
    origin, statistics = {"key": store.key(train), "seed": splits.seed}, None

    def load() -> bool:
        nonlocal statistics
        if statistics_file:
            with suppress(InputError):  # A missing or damaged file is made again.
                if (saved := Statistics.load(statistics_file, store.device)).origin == origin:
                    statistics = saved.for_new_thresholds()
        return statistics is not None

    gathering = needs_statistics(names) and not store.ranks.on_first(load)
    whole_bank = settings.whole_bank and needs_bank(names)
    read_again = read_again or whole_bank or needs_kernel_head(names) or bool(fitted_on(names, "training"))
    builder = StatisticsBuilder(_columns(splits, train, classes), len(classes), splits.seed, store.device)

    def add(activations: Activations) -> None:
        if gathering:
            builder.add(activations["features"])
        if read_again and not store.folder:
            held.append(activations)

    def finish() -> None:
        nonlocal statistics
        if gathering:
            statistics = builder.finish(origin)
        if whole_bank and statistics:
            pieces = zip(store.file_names(train), chunks(), strict=True)
            statistics = statistics.with_whole_bank({name: each["features"] for name, each in pieces})

    if gathering or read_again:
        # Where a whole bank is asked for, a score that is added later should find it.
        store.visit("training images", train, add, keep=read_again or settings.whole_bank)
        store.ranks.on_first(finish)
    return features, statistics


def _columns(splits: Splits, subset: Subset, classes: Sequence[str]) -> Tensor:
    columns = {name: at for at, name in enumerate(classes)}
    return torch.from_numpy(np.array([columns[name] for name in splits.classes])[splits.targets(subset)])
