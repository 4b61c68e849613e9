"""A network's scores on every set. Every rank takes part, and the first gets the result."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fastood.data.splits import Subset
from fastood.evaluation.store import FeatureStore
from fastood.models.single_pass import Activations
from fastood.scores.registry import needs_perturbation, needs_statistics
from fastood.scores.scorer import Scorer
from fastood.scores.settings import EvalSettings
from fastood.scores.statistics import Statistics, StatisticsBuilder
from fastood.system.errors import InputError, TrainingError
from fastood.system.tensor_files import read_tensors, write_tensors

MARGIN_SCORES = ("cos", "l2_margin")  # Always computed, for the angular margin.
# Columns of one length: the identity columns, then one for each score.
ScoreTable = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Scores:
    test: ScoreTable
    validation: np.ndarray  # The verdict's score, as is `calibration`.
    calibration: np.ndarray
    fitted: dict[str, Tensor]  # What the scores have fitted for themselves.


class Evaluator:
    """`store` has the network and the sets. `classes` names the network's logits."""

    def __init__(
        self, store: FeatureStore, classes: Sequence[str], settings: EvalSettings, verdict_score: str
    ) -> None:
        self.store, self.splits, self.classes = store, store.splits, np.array(classes)
        self.settings, self.verdict_score = settings, verdict_score
        names = (*settings.scores, verdict_score, *MARGIN_SCORES)
        self.scorer = Scorer(names, store.classifier.head, settings, store.device)

    def run(self, statistics_file: Path | None) -> Scores:
        """Statistics are kept in `statistics_file`. The other ranks get empty scores."""
        if needs_statistics(self.scorer.names) or self.scorer.fits:
            self._fit(statistics_file)
        tables = {
            name: [part for subset in subsets for part in self._score(name, subset, self.scorer.names)]
            for name, subsets in self.splits.test_sets.items()
        }
        parts = [part for own in tables.values() for part in own]
        table = {column: np.concatenate([part[column] for part in parts]) for column in (parts or [{}])[0]}
        validation = self._verdict_scores("validation", self.splits.validation)
        calibration = self._verdict_scores("outliers", self.splits.calibration)
        return Scores(table, validation, calibration, self.scorer.fitted)

    def _verdict_scores(self, title: str, subset: Subset | None) -> np.ndarray:
        parts = self._score(title, subset, [self.verdict_score]) if subset else []
        return np.concatenate([np.empty(0), *(part[self.verdict_score] for part in parts)])

    def _score(self, title: str, subset: Subset, names: Sequence[str]) -> list[ScoreTable]:
        """A table for each stretch."""
        parts: list[ScoreTable] = []

        def add(activations: Activations) -> None:
            start, count = sum(len(part["set"]) for part in parts), len(activations["features"])
            stretch = Subset(subset.beton, subset.indices[start : start + count])
            scores = self.scorer(activations, names)
            _check_finite(scores, title, activations["features"])
            identity = {
                "set": np.full(count, title),
                "file": np.full(count, str(subset.beton.path)),
                "index": stretch.indices,
                "label": stretch.class_names,
                "prediction": self.classes[self.store.classifier.classify(activations["features"]).numpy()],
            }
            parts.append(identity | scores)

        odin = (self.settings.temperature, self.settings.epsilon) if needs_perturbation(names) else None
        self.store.visit(title, subset, add, odin)
        return parts

    def _fit(self, file: Path | None) -> None:
        """One pass over the training images serves the shared statistics and every score's own."""
        store, scorer, train = self.store, self.scorer, self.splits.train
        columns = {name: at for at, name in enumerate(self.classes.tolist())}
        by_target = np.array([columns[name] for name in self.splits.classes])
        labels = torch.from_numpy(by_target[self.splits.targets(train)])
        builder = StatisticsBuilder(labels, len(columns), self.splits.seed, store.device)
        gathering = needs_statistics(scorer.names) and not store.ranks.on_first(lambda: self._load(file))
        held: list[Activations] = []  # Where there is no folder to read them from again.

        def add(activations: Activations) -> None:
            if gathering:
                builder.add(activations["features"])
            if scorer.fits and not store.folder:
                held.append(activations)

        def stretches() -> Iterator[tuple[Tensor, Tensor]]:
            start = 0
            for activations in held or store.kept(train):
                features = activations["features"]
                yield features, labels[start : start + len(features)]
                start += len(features)

        def finish() -> None:
            if gathering:
                scorer.statistics = builder.finish()
                if file:
                    write_tensors(file, scorer.statistics.tensors, self._statistics_facts())
            scorer.fit(stretches, self.splits.seed)

        if gathering or scorer.fits:
            store.visit("training images", train, add, keep=scorer.fits)
            store.ranks.on_first(finish)

    def _load(self, file: Path | None) -> bool:
        if file:
            with suppress(InputError):  # A missing or damaged file is made again.
                tensors, facts = read_tensors(file)
                if facts == self._statistics_facts():
                    self.scorer.statistics = Statistics(tensors, self.store.device)
        return self.scorer.statistics is not None

    def _statistics_facts(self) -> dict[str, object]:
        return {"key": self.store.key(self.splits.train), "seed": self.splits.seed}


def _check_finite(scores: ScoreTable, title: str, features: Tensor) -> None:
    if failed := [name for name, values in scores.items() if not np.isfinite(values).all()]:
        cause = "The model's outputs have overflowed: train with a lower optim.lr."
        if len(failed) < len(scores) and features.isfinite().all():
            cause = "The features are finite, so check its formula and its settings."
        raise TrainingError(f"The score {failed[0]} is not finite on set {title!r}. {cause}")
