"""What the scores learn from the known images. Every rank takes part, and the first gets the result."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fastood.data.splits import Splits, Subset
from fastood.evaluation.store import FeatureStore
from fastood.models.single_pass import Activations
from fastood.scores.registry import fitted_on, needs_bank, needs_statistics, needs_training_images
from fastood.scores.scorer import LabelledFeatures, Scorer
from fastood.scores.settings import EvalSettings
from fastood.scores.statistics import Statistics, StatisticsBuilder
from fastood.system.errors import InputError
from fastood.system.tensor_files import read_tensors

NewStatistics = tuple[dict[str, Tensor], dict[str, object]]  # With the facts to save them under.
GET_VALIDATION = "Set data.val to a beton of them, or give data.train a data.val_fraction above 0."


def check_images_suffice(splits: Splits, names: Sequence[str], settings: EvalSettings) -> None:
    if not len(splits.train) and (fitted := [name for name in names if needs_training_images([name])]):
        raise InputError(
            f"The score {fitted[0]} is fitted on the training images. Set data.train, or leave it out."
        )
    if not len(splits.validation) and (fitted := fitted_on(names, "validation")):
        raise InputError(f"The score {fitted[0]} is fitted on validation images. {GET_VALIDATION}")
    if settings.tune and not len(splits.validation):
        raise InputError(f"eval.tune needs known validation images. {GET_VALIDATION}")
    if settings.tune and not splits.val_ood:
        raise InputError(
            "eval.tune needs novel images that are in no test set. Name some: data.val_ood.NAME=FILE.beton"
        )


def labelled_features(
    splits: Splits, subset: Subset, classes: Sequence[str], stretches: Callable[[], Iterable[Activations]]
) -> LabelledFeatures:
    """`classes` names the network's logits."""
    labels = _columns(splits, subset, classes)

    def with_labels() -> Iterator[tuple[Activations, Tensor]]:
        start = 0
        for activations in stretches():
            yield activations, labels[start : (start := start + len(activations["features"]))]

    return LabelledFeatures(len(subset), with_labels)


class TrainingPass:
    """One pass over the training images serves the shared statistics, the whole bank and each score's fit."""

    def __init__(
        self, store: FeatureStore, scorer: Scorer, classes: Sequence[str], file: Path | None
    ) -> None:
        """`file` may have the statistics already."""
        self.new_statistics: NewStatistics | None = None
        self.store, self.scorer, self.classes, self.file = store, scorer, classes, file
        self.splits, self.train = store.splits, store.splits.train
        self.whole_bank = scorer.settings.whole_bank and needs_bank(scorer.names)
        self._held: list[Activations] = []  # Where there is no folder to read them from again.

    @property
    def features(self) -> LabelledFeatures:
        """After `run`, if a score has a fit of its own."""
        return labelled_features(self.splits, self.train, self.classes, self._stretches)

    @property
    def bank_files(self) -> list[Path]:
        return self.store.files(self.train) if self.whole_bank and self.store.folder else []

    def run(self, read_again: bool = False) -> None:
        store, scorer = self.store, self.scorer
        if not needs_training_images(scorer.names):
            return
        gathering = needs_statistics(scorer.names) and not store.ranks.on_first(self._load)
        read_again = read_again or self.whole_bank or bool(fitted_on(scorer.names, "training"))
        labels = _columns(self.splits, self.train, self.classes)
        builder = StatisticsBuilder(labels, len(self.classes), self.splits.seed, store.device)

        def add(activations: Activations) -> None:
            if gathering:
                builder.add(activations["features"])
            if read_again and not store.folder:
                self._held.append(activations)

        def finish() -> None:
            if gathering:
                scorer.statistics = builder.finish()
                self.new_statistics = scorer.statistics.tensors, self._facts()
            if self.whole_bank and scorer.statistics:
                scorer.statistics.whole = [each["features"] for each in self._stretches()]

        if gathering or read_again:
            # Where a whole bank is asked for, a score that is added later should find it.
            store.visit("training images", self.train, add, keep=read_again or scorer.settings.whole_bank)
            store.ranks.on_first(finish)

    def _stretches(self) -> Iterable[Activations]:
        return self._held or self.store.kept(self.train)

    def _load(self) -> bool:
        if self.file:
            with suppress(InputError):  # A missing or damaged file is made again.
                tensors, facts = read_tensors(self.file)
                if facts == self._facts():
                    self.scorer.statistics = Statistics(tensors, self.store.device)
        return self.scorer.statistics is not None

    def _facts(self) -> dict[str, object]:
        return {"key": self.store.key(self.train), "seed": self.splits.seed}


def _columns(splits: Splits, subset: Subset, classes: Sequence[str]) -> Tensor:
    columns = {name: at for at, name in enumerate(classes)}
    return torch.from_numpy(np.array([columns[name] for name in splits.classes])[splits.targets(subset)])
